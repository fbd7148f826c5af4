// Package wire holds the messages that members send each other and store on disk.
// The packages below it carry calls and errors between programs.
package wire

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
)

// ErrMalformed is wrapped by the error for a peer's record or document that was refused.
var ErrMalformed = errors.New("malformed")

// ToTip returns a position in its wire form, which is nil for the start of a log.
func ToTip(p crdt.Pos) *Tip {
	if p == (crdt.Pos{}) {
		return nil
	}
	return &Tip{Run: p.Run, Seq: p.Seq}
}

// FromTip reverses ToTip.
func FromTip(t *Tip) crdt.Pos { return crdt.Pos{Run: t.GetRun(), Seq: t.GetSeq()} }

// ToTips is ToTip for each of tips.
func ToTips(tips []crdt.Pos) (out []*Tip) {
	for _, p := range tips {
		out = append(out, ToTip(p))
	}
	return out
}

// FromTips reverses ToTips.
func FromTips(tips []*Tip) (out []crdt.Pos) {
	for _, t := range tips {
		out = append(out, FromTip(t))
	}
	return out
}

// Encode returns a message's bytes, which are the same for equal messages and never nil.
// Encoding fails only on text that is not UTF-8, so the caller must have checked the text.
func Encode(m proto.Message) []byte {
	b, _ := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, m)
	return b
}
