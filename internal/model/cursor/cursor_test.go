package cursor

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"reflect"
	"strconv"
	"testing"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
)

// A client may have stored this. It must be read the same for ever.
const released = "c1iNOlRBhSVQ-HDPmDnZxxEwAFYWxwaGF4-0MZLRFROwG29iYG"

func TestAStoredCursorIsReadAndWrittenUnchanged(t *testing.T) {
	want := Cursor{Cluster: 0x88d3a5441852550f, Session: SessionHash("a/b:c"), Marks: crdt.Marks{"alpha": {{Run: 0x78fb43192d11513b, Seq: 1}}}}
	if got, err := Parse(released + "\r\n"); err != nil || !reflect.DeepEqual(got, want) || want.String() != released {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestACutOrChangedCursorIsRefused(t *testing.T) {
	for i := range released {
		for _, text := range []string{released[:i], released[:i] + string(released[i]^1) + released[i+1:]} {
			if _, err := Parse(text); err == nil {
				t.Errorf("%q was accepted", text)
			}
		}
	}
}

func TestACursorFor16SledsStaysUnder1KiBAfter1000Restarts(t *testing.T) {
	logs, c := map[string]*crdt.Log{}, Cursor{}
	for i := range 16 {
		sled := fmt.Sprintf("build-machine-%02d.example.org", i)
		logs[sled] = &crdt.Log{}
		for restart := range uint64(1000) {
			parent := logs[sled].Longest()
			if err := logs[sled].Add(crdt.Run{ID: SessionHash(fmt.Sprint(i, restart)), Parent: parent, Head: parent.Seq + 100_000}); err != nil {
				t.Fatal(err)
			}
			c.Marks = c.Marks.Merge(crdt.Marks{sled: logs[sled].Heads()}, logs)
		}
	}
	if size := len(c.String()); size >= 1024 || len(c.Marks) != 16 {
		t.Errorf("%d bytes for %d sleds", size, len(c.Marks))
	}
}

func FuzzParse(f *testing.F) {
	body, _ := base64.RawURLEncoding.DecodeString(released[len(prefix):])
	f.Add(body[:len(body)-4])
	many := crdt.Marks{}
	for i := range 10_000 {
		many[strconv.FormatInt(int64(i), 36)] = []crdt.Pos{{Run: 1, Seq: 1}}
	}
	f.Add(append(make([]byte, 17), many.Encode()...))
	f.Fuzz(func(t *testing.T, body []byte) {
		sealed := prefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
		for _, text := range []string{string(body), sealed} {
			alloctest.Bound(t, len(text), 40, func() { _, _ = Parse(text) })
			if c, err := Parse(text); err == nil {
				if again, err := Parse(c.String()); err != nil || !reflect.DeepEqual(again, c) {
					t.Fatalf("%+v was read again as %+v, %v", c, again, err)
				}
			}
		}
	})
}
