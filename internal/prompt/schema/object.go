package schema

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// object is a JSON object that can be edited, and keeps the order and the bytes of its members.
type object struct {
	members []member
	// source is the JSON that it was read from, until it is changed.
	source string
}

type member struct {
	name string
	// quoted is the name as it was written. value is JSON, or "" once the member has been removed.
	quoted, value string
}

// parse reads an object. Any other value gives an empty one.
func parse(json string) *object {
	if !isObject(json) {
		return &object{}
	}
	o := &object{source: json}
	for name, value := range gjson.Parse(json).ForEach {
		o.members = append(o.members, member{name.Str, name.Raw, value.Raw})
	}
	return o
}

func isObject(json string) bool { return strings.HasPrefix(json, "{") }
func isList(json string) bool   { return strings.HasPrefix(json, "[") }
func isString(json string) bool { return strings.HasPrefix(json, `"`) }
func isBool(json string) bool   { return json == "true" || json == "false" }
func isSchema(json string) bool { return isObject(json) || isBool(json) }
func isNumber(json string) bool { return gjson.Parse(json).Type == gjson.Number }

// text returns the value of a JSON string, or "".
func text(json string) string { return gjson.Parse(json).Str }

// list returns the items of a list. Any other value has none.
func list(json string) []string {
	var items []string
	if isList(json) {
		for _, item := range gjson.Parse(json).ForEach {
			items = append(items, item.Raw)
		}
	}
	return items
}

func (o *object) index(name string) int {
	return slices.IndexFunc(o.members, func(m member) bool { return m.name == name })
}

// get returns a member's value, or "".
func (o *object) get(name string) string {
	if i := o.index(name); i >= 0 {
		return o.members[i].value
	}
	return ""
}

// set replaces or adds a member. An empty value removes it.
func (o *object) set(name, value string) {
	if i := o.index(name); i >= 0 {
		o.setAt(i, value)
	} else if value != "" {
		o.add(name, value)
	}
}

// add adds a member that the object does not have.
func (o *object) add(name, value string) {
	o.members = append(o.members, member{name, message.Quote(name), value})
	o.source = ""
}

func (o *object) setAt(i int, value string) {
	if o.members[i].value != value {
		o.members[i].value = value
		o.source = ""
	}
}

func (o *object) String() string {
	if o.source != "" {
		return o.source
	}
	pieces := make([]string, 0, len(o.members))
	for _, m := range o.members {
		if m.value != "" {
			pieces = append(pieces, m.quoted+":"+m.value)
		}
	}
	return "{" + strings.Join(pieces, ",") + "}"
}

// distinct returns the values without repeats, in the order in which they first come.
func distinct(values []string) []string {
	if len(values) < 2 {
		return values
	}
	seen := make(map[string]bool, len(values))
	return slices.DeleteFunc(values, func(v string) bool {
		repeated := seen[v]
		seen[v] = true
		return repeated
	})
}
