package compact

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// speaker is a set of those who can mention a value. The bits are stored.
type speaker uint8

const (
	byTool speaker = 1 << iota
	byAssistant
	byCall
	byUser
)

// source is a message, or a call with its result, and the facts in it. It is stored.
type source struct {
	Number uint64 `json:"n"`
	// Name is who spoke, or the call.
	Name  string `json:"name"`
	Facts []fact `json:"facts"`
}

// fact is values that belong together: the fields of one JSON object, or the values in one sentence.
type fact struct {
	By speaker `json:"by"`
	// Under is the name of the JSON member that holds the fact.
	Under  string  `json:"in,omitempty"`
	Fields []field `json:"f"`
	// Row says that the fact is an object in an array or a map. List says that it is an array of values.
	Row  bool `json:"row,omitempty"`
	List bool `json:"list,omitempty"`
	// Prose says that the fact is from a sentence. Sentence is set if that is short and has an identifier.
	Prose    bool   `json:"prose,omitempty"`
	Sentence string `json:"s,omitempty"`
}

// field is a value with the words that say what it is. In JSON, Label is its key. In prose, Label is
// a phrase that includes the value, or is empty.
type field struct {
	Label string `json:"l,omitempty"`
	Value string `json:"v"`
	Kind  kind   `json:"k,omitempty"`
}

const (
	// maxReadBytes is how much of one text is searched for facts: its start and its end.
	maxReadBytes = 256 << 10
	maxFacts     = 1500 // of one source
	maxFields    = 32   // of one fact, so that a uint32 can say which are shown
	maxDepth     = 10   // of JSON, which is read again at each level
	maxLabel     = 80
)

// reader collects the facts of one source.
type reader struct {
	source
	by speaker
	// inProse holds the values that have a fact from prose already.
	inProse map[string]bool
}

func newReader(number uint64, name string) *reader {
	return &reader{source: source{Number: number, Name: name}, inProse: map[string]bool{}}
}

// read adds the facts in a text, which may be JSON, JSON Lines or prose.
func (r *reader) read(text string, by speaker) {
	r.by = by
	r.readText(clip(text, maxReadBytes), "", 0)
}

func (r *reader) full() bool { return len(r.Facts) >= maxFacts }

func (r *reader) add(f fact) {
	f.By = r.by
	if len(f.Fields) > 0 && !r.full() {
		r.Facts = append(r.Facts, f)
	}
}

func (r *reader) readText(text, under string, depth int) {
	if r.readIfJSON(text, under, depth) {
		return
	}
	for line := range strings.Lines(text) {
		if r.full() {
			return
		}
		if !r.readIfJSON(line, under, depth) {
			for sentence := range sentences(line) {
				r.readSentence(sentence, under)
			}
		}
	}
}

func (r *reader) readIfJSON(text, under string, depth int) bool {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if depth >= maxDepth || text == "" || text[0] != '{' && text[0] != '[' || !json.Valid([]byte(text)) {
		return false
	}
	r.readJSON(gjson.Parse(text), under, false, depth)
	return true
}

// readJSON adds a fact for each object, and for each list of values.
func (r *reader) readJSON(v gjson.Result, under string, row bool, depth int) {
	switch {
	case v.IsArray() && depth < maxDepth:
		r.readArray(v, under, depth)
	case v.IsObject() && depth < maxDepth:
		r.readObject(v, fact{Under: under, Row: row}, depth)
	default:
		f, ok := fieldOf("", under, v)
		if ok {
			r.add(fact{Under: under, Fields: []field{f}})
		}
		if !ok || f.Kind == ordinary {
			r.readText(v.String(), under, min(depth+1, maxDepth))
		}
	}
}

// readArray adds the facts of an array's elements. Those that are plain values make one fact.
func (r *reader) readArray(array gjson.Result, under string, depth int) {
	list := fact{Under: under, List: true}
	array.ForEach(func(_, element gjson.Result) bool {
		f, short := fieldOf("", under, element)
		if !short || f.Kind == ordinary && strings.Contains(f.Value, " ") {
			r.readJSON(element, under, true, depth+1)
			return !r.full()
		}
		if len(list.Fields) == maxFields {
			r.add(list)
			list.Fields = nil
		}
		list.Fields = append(list.Fields, f)
		return !r.full()
	})
	r.add(list)
}

// member is a member of a JSON object.
type member struct {
	key   string
	value gjson.Result
	// inFact says that the value is a field already, and only the words in it are left to read.
	inFact bool
}

// readObject adds an object's fields to f, and then the facts of what it holds. If the object is in a
// map, f has its key as a field already.
func (r *reader) readObject(object gjson.Result, f fact, depth int) {
	fields, rest := flatten(object, "", f.Under, depth)
	repeatsKey := func(own field) bool { return own.Value == f.Fields[0].Value }
	if len(f.Fields) > 0 && !slices.ContainsFunc(fields, repeatsKey) {
		fields = append(f.Fields, fields...)
	}
	for some := range slices.Chunk(fields, maxFields) {
		r.add(fact{Under: f.Under, Row: f.Row, Fields: some})
	}
	for _, m := range rest {
		entry := fact{Under: f.Under, Row: true, Fields: []field{{Value: m.key, Kind: kindOf(m.key)}}}
		switch {
		case r.full():
		case m.inFact:
			r.readText(m.value.Str, m.key, depth+1)
		case !keyIsValue(m.key):
			r.readJSON(m.value, m.key, false, depth+1)
		case m.value.IsObject() && depth < maxDepth:
			r.readObject(m.value, entry, depth+1)
		default:
			if value, ok := fieldOf("", "", m.value); ok {
				entry.Fields = append(entry.Fields, value)
			}
			r.add(entry)
			if len(entry.Fields) == 1 {
				r.readJSON(m.value, m.key, false, depth+1)
			}
		}
	}
}

