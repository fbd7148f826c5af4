package message

import (
	"iter"

	"github.com/tidwall/gjson"
)

// gjson's Map and Array build every member or item first, which takes up to 100 times their size.
// The functions in this file read them one at a time.

// items yields the items of a list. Null has none, and any other value is its own only item.
func items(list gjson.Result) iter.Seq2[int, gjson.Result] {
	return func(yield func(int, gjson.Result) bool) {
		if !list.IsArray() {
			if list.Type != gjson.Null {
				yield(0, list)
			}
			return
		}
		i := -1
		list.ForEach(func(_, item gjson.Result) bool {
			i++
			return yield(i, item)
		})
	}
}

// fields finds the members of a JSON object by name.
type fields struct {
	// first holds the object's first members, which are nearly always all of them.
	first []member
	// wide is the whole object, if it has more.
	wide gjson.Result
}

type member struct {
	name  string
	value gjson.Result
}

// fieldsOf reads an object. Any other value has no fields.
func fieldsOf(object gjson.Result) *fields {
	const remembered = 32
	f := &fields{}
	if !object.IsObject() {
		return f
	}
	for name, value := range object.ForEach {
		if len(f.first) == remembered {
			f.wide = object
			break
		}
		f.first = append(f.first, member{name.Str, value})
	}
	return f
}

// get returns the value of a member. The name must have no character that is special in a gjson path.
func (f *fields) get(name string) gjson.Result {
	for i := range f.first {
		if f.first[i].name == name {
			return f.first[i].value
		}
	}
	if !f.wide.Exists() {
		return gjson.Result{}
	}
	return f.wide.Get(name)
}
