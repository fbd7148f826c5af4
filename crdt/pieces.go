package crdt

import (
	"cmp"
	"math"
)

// piece is characters that are neighbours in a Text, and that the same changes wrote and deleted.
type piece struct {
	// text is a part of the change that wrote it.
	text []byte
	// written and deleted are places in a list of changes.
	written, deleted int
}

// in reports whether p is in the text that the changes up to the given one make.
func (p *piece) in(version int) bool { return p.written <= version && version < p.deleted }

// opID names an operation. The zero opID is the start of the text.
type opID struct {
	counter uint64
	actor   string
}

func (a opID) after(b opID) bool {
	return cmp.Or(cmp.Compare(a.counter, b.counter), cmp.Compare(a.actor, b.actor)) > 0
}

// character is one that was ever written, in a list that has Automerge's order.
type character struct {
	piece
	id   opID
	next *character
}

// piecesOf returns all that a Text's changes ever wrote, in the order of the text.
func piecesOf(changes []*change) (pieces []piece, err error) {
	characters := map[opID]*character{{}: {}}
	for i, c := range changes {
		if !c.applyTo(characters, i) {
			return nil, errDoc
		}
	}
	var last *character
	for c := characters[opID{}].next; c != nil; last, c = c, c.next {
		if last != nil && last.written == c.written && last.deleted == c.deleted && last.id.counter+1 == c.id.counter {
			p := &pieces[len(pieces)-1]
			p.text = p.text[:len(p.text)+len(c.text)] // a change holds its characters one after another
		} else {
			pieces = append(pieces, c.piece)
		}
	}
	return pieces, nil
}

// applyTo inserts and deletes characters as c does, which is at a place in its list. It fails if c is not a Text's.
func (c *change) applyTo(characters map[opID]*character, place int) (ok bool) {
	actions, ok1 := cells(c.columns[columnAction], (*reader).number)
	metas, ok2 := cells(c.columns[columnValueMeta], (*reader).number)
	actors, ok3 := cells(c.columns[columnKeyActor], (*reader).number)
	steps, ok4 := cells(c.columns[columnKeyCounter], (*reader).signed)
	if !ok1 || !ok2 || !ok3 || !ok4 {
		return false
	}
	values, counter := c.columns[columnValue], uint64(0)
	for i, action := range actions {
		size, isCharacter := cell(metas, i)>>4, cell(metas, i)&15 == typeString
		if size > uint64(len(values)) || cell(actors, i) >= uint64(len(c.actors)) {
			return false
		}
		text := values[:size]
		values, counter = values[size:], counter+uint64(cell(steps, i))
		at := characters[opID{}]
		if counter != 0 {
			at = characters[opID{counter, c.actors[cell(actors, i)]}]
		}
		switch {
		case !isCharacter && action != actionDelete:
		case at == nil:
			return false
		case isCharacter:
			id := opID{c.start + uint64(i), c.actors[0]}
			for at.next != nil && at.next.id.after(id) {
				at = at.next
			}
			at.next = &character{piece{text, place, math.MaxInt}, id, at.next}
			characters[id] = at.next
		default:
			at.deleted = min(at.deleted, place)
		}
	}
	return true
}

// cell returns a column's value for an operation. A column may leave out its last empty cells.
func cell[T any](column []T, i int) (value T) {
	if i < len(column) {
		return column[i]
	}
	return value
}
