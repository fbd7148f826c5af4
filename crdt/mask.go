package crdt

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/automerge/automerge-go"

	"github.com/sledmesh/sledmesh/internal/model/redact"
)

// A Text is redacted by masking characters in the changes that wrote them. Every operation keeps its id and its
// place, so Automerge still merges later edits as it would have. Only the hashes of the changes differ.
// When two copies of one change meet, what is masked in either is masked in the result. So copies
// converge whichever versions were redacted, and whichever rules each had.

// masks take the place of a character of 1, 2, 3 and 4 bytes. They are NUL, and three that Unicode leaves unused.
var masks = []string{"\x00", "\u0378", "\uffff", "\U0010ffff"}

var maskRun = regexp.MustCompile("[" + strings.Join(masks, "") + "]+")

// withoutMasks returns a user's text with U+FFFD for anything that would be taken for a mask.
func withoutMasks(text string) string {
	return maskRun.ReplaceAllLiteralString(text, string(utf8.RuneError))
}

// mask masks each character of text, which is UTF-8.
func mask(text []byte) {
	for len(text) > 0 {
		_, size := utf8.DecodeRune(text)
		text = text[copy(text, masks[size-1]):]
	}
}

// addMasks masks in values what is masked in other, which is another copy of them.
func addMasks(values, other []byte) {
	for _, run := range maskRun.FindAllIndex(other, -1) {
		copy(values[run[0]:], other[run[0]:run[1]])
	}
}

// shown returns text as a reader gets it.
func shown(text string) string { return maskRun.ReplaceAllLiteralString(text, redact.Mark) }

// Redact returns t with "[redacted]" for each text that r finds, in this version or an earlier one.
// An author whose name holds one loses the whole name. If anything changes, so does the Version.
func (t Text) Redact(r Redactor) (_ Text, changed bool, err error) {
	if t.saved == nil {
		return t, false, nil
	}
	doc, err := t.load()
	if err != nil {
		return t, false, err
	}
	changes, err := changesOf(doc)
	if err != nil {
		return t, false, err
	}
	pieces, err := piecesOf(changes)
	if err != nil {
		return t, false, err
	}
	for maskVersions(pieces, len(changes), r) {
		changed = true
	}
	for _, c := range changes {
		if author := c.author(); len(r.Find(string(author))) > 0 {
			clear(author) // to NULs, whatever its characters were
			changed = true
		}
	}
	if !changed {
		return t, false, nil
	}
	doc, err = loadChanges(changes)
	if err == nil {
		t, err = textOf(doc, doc.Save(), true)
	}
	return t, err == nil, err
}

// maskVersions masks what r finds in the text as it was after each change, and reports whether that was anything.
func maskVersions(pieces []piece, changes int, r Redactor) (masked bool) {
	var text []byte
	for version := range changes {
		text = text[:0]
		for _, p := range pieces {
			if p.in(version) {
				text = append(text, p.text...)
			}
		}
		spans := r.Find(string(text))
		if len(spans) == 0 {
			continue
		}
		for _, span := range spans {
			mask(text[span[0]:span[1]])
		}
		rest := text
		for _, p := range pieces {
			if p.in(version) {
				masked = masked || !bytes.HasPrefix(rest, p.text)
				rest = rest[copy(p.text, rest):]
			}
		}
	}
	return masked
}

// author returns the bytes of the author's name in a Text's change, or nil.
func (c *change) author() []byte {
	keys, _ := cells(c.columns[columnKeyString], func(r *reader) []byte { return r.take(r.number()) })
	for _, key := range keys {
		if name, ok := bytes.CutPrefix(key, []byte(authorPrefix)); ok {
			return name
		}
	}
	return nil
}

// mergeMasked returns a document with the changes of two, and the masks of both.
func mergeMasked(a, b *automerge.Doc) (*automerge.Doc, error) {
	ofA, errA := changesOf(a)
	ofB, errB := changesOf(b)
	if err := cmp.Or(errA, errB); err != nil {
		return nil, err
	}
	changes := slices.Concat(ofA, ofB)
	first, maskedAuthors := map[changeID]*change{}, map[string]bool{}
	for _, c := range changes {
		kept := first[c.id()]
		if kept == nil {
			first[c.id()] = c
			continue
		}
		values, other := kept.columns[columnValue], c.columns[columnValue]
		if len(kept.chunk) != len(c.chunk) || len(values) != len(other) {
			return nil, errDoc
		}
		addMasks(values, other)
		if !bytes.Equal(kept.author(), c.author()) {
			maskedAuthors[max(string(kept.author()), string(c.author()))] = true
		}
	}
	// An author's changes overwrite each other's key, so they must all keep the same one.
	for _, c := range changes {
		if author := c.author(); maskedAuthors[string(author)] {
			clear(author)
		}
	}
	return loadChanges(changes)
}

// loadChanges returns the document of some changes that have been masked.
func loadChanges(changes []*change) (*automerge.Doc, error) {
	saved := relink(changes)
	noteGarbage(8 * len(saved))
	return automerge.Load(saved)
}