// keyIsValue reports whether a key is data, as in a map from ids to objects.
func keyIsValue(key string) bool {
	k := kindOf(key)
	return len(key) <= maxValueBytes && (k == identifier || k == filePath) && !strings.ContainsFunc(key, notInURL)
}

func notInURL(r rune) bool { return !inURL(r) }

// flatten returns the short values of an object and of the plain objects inside it, and the members
// that need facts of their own.
func flatten(object gjson.Result, prefix, under string, depth int) (fields []field, rest []member) {
	object.ForEach(func(name, v gjson.Result) bool {
		key := oneLine(prefix+name.Str, maxLabel)
		f, short := fieldOf(key, under, v)
		switch {
		case keyIsValue(name.Str):
			rest = append(rest, member{name.Str, v, false})
		case v.IsObject() && prefix == "" && depth < maxDepth && !isMap(v):
			inner, more := flatten(v, key+".", under, depth+1)
			fields, rest = append(fields, inner...), append(rest, more...)
		case short && (f.Kind != ordinary || !strings.Contains(f.Value, " ")):
			fields = append(fields, f)
		case short:
			fields, rest = append(fields, f), append(rest, member{key, v, true})
		default:
			rest = append(rest, member{key, v, false})
		}
		return len(fields)+len(rest) < maxFacts
	})
	return fields, rest
}

// isMap reports whether an object's first key is data.
func isMap(object gjson.Result) (is bool) {
	object.ForEach(func(key, _ gjson.Result) bool {
		is = keyIsValue(key.Str)
		return false
	})
	return is
}

// fieldOf returns a JSON value as a field, unless it is a container, is empty or does not fit on a line.
func fieldOf(key, under string, v gjson.Result) (field, bool) {
	text := v.Raw // a number keeps all its digits
	if v.Type == gjson.String {
		text = strings.TrimSpace(v.Str)
	}
	if v.Type == gjson.JSON || v.Type == gjson.Null || text == "" || len(text) > maxValueBytes ||
		strings.ContainsAny(text, "\n\r\v\f\u0085\u2028\u2029") || strings.ContainsAny(text[:1], "{[") {
		return field{}, false
	}
	f := field{Label: key, Value: text}
	if key == "" {
		key = under
	}
	words := nameWords(key)
	switch {
	case v.IsBool():
	case pathKey.MatchString(key):
		f.Kind = filePath
	case len(words) > 0 && slices.Contains(identifierKeys, words[len(words)-1]) && strings.Count(text, " ") < 6:
		f.Kind = identifier
	case v.Type == gjson.Number && (len(text) < 7 || strings.Contains(text, ".")):
	case !strings.Contains(text, " ") || spacedValue.MatchString(text):
		f.Kind = kindOf(text)
	}
	return f, true
}

// spacedValue matches a value that is written in groups, such as a telephone number, or a date and a time.
var spacedValue = regexp.MustCompile(`^\+?(?:[A-Z\d][A-Z\d:.+/-]* ?)+$`)

// identifierKeys are the last words of keys whose values are identifiers, whatever their form.
var identifierKeys = []string{"id", "uuid", "number", "key", "ref", "reference", "sku", "slug", "handle", "username"}

// declarations are the words that say what a name in source code is.
var declarations = strings.Fields("class const def enum fn func function interface let struct trait type var")

// readSentence adds a fact for the values in a sentence that are new to the source.
func (r *reader) readSentence(sentence, under string) {
	f := fact{Prose: true}
	from := 0
	for v := range valuesIn(sentence) {
		before, after := sentence[from:v.at], sentence[v.at+len(v.text):]
		from = v.at + len(v.text)
		lineNumber := v.at == 0 && len(v.text) == 4 && after != "" && after[0] != ' '
		if r.inProse[v.text] || lineNumber && shapeOf(v.text).digits == 4 {
			continue
		}
		if len(f.Fields) == maxFields {
			r.add(f)
			f.Fields = nil
		}
		if r.full() {
			return
		}
		r.inProse[v.text] = true
		f.Fields = append(f.Fields, field{Label: phrase(before, v, after, r.by), Value: v.text, Kind: v.kind})
		if v.kind == identifier {
			f.Under = under
			if len(sentence) <= 240 && f.Sentence == "" {
				f.Sentence = oneLine(sentence, 240)
			}
		}
	}
	r.add(f)
}

// phrase returns a value with the few words before it or, if there are none, after it. A path or a
// symbol says much by itself, so it gets only the word that declares it, unless a user wrote it.
func phrase(before string, v found, after string, by speaker) string {
	const mostWords, mostBytes = 4, 48
	before = tailOf(before, mostBytes)
	words := last(strings.Fields(before), mostWords)
	switch {
	case v.kind != identifier && by != byUser:
		if len(words) > 0 && slices.Contains(declarations, words[len(words)-1]) {
			return words[len(words)-1] + " " + v.text
		}
		return ""
	case shapeOf(before).lower+shapeOf(before).upper > 0:
		if strings.TrimSpace(before[len(before)-1:]) == "" {
			words = append(words, "")
		}
		return strings.TrimLeft(strings.ReplaceAll(strings.Join(words, " "), "**", ""), ` ,;.:-)"'`) + v.text
	}
	words = strings.Fields(v.text + headOf(after, mostBytes))
	return strings.Join(words[:min(len(words), mostWords)], " ")
}
