package message

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// Limits on input.
const (
	// MaxBytes is the size of the largest document.
	MaxBytes = 32 << 20
	// MaxDepth is the deepest nesting of JSON.
	MaxDepth = 128
	// MaxMessages is the most messages in one document.
	MaxMessages = 50_000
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

// Values splits data into its top-level JSON values, each without insignificant white space. On
// an error, at is the JSON pointer within the value that follows those returned.
func Values(data []byte) (values []string, at string, err error) {
	if len(data) > MaxBytes {
		return nil, "", fmt.Errorf("the input is %d bytes; the limit is %d", len(data), MaxBytes)
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	// Half a surrogate pair is let through: JavaScript leaves one wherever it cuts a string.
	dec := jsontext.NewDecoder(strings.NewReader(text), jsontext.AllowInvalidUTF8(true))
	line := func(offset int64) int { return 1 + strings.Count(text[:min(int(offset), len(text))], "\n") }
	for start := int64(0); ; {
		from := dec.InputOffset()
		_, err := dec.ReadToken()
		var syntax *jsontext.SyntacticError
		switch {
		case errors.As(err, &syntax):
			err = fmt.Errorf("malformed JSON on line %d: %w", line(syntax.ByteOffset), syntax.Err)
			return values, string(syntax.JSONPointer), err
		case errors.Is(err, io.EOF):
			return values, "", nil
		case err != nil:
			return values, string(dec.StackPointer()), fmt.Errorf("malformed JSON: %w", err)
		case dec.StackDepth() > MaxDepth:
			return values, string(dec.StackPointer()), fmt.Errorf("JSON is nested more than %d deep", MaxDepth)
		case !utf8.ValidString(text[from:dec.InputOffset()]):
			err = fmt.Errorf("line %d is not UTF-8; save the input as UTF-8", line(dec.InputOffset()))
			return values, string(dec.StackPointer()), err
		case len(values) > MaxMessages:
			return nil, "", fmt.Errorf("the input has more than %d JSON values", MaxMessages)
		case dec.StackDepth() == 0:
			value := jsontext.Value(text[start:dec.InputOffset()])
			if err := value.Compact(); err != nil {
				return values, "", fmt.Errorf("malformed JSON: %w", err)
			}
			values = append(values, string(value))
			start = dec.InputOffset()
		}
	}
}

// Object returns data, which must be one JSON object, without insignificant white space.
func Object(data []byte) (string, error) {
	values, _, err := Values(data)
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
	if value.IsValid() || value.Format(jsontext.AllowInvalidUTF8(true)) != nil {
		return raw
	}
	return string(value)
}

// withoutCacheMarks removes cache marks from a message or block, and from the blocks within it. If
// each message kept the marks that it came with, they would add up to more than a provider allows.
func withoutCacheMarks(object string) string {
	if !strings.Contains(object, `"cache_control"`) || object[0] != '{' {
		return object
	}
	object = Delete(object, "cache_control")
	content := gjson.Get(object, "content")
	if !content.IsArray() {
		return object
	}
	var blocks []string
	for _, block := range content.Array() {
		blocks = append(blocks, withoutCacheMarks(block.Raw))
	}
	return Set(object, "content", List(blocks))
}
