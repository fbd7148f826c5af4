package crdt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/automerge/automerge-go"
	"github.com/aymanbagabas/go-udiff"
)

// Text is lines that several nodes edit. It is Automerge text, and Automerge alone merges it. An
// edit replaces whole lines, so if two nodes change one line, both of their versions survive.
//
// The zero Text is empty. A Text is never changed in place, and reading one does not load Automerge.
type Text struct {
	// encoded is TextInfo as JSON, behind its length, and then saved.
	encoded []byte
	saved   []byte
	info    TextInfo
}

// TextInfo is what a Text says.
type TextInfo struct {
	Text string
	// Version names the edits that led to it.
	Version string
	// Authors are the last few who edited it, the latest first, and UnixNano is when that one did.
	Authors  []string
	UnixNano int64
	// History is about how many bytes were ever written to it. Each edit or merge costs that much.
	History int64
	// Masked says that a redaction has changed its history.
	Masked bool `json:",omitempty"`
}

// TextEdit is one change to a Text.
type TextEdit struct {
	// Text is the whole new text. With Append it is added at the end instead. NUL is stored as U+FFFD.
	Text   string
	Append bool
	// Base is the Version that Text was made from, or "" for the present one.
	Base     string
	Author   string
	UnixNano int64
}

// The keys of a Text's Automerge document.
const (
	textKey      = "text"
	historyKey   = "history"
	authorPrefix = "by/"
)

const (
	emptyVersion = "0"
	maxAuthors   = 16
	// editOverhead is what an edit adds to History beyond its text.
	editOverhead = 64
)

// ErrUnknownBase says that an edit was made from a version which the Text does not have.
var ErrUnknownBase = errors.New("the text has no such version")

// Info returns what t says.
func (t Text) Info() TextInfo {
	if t.saved == nil {
		return TextInfo{Version: emptyVersion}
	}
	return t.info
}

// Encode returns the bytes that DecodeText reads. They must not be changed.
func (t Text) Encode() []byte { return t.encoded }

// DecodeText reads what Encode wrote, and keeps b.
func DecodeText(b []byte) (t Text, err error) {
	if len(b) == 0 {
		return t, nil
	}
	size, n := binary.Uvarint(b)
	if n <= 0 || size >= uint64(len(b)-n) || json.Unmarshal(b[n:n+int(size)], &t.info) != nil {
		return Text{}, errDoc
	}
	t.encoded, t.saved = b, b[n+int(size):]
	return t, nil
}

// Edit returns t with a change. Whatever was changed since the edit's base is kept.
func (t Text) Edit(edit TextEdit) (Text, error) {
	edit.Text, edit.Author = withoutMasks(edit.Text), withoutMasks(edit.Author)
	doc, err := t.load()
	if err != nil {
		return t, err
	}
	base := doc
	if edit.Base != "" && edit.Base != t.Info().Version {
		base, err = forkAt(doc, edit.Base)
	}
	if err != nil {
		return t, err
	}
	changed, err := applyEdit(base, edit)
	if err != nil || !changed {
		return t, err
	}
	if base != doc {
		if _, err := doc.Merge(base); err != nil {
			return t, fmt.Errorf("merge text: %w", err)
		}
	}
	return textOf(doc, doc.Save(), t.info.Masked)
}

// Merge returns the text with the edits of both t and other. It checks other, which may come from the network.
func (t Text) Merge(other Text) (Text, error) {
	if other.saved == nil || bytes.Equal(t.saved, other.saved) {
		return t, nil
	}
	doc, err := other.load()
	if err == nil {
		other, err = textOf(doc, other.saved, other.info.Masked)
	}
	if err != nil {
		return t, err
	}
	// Automerge saves the same edits differently if it got them in another order. Replicas must agree on the bytes.
	if t.saved == nil || t.info.Version == other.info.Version && bytes.Compare(other.saved, t.saved) < 0 {
		return other, nil
	}
	masked := t.info.Masked || other.info.Masked
	own, err := t.load()
	switch {
	case err != nil:
	case masked:
		doc, err = mergeMasked(doc, own)
	default:
		_, err = doc.Merge(own)
	}
	if err != nil {
		return t, fmt.Errorf("merge text: %w", err)
	}
	switch versionOf(doc) {
	case t.info.Version:
		return t, nil
	case other.info.Version:
		return other, nil
	}
	return textOf(doc, doc.Save(), masked)
}

