package crdt

import (
	"maps"
	"slices"
)

// Redactor says what to remove from documents.
type Redactor interface {
	// Find returns the start and end of each text to remove.
	Find(text string) [][2]int
	// Field returns what becomes of a field. A name that it changes must then hold "[redacted]".
	Field(name, content string) (newName, newContent string)
}

// Redact returns d with its fields as r changes them, and with no history that holds a text of r's.
// Values keep their stamps, so Hash changes only if a name does, and a copy that is not redacted still merges.
func (d Doc) Redact(r Redactor) (_ Doc, changed bool, err error) {
	if len(d.fields) == 0 {
		return d, false, nil
	}
	fields := make(map[string]value, len(d.fields))
	for field, v := range d.fields {
		if !v.is(clock) {
			content, live := v.content()
			field, content = r.Field(field, content)
			if live {
				v = v.stamp() + value(content)
			}
		}
		fields[field] = winner(fields[field], v)
	}
	changed = !maps.Equal(fields, d.fields)
	if !changed {
		changed, err = d.historyHolds(r)
	}
	if err != nil || !changed {
		return d, false, err
	}
	d, err = Doc{epoch: d.epoch + 1}.apply(nil, fields)
	return d, err == nil, err
}

// historyHolds reports whether d has more history than its present fields, and a text of r's is in it.
func (d Doc) historyHolds(r Redactor) (bool, error) {
	doc, err := loadAutomerge(d.saved)
	if err != nil {
		return false, err
	}
	changes, err := changesOf(doc)
	return len(changes) > 1 && slices.ContainsFunc(changes, func(c *change) bool {
		return len(r.Find(string(c.columns[columnKeyString])))+len(r.Find(string(c.columns[columnValue]))) > 0
	}), err
}
