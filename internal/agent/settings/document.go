package settings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/pretty"
)

const (
	byteOrderMark = "\ufeff"
	space         = " \t\r\n"
)

// document is the text of a JSON file. It is edited by splicing text, so that its layout and
// comments stay, and so that remove undoes add to the byte.
type document struct {
	text string
	// plain is strict JSON with the same offsets: it has spaces in place of comments, trailing
	// commas and a byte order mark.
	plain string
}

func parseDocument(text string) (document, error) {
	body, marked := strings.CutPrefix(text, byteOrderMark)
	d := document{text: text, plain: string(pretty.Spec([]byte(body)))}
	if marked {
		d.plain = strings.Repeat(" ", len(byteOrderMark)) + d.plain
	}
	var object map[string]json.RawMessage
	err := json.Unmarshal([]byte(d.plain), &object)
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + strings.Count(d.plain[:max(e.Offset-1, 0)], "\n")
		return d, fmt.Errorf("line %d is not valid JSON in UTF-8: %w", line, err)
	} else if err != nil || object == nil {
		return d, errors.New("it is not a JSON object")
	}
	return d, nil
}

func readJSON(path, blank string) (*File, error) {
	file, err := readSettings(path, blank)
	if err != nil {
		return nil, err
	}
	if _, err := parseDocument(file.text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// document parses a file from readJSON, whose text is always valid.
func (f *File) document() document {
	doc, _ := parseDocument(f.text)
	return doc
}

// setDocument takes the result of an edit, unless the edit failed.
func (f *File) setDocument(doc document, err error) error {
	if err == nil {
		f.text = doc.text
	}
	return err
}

// value is a part of a document.
type value struct {
	gjson.Result
	key string
	// start is the offset of its key, or of the value itself if it has no key.
	start int
}

func (v value) end() int { return v.Index + len(v.Raw) }

func (d document) root() value {
	start := strings.IndexByte(d.plain, '{')
	raw := strings.TrimRight(d.plain[start:], space)
	return value{Result: gjson.Result{Type: gjson.JSON, Raw: raw, Index: start}, start: start}
}

func (v value) children() (children []value) {
	if v.Type != gjson.JSON {
		return nil
	}
	v.ForEach(func(key, item gjson.Result) bool {
		child := value{Result: item, start: item.Index}
		if v.IsObject() {
			child.key = key.Str
			child.start = key.Index
		}
		children = append(children, child)
		return true
	})
	return children
}

// member returns the last member with a key, which is the one that JSON parsers keep.
func (v value) member(key string) (found value) {
	for _, child := range v.children() {
		if child.key == key {
			found = child
		}
	}
	return found
}

// indentAt returns the indentation of the line that holds an offset.
func (d document) indentAt(offset int) string {
	line := d.text[strings.LastIndexByte(d.text[:offset], '\n')+1:]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// add appends item to an array or, with a key, to an object.
func (d document) add(to value, key string, item any) (document, error) {
	step := "  "
	if top := d.root().children(); len(top) > 0 {
		step = cmp.Or(d.indentAt(top[0].start), step)
	}
	at := to.Index + 1
	indent := d.indentAt(to.Index) + step
	before := "\n"
	if siblings := to.children(); len(siblings) > 0 {
		at = siblings[len(siblings)-1].end()
		before = ",\n"
	} else if len(to.Raw) == len("{}") || to.Index != d.root().Index {
		// No space is put after the bracket of an empty object or list. That is how madeFor knows to keep it.
		indent = d.indentAt(to.Index)
		before = ""
	}
	var encoded bytes.Buffer
	if before != "" {
		encoded.WriteString(before + indent)
	}
	if key != "" {
		fmt.Fprintf(&encoded, "%q: ", key)
	}
	enc := json.NewEncoder(&encoded)
	enc.SetEscapeHTML(false)
	enc.SetIndent(indent, step)
	if err := enc.Encode(item); err != nil {
		return d, err
	}
	added := strings.TrimSuffix(encoded.String(), "\n")
	if strings.Contains(d.text, "\r\n") {
		added = strings.ReplaceAll(added, "\n", "\r\n")
	}
	return parseDocument(d.text[:at] + added + d.text[at:])
}

// remove takes out a child, the space before it and one comma. Comments beside it stay.
func (d document) remove(from, child value) (document, error) {
	head := d.text[:child.start]
	tail := d.text[child.end():]
	trimmed := strings.TrimRight(head, space)
	afterLineComment := d.plain[len(trimmed)-1] == ' ' && !strings.HasSuffix(trimmed, "*/")
	if !afterLineComment { // Such a comment needs its line break.
		head = trimmed
	}
	previous := len(strings.TrimRight(d.plain[:child.start], space)) - 1
	next := len(d.plain) - len(strings.TrimLeft(d.plain[child.end():], space))
	switch {
	case d.plain[previous] == ',':
		head = head[:previous] + head[previous+1:]
	case next < from.end()-1:
		tail = d.text[child.end():next] + d.text[next+1:]
	default:
		tail = strings.TrimPrefix(tail, ",") // a trailing comma
	}
	return parseDocument(head + tail)
}

// removeNested removes the last value of a path that begins at the root, and the containers that were made for it.
func (d document) removeNested(path ...value) (document, error) {
	last := len(path) - 1
	for last > 1 && d.madeFor(path[last-1], path[last]) {
		last--
	}
	return d.remove(path[last-1], path[last])
}

// madeFor reports whether a container holds nothing but child, and was added along with it.
func (d document) madeFor(container, child value) bool {
	before, after := d.text[container.Index+1:child.start], d.text[child.end():container.end()-1]
	return before != "" && strings.Trim(before+after, space) == ""
}