// load returns t's document, under a new actor.
func (t Text) load() (*automerge.Doc, error) {
	noteGarbage(8 * int(t.info.History)) // Automerge holds each character apart
	if t.saved != nil {
		return loadAutomerge(t.saved)
	}
	// Every node makes this very same first change. If each made its own text object, one would be lost.
	doc := newAutomerge()
	err := errors.Join(doc.SetActorID("00"),
		doc.RootMap().Set(textKey, automerge.NewText("")), doc.RootMap().Set(historyKey, automerge.NewCounter(0)))
	if err == nil {
		_, err = doc.Commit("", automerge.CommitOptions{Time: &time.Time{}})
	}
	return doc, errors.Join(err, doc.SetActorID(automerge.NewActorID()))
}

func versionOf(doc *automerge.Doc) string {
	var heads []string
	for _, head := range doc.Heads() {
		heads = append(heads, head.String())
	}
	slices.Sort(heads)
	return strings.Join(heads, ".")
}

func forkAt(doc *automerge.Doc, version string) (*automerge.Doc, error) {
	if version == emptyVersion {
		return Text{}.load()
	}
	var heads []automerge.ChangeHash
	for text := range strings.SplitSeq(version, ".") {
		head, err := automerge.NewChangeHash(text)
		if err == nil {
			_, err = doc.Change(head)
		}
		if err != nil {
			return nil, ErrUnknownBase
		}
		heads = append(heads, head)
	}
	return doc.Fork(heads...)
}

// applyEdit commits an edit to doc, unless it would change nothing.
func applyEdit(doc *automerge.Doc, edit TextEdit) (changed bool, err error) {
	text := doc.Path(textKey).Text()
	held, err := text.Get()
	if err != nil {
		return false, fmt.Errorf("read text: %w", err)
	}
	old := shown(held)
	splices := []udiff.Edit{{Start: len(old), End: len(old), New: edit.Text}}
	if !edit.Append {
		splices = udiff.Lines(old, edit.Text)
	}
	written, positions := 0, linePositions(held)
	for _, s := range slices.Backward(splices) {
		at, length := positions[s.Start], positions[s.End]-positions[s.Start]
		err = errors.Join(err, text.Splice(at, length, s.New))
		changed = changed || length > 0 || s.New != ""
		written += len(s.New)
	}
	if !changed {
		return false, err
	}
	err = errors.Join(err, doc.Path(historyKey).Counter().Inc(int64(written+editOverhead)),
		doc.RootMap().Set(authorPrefix+edit.Author, edit.UnixNano))
	if err == nil {
		_, err = doc.Commit("", automerge.CommitOptions{Time: &time.Time{}})
	}
	return true, err
}

// linePositions maps the start of each line of shown(held), and its end, to Automerge's position in held.
func linePositions(held string) map[int]int {
	positions := map[int]int{0: 0}
	offset, position := 0, 0
	for line := range strings.Lines(held) {
		offset, position = offset+len(shown(line)), position+utf8.RuneCountInString(line)
		positions[offset] = position
	}
	return positions
}

// textOf reads a document, of which saved is the saved form.
func textOf(doc *automerge.Doc, saved []byte, masked bool) (Text, error) {
	values, err := doc.RootMap().Values()
	if err != nil || values[textKey] == nil || values[textKey].Kind() != automerge.KindText {
		return Text{}, errDoc
	}
	info := TextInfo{Version: versionOf(doc), Masked: masked}
	text, textErr := values[textKey].Text().Get()
	history, historyErr := doc.Path(historyKey).Counter().Get()
	if textErr != nil || historyErr != nil {
		return Text{}, errDoc
	}
	info.Text, info.History = shown(text), history
	edited := map[string]int64{}
	for key, value := range values {
		if author, ok := strings.CutPrefix(key, authorPrefix); ok && value.Kind() == automerge.KindInt64 {
			edited[shown(author)] = max(edited[shown(author)], value.Int64())
			info.UnixNano = max(info.UnixNano, value.Int64())
		}
	}
	info.Authors = slices.SortedFunc(maps.Keys(edited), func(a, b string) int {
		return cmp.Or(cmp.Compare(edited[b], edited[a]), cmp.Compare(a, b))
	})
	info.Authors = info.Authors[:min(len(info.Authors), maxAuthors)]
	header, err := json.Marshal(info)
	if err != nil {
		return Text{}, err
	}
	return DecodeText(slices.Concat(binary.AppendUvarint(nil, uint64(len(header))), header, saved))
}
