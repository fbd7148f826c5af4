package crdt

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// Marks is a reader's position. For each sled it holds the tips: the last record
// read on each branch of that sled's log. A tip implies that all earlier records
// were read, so one tip for each branch is enough, even across restarts. Marks are
// never changed in place.
//
// Mail is in the same logs, and is read apart from the events. Its tips are under MailKey.
type Marks map[string][]Pos

const mailSuffix = "+mail" // no sled's name has a plus sign

// MailKey is the key in Marks for the mail in a sled's log.
func MailKey(sled string) string { return sled + mailSuffix }

// SledOf returns the sled whose log a key of Marks refers to.
func SledOf(key string) string { return strings.TrimSuffix(key, mailSuffix) }

// Merge returns all that m or other covers. Without the logs it cannot tell
// that one run follows another, and keeps a tip in each.
func (m Marks) Merge(other Marks, logs map[string]*Log) Marks {
	if other.plainlyCovers(m) {
		return other
	}
	if m == nil {
		m = Marks{}
	}
	// Most merges change few of many sleds, or none. So m is copied in one piece, and only if need be.
	merged, copied := m, false
	reduce := func(sled string) {
		if !copied {
			merged, copied = maps.Clone(m), true
		}
		merged[sled] = logs[SledOf(sled)].Reduce(slices.Concat(m[sled], other[sled]))
	}
	for sled, tips := range m {
		if len(tips) > 1 {
			reduce(sled)
		}
	}
	for sled, more := range other {
		if tips, both := m[sled]; !both || len(tips) < 2 && len(more) > 0 && !slices.Equal(tips, more) {
			reduce(sled)
		}
	}
	return merged
}

// plainlyCovers detects the usual merge, which needs no logs. It reports whether m has one tip
// for each sled, and differs from earlier only by later seqs in the same runs and by added sleds.
func (m Marks) plainlyCovers(earlier Marks) bool {
	if len(m) < len(earlier) {
		return false
	}
	shared := 0
	for sled, tips := range m {
		old, both := earlier[sled]
		if len(tips) != 1 || both && (len(old) != 1 || old[0].Run != tips[0].Run || old[0].Seq > tips[0].Seq) {
			return false
		}
		if both {
			shared++
		}
	}
	return len(m) > 0 && shared == len(earlier)
}

// Encode returns the bytes that DecodeMarks reads. Equal marks give equal bytes.
func (m Marks) Encode() []byte {
	b := make([]byte, 0, 32*len(m))
	sleds := make([]string, 0, len(m))
	for sled := range m {
		sleds = append(sleds, sled)
	}
	slices.Sort(sleds)
	for _, sled := range sleds {
		for _, tip := range m[sled] {
			b = append(binary.AppendUvarint(b, uint64(len(sled))), sled...)
			b = binary.AppendUvarint(binary.BigEndian.AppendUint64(b, tip.Run), tip.Seq)
			sled = "" // an empty name means the same sled as the previous tip
		}
	}
	return b
}

var errMarks = errors.New("the marks are malformed")

// DecodeMarks reads what Encode wrote.
func DecodeMarks(b []byte) (Marks, error) {
	m := Marks{}
	for sled := ""; len(b) > 0; {
		size, n := binary.Uvarint(b)
		if n <= 0 || size > uint64(len(b)) || uint64(len(b)-n) < size+8 {
			return nil, errMarks
		}
		if size > 0 {
			sled = string(b[n : n+int(size)])
		}
		b = b[n+int(size):]
		seq, n := binary.Uvarint(b[8:])
		tip := Pos{binary.BigEndian.Uint64(b), seq}
		if n <= 0 || sled == "" || !utf8.ValidString(sled) || tip.Run == 0 || tip.Seq == 0 {
			return nil, errMarks
		}
		m[sled] = append(m[sled], tip)
		b = b[8+n:]
	}
	return m, nil
}
