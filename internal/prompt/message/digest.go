package message

import (
	"hash/maphash"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
)

var digestSeed = maphash.MakeSeed()

// Digest returns a hash that is equal for two ways of writing one message. It is never stored.
//
// Libraries write a message differently from one request to the next, so it ignores cache marks,
// the order of members, escapes, and members that are null or empty. It also takes content that is
// a string to be one text block, since a caller must change it to a block to put a mark on it.
func Digest(raw string) uint64 { return digestObject(gjson.Parse(raw), MaxContentDepth) }

func digestObject(object gjson.Result, depth int) uint64 {
	if !object.IsObject() {
		return digestValue(object)
	}
	var sum uint64
	for name, value := range object.ForEach {
		switch {
		case name.Str == cacheMark || value.Type == gjson.Null || value.Raw == `""` || value.Raw == "[]":
		case name.Str == "type" && isDefaultType(value.Str):
		case name.Str == "content" && depth > 0:
			sum += digestMember(name.Str, digestContent(value, depth-1))
		default:
			sum += digestMember(name.Str, digestValue(value))
		}
	}
	return sum
}

// isDefaultType reports whether a type can be told from the object's other members.
func isDefaultType(kind string) bool {
	return kind == "message" || kind == "text" || kind == "input_text" || kind == "output_text"
}

func digestContent(content gjson.Result, depth int) uint64 {
	if content.Type == gjson.String {
		return maphash.Comparable(digestSeed, [2]uint64{0, digestMember("text", digestValue(content))})
	}
	var sum uint64
	for _, block := range items(content) {
		sum = maphash.Comparable(digestSeed, [2]uint64{sum, digestObject(block, depth)})
	}
	return sum
}

func digestMember(name string, value uint64) uint64 {
	return maphash.Comparable(digestSeed, [2]uint64{maphash.String(digestSeed, name), value})
}

func digestValue(value gjson.Result) uint64 {
	if value.Type == gjson.String {
		return ^maphash.String(digestSeed, value.Str) // "1" is not 1
	}
	sorted := jsontext.Value(value.Raw)
	_ = sorted.Format(jsontext.ReorderRawObjects(true), jsontext.AllowInvalidUTF8(true)) // Values has checked it
	return maphash.Bytes(digestSeed, sorted)
}
