package store

import (
	"encoding/binary"
	"strings"
)

// The first byte of each key. Numbers in keys are big-endian, and text that
// something follows is escaped by appendText, so that keys sort as their parts do.
const (
	keyIdentity = 'I' // -> wire.Identity
	keyRoster   = 'R' // -> crdt.Doc

	keyRun     = 'L' // log, run -> parent run, parent seq, head
	keyChunk   = 'E' // log, run, last seq -> count, records
	keyStory   = 'S' // project, story -> each sled's last move and last note
	keyIndexed = 'X' // sled, run -> the seq up to which keyStory is complete
	keyEvent   = 'K' // idempotency key in this node's own log -> run, seq, hash of the move
	keyRequest = 'Q' // request id of an append -> its results

	keyMovesKept = 'V' // -> the last opening at which keyStory was known to hold each story's last move
	keyMailTo    = 'T' // recipient, sled, run, seq
	keyMailTime  = 'W' // time, latest first; run, seq, sled
	keyAgent     = 'A' // session of an agent that reports to this node -> wire.Presence

	keyState = 'M' // entity -> wire.SessionState, as state.go stores it
	keyDoc   = 'D' // entity -> crdt.Doc
	keyHash  = 'H' // bucket, entity -> hash of its state, and when it last changed here; 0 if it is deleted

	keyUpgraded = 'N' // -> when this release last took the directory over from the first
	keyArrival  = 'G' // a rising number -> Arrival
	keyFloor    = 'F' // sled -> floors
	keyErased   = 'Y' // -> the digest of the redactions whose text has left the files
	keyGarbage  = 'Z' // a random number -> ranges of keys whose old bytes are still in the files
	keyFiller   = 'z' // only ever deleted
)

// A log's part of a key starts with one of these.
const (
	logOfSled    = 'e' // sled
	logOfSession = 't' // session, generation
)

// logKey names a log within keys. No logKey is a prefix of another.
type logKey string

func sledLog(sled string) logKey { return logKey(appendText([]byte{logOfSled}, sled)) }

func transcriptLog(session string, generation uint64) logKey {
	return logKey(binary.BigEndian.AppendUint64(appendText([]byte{logOfSession}, session), generation))
}

func (l logKey) key(kind byte, numbers ...uint64) []byte {
	key := append(append(make([]byte, 0, 1+len(l)+8*len(numbers)), kind), l...)
	return appendNumbers(key, numbers...)
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}

// number returns the i-th number in b.
func number(b []byte, i int) uint64 { return binary.BigEndian.Uint64(b[8*i:]) }

// textEnd follows each text that appendText writes.
const textEnd = "\x00\x01"

func appendText(b []byte, s string) []byte {
	if strings.IndexByte(s, 0) >= 0 {
		s = strings.ReplaceAll(s, "\x00", "\x00\xff")
	}
	return append(append(b, s...), textEnd...)
}

func textKey(kind byte, text string) []byte {
	return append(append(make([]byte, 0, 1+len(text)), kind), text...)
}

// prefixEnd is the first key after all that start with prefix; nil if there is none.
func prefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return append(prefix[:i:i], prefix[i]+1)
		}
	}
	return nil
}
