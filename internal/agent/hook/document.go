package hook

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

// document is a JSON file that is edited by splicing, so that its layout and
// comments stay, and remove undoes add to the byte.
type document struct {
	text string
	// plain is text with spaces in place of comments, trailing commas and a byte order mark.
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
		return d, fmt.Errorf("line %d is not valid JSON in UTF-8: %w", 1+strings.Count(d.plain[:max(e.Offset-1, 0)], "\n"), err)
	} else if err != nil || object == nil {
		return d, errors.New("it is not a JSON object")
	}
	return d, nil
}

// value is part of a document. It starts at its key, if it has one.
type value struct {
	gjson.Result
	key   string
	start int
}

func (v value) end() int { return v.Index + len(v.Raw) }

func (d document) root() value {
	start := strings.IndexByte(d.plain, '{')
	return value{Result: gjson.Result{Type: gjson.JSON, Raw: strings.TrimRight(d.plain[start:], space), Index: start}, start: start}
}

func (v value) children() (children []value) {
	if v.Type != gjson.JSON {
		return nil
	}
	v.ForEach(func(key, item gjson.Result) bool {
		child := value{Result: item, start: item.Index}
		if v.IsObject() {
			child.key, child.start = key.Str, key.Index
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
	at, indent, before := to.Index+1, d.indentAt(to.Index)+step, "\n"
	if siblings := to.children(); len(siblings) > 0 {
		at, before = siblings[len(siblings)-1].end(), ",\n"
	} else if len(to.Raw) == len("{}") {
		// It stays tight, which tells emptied that it was there before.
		indent, before = d.indentAt(to.Index), ""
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
	head, tail := d.text[:child.start], d.text[child.end():]
	if trimmed := strings.TrimRight(head, space); d.plain[len(trimmed)-1] != ' ' || strings.HasSuffix(trimmed, "*/") {
		head = trimmed // unless a line comment needs its line break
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

// emptied reports whether v holds child alone, and was made to hold it: one that
// add found empty has no space in it.
func (d document) emptied(v, child value) bool {
	rest := d.text[v.Index+1:child.start] + d.text[child.end():v.end()-1]
	return rest != "" && strings.Trim(rest, space) == ""
}
