package redact

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
)

// maxDepth is how far JSON looks into a value. What lies deeper is replaced whole.
const maxDepth = 64

const quotedMark = `"` + Mark + `"`

// JSON is Replace, but if text is a JSON object or array, then so is the result. A number that holds a
// text becomes a string. A text that spans several members takes with it the value that they are in.
func (s *Set) JSON(text string) string {
	replaced := s.Replace(text)
	if replaced == text || !validJSON(text) {
		return replaced
	}
	value := gjson.Parse(text)
	if value.Type != gjson.JSON || validJSON(replaced) {
		return replaced
	}
	return s.value(value, 0)
}

func validJSON(text string) bool {
	return jsontext.Value(text).IsValid(jsontext.AllowInvalidUTF8(true))
}

// value returns the JSON of v, in which Find finds nothing.
func (s *Set) value(v gjson.Result, depth int) string {
	if !s.Holds(v.Raw) {
		return v.Raw
	}
	replaced, instead := v.Raw, quotedMark
	switch {
	case v.Type == gjson.String:
		replaced = Quote(s.JSON(v.Str))
	case v.IsArray():
		instead = "[" + quotedMark + "]"
	case v.IsObject():
		instead = "{" + quotedMark + ":" + quotedMark + "}"
	}
	if v.Type == gjson.JSON && depth < maxDepth {
		replaced = EditJSON(v, func(name, member gjson.Result) (string, string) {
			return s.value(name, depth+1), s.value(member, depth+1)
		})
	}
	if s.Holds(replaced) {
		return instead
	}
	return replaced
}

// EditJSON returns an object or array with the JSON that edit gives for each member's name and value.
// The names in an array are empty. A member is left out if its new value is empty, or its new name is taken.
func EditJSON(v gjson.Result, edit func(name, value gjson.Result) (newName, newValue string)) string {
	var members []string
	taken := map[string]bool{}
	v.ForEach(func(name, value gjson.Result) bool {
		switch newName, newValue := edit(name, value); {
		case newValue == "":
		case v.IsArray():
			members = append(members, newValue)
		case !taken[gjson.Parse(newName).Str]:
			taken[gjson.Parse(newName).Str] = true
			members = append(members, newName+":"+newValue)
		}
		return true
	})
	if v.IsArray() {
		return "[" + strings.Join(members, ",") + "]"
	}
	return "{" + strings.Join(members, ",") + "}"
}

// Quote returns text as a JSON string.
func Quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // it mends what is not UTF-8
	return string(quoted)
}
