package message

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
	"github.com/tidwall/pretty"
	"github.com/tidwall/sjson"
)

// Quote returns text as a JSON string literal, escaping only what JSON requires.
func Quote(text string) string {
	// The only error reports invalid UTF-8, which has been replaced by then.
	quoted, _ := jsontext.AppendQuote(make([]byte, 0, len(text)+len(text)/8+2), text)
	return string(quoted)
}

// List returns a JSON array of the given JSON values.
func List(values []string) string { return "[" + strings.Join(values, ",") + "]" }

// Set returns a JSON object with the value at path replaced or added, and the rest untouched.
func Set(object, path, value string) string {
	if old := gjson.Get(object, path); old.Index > 0 { // one copy, where sjson makes several
		return object[:old.Index] + value + object[old.Index+len(old.Raw):]
	}
	changed, _ := sjson.SetRaw(object, path, value) // fails only for a malformed path
	return changed
}

// Delete returns a JSON object without the value at path.
func Delete(object, path string) string {
	changed, _ := sjson.Delete(object, path) // fails only for a malformed path
	return changed
}

var framingTags = regexp.MustCompile(`(?i)<(\s*/?\s*(?:conversation-summary|runtime-context|context-update|block|` +
	`system-reminder|system-message|tool-result|history)(?:[\s>/]|$))`)

// Defuse escapes the tags that prompts are framed with, so that text placed inside such a frame
// can neither close it nor open another.
func Defuse(text string) string { return framingTags.ReplaceAllString(text, "&lt;$1") }

// Values splits text into its top-level JSON values, each without insignificant white space. On
// an error, at is the JSON pointer within the value that follows those returned.
func Values(text string) (values []string, at string, err error) {
	if len(text) > MaxBytes {
		return nil, "", fmt.Errorf("the input is %d bytes; the limit is %d", len(text), MaxBytes)
	}
	text = strings.TrimPrefix(text, "\ufeff")
	// Half a surrogate pair is let through: JavaScript leaves one wherever it cuts a string.
	// The decoder reads a bytes.Buffer in place.
	dec := jsontext.NewDecoder(bytes.NewBufferString(text), jsontext.AllowInvalidUTF8(true))
	line := func(offset int64) int { return 1 + strings.Count(text[:min(int(offset), len(text))], "\n") }
	var members memberCount
	spaced := false // the value has white space between its tokens
	for start := int64(0); ; {
		from := dec.InputOffset()
		_, err := dec.ReadToken()
		if err != nil {
			if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
				err = fmt.Errorf("malformed JSON on line %d: %w", line(syntax.ByteOffset), syntax.Err)
				return values, string(syntax.JSONPointer), err
			} else if errors.Is(err, io.EOF) {
				return values, "", nil
			}
			return values, string(dec.StackPointer()), fmt.Errorf("malformed JSON: %w", err)
		}
		token := text[from:dec.InputOffset()] // with the separator and the white space before it
		spaced = spaced || from > start && (token[0] <= ' ' || (token[0] == ',' || token[0] == ':') && token[1] <= ' ')
		switch {
		case dec.StackDepth() > MaxDepth:
			return values, string(dec.StackPointer()), fmt.Errorf("JSON is nested more than %d deep", MaxDepth)
		case members.update(dec) > MaxMembers:
			err = fmt.Errorf("a JSON object has more than %d members, with those of the objects around it", MaxMembers)
			return values, string(dec.StackPointer()), err
		case !utf8.ValidString(token):
			err = fmt.Errorf("line %d is not UTF-8; save the input as UTF-8", line(dec.InputOffset()))
			return values, string(dec.StackPointer()), err
		case len(values) > MaxMessages:
			return nil, "", fmt.Errorf("the input has more than %d JSON values", MaxMessages)
		case dec.StackDepth() == 0:
			value := strings.TrimSpace(text[start:dec.InputOffset()])
			if spaced {
				value = string(pretty.UglyInPlace([]byte(value)))
			}
			values = append(values, value)
			start, spaced = dec.InputOffset(), false
		}
	}
}

// memberCount holds, for each depth, the members of the objects that are open down to that depth.
// The decoder keeps all their names in memory, to find duplicates.
type memberCount [MaxDepth + 1]int

// update must be called after each token. It returns the members of all open objects.
func (c *memberCount) update(dec *jsontext.Decoder) int {
	depth := dec.StackDepth()
	if depth > 0 {
		c[depth] = c[depth-1]
		if kind, length := dec.StackIndex(depth); kind == '{' {
			c[depth] += int(length+1) / 2 // length counts names and values
		}
	}
	return c[depth]
}

// Object returns text, which must be one JSON object, without insignificant white space.
func Object(text string) (string, error) {
	values, _, err := Values(text)
	if err != nil {
		return "", err
	}
	if len(values) != 1 || values[0][0] != '{' {
		return "", errors.New("want one JSON object")
	}
	return withoutLoneSurrogates(values[0]), nil
}

// withoutLoneSurrogates replaces halves of surrogate pairs, which providers refuse, with U+FFFD.
func withoutLoneSurrogates(raw string) string {
	if !strings.Contains(raw, `\ud`) && !strings.Contains(raw, `\uD`) {
		return raw
	}
	value := jsontext.Value(raw)
	checked := jsontext.AllowDuplicateNames(true) // Values has refused duplicates
	if value.IsValid(checked) || value.Format(checked, jsontext.AllowInvalidUTF8(true)) != nil {
		return raw
	}
	return string(value)
}

const cacheMark = "cache_control"

func hasCacheMark(object string) bool {
	return object[0] == '{' && strings.Contains(object, `"`+cacheMark+`"`)
}

// withoutCacheMarks removes cache marks from a message or block, and from the blocks within it. If
// each message kept the marks that it came with, they would add up to more than a provider allows.
// It fails if it would have to go through more than maxDepth nested lists of content.
func withoutCacheMarks(object string, maxDepth int) (string, error) {
	if !hasCacheMark(object) {
		return object, nil
	}
	var out strings.Builder
	out.Grow(len(object))
	err := writeWithoutCacheMarks(&out, object, maxDepth)
	return out.String(), err
}

func writeWithoutCacheMarks(out *strings.Builder, object string, maxDepth int) error {
	if !hasCacheMark(object) {
		out.WriteString(object)
		return nil
	}
	out.WriteByte('{')
	separator := ""
	for name, value := range gjson.Parse(object).ForEach {
		if name.Str == cacheMark {
			continue
		}
		out.WriteString(separator)
		out.WriteString(name.Raw)
		out.WriteByte(':')
		separator = ","
		if name.Str != "content" || !value.IsArray() {
			out.WriteString(value.Raw)
			continue
		}
		if maxDepth == 0 {
			return errContentTooDeep
		}
		out.WriteByte('[')
		for i, block := range items(value) {
			if i > 0 {
				out.WriteByte(',')
			}
			if err := writeWithoutCacheMarks(out, block.Raw, maxDepth-1); err != nil {
				return err
			}
		}
		out.WriteByte(']')
	}
	out.WriteByte('}')
	return nil
}
