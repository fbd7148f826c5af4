package message

import (
	"encoding/base64"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
)

// The fields in which formats wrap text, and those that say where the text is from.
var (
	textFields  = []string{"text", "content", "data", "output", "result", "stdout", "stderr", "logs", "lines"}
	labelFields = []string{"title", "source", "url", "uri", "filename", "context"}
)

// WrappedText returns the text inside a part that is not Text, or "". That is the text of a search
// result, of a document, of a plain-text file, or of what a provider's own tool returned.
func (p *Part) WrappedText() string {
	switch {
	case p.Quoted != "" && p.Kind == Opaque: // the transcript of audio
		return strings.TrimSpace(p.Text())
	case p.Kind == File:
		return p.fileText()
	case p.Kind != Opaque || p.Data != "" || p.Server == ServerCall || p.Server == ServerRequest:
		return ""
	}
	var w wrapped
	w.add("", gjson.Parse(p.JSON), 0)
	if !w.hasText {
		return ""
	}
	return strings.Join(w.lines, "\n")
}

func (p *Part) fileText() string {
	kind, _, _ := strings.Cut(p.MediaType, ";")
	if !strings.HasPrefix(kind, "text/") && kind != "application/json" && kind != "application/xml" {
		return ""
	}
	text, err := base64.StdEncoding.DecodeString(p.Data)
	if err != nil || !utf8.Valid(text) {
		return ""
	}
	return strings.TrimSpace(p.Name + "\n" + string(text))
}

type wrapped struct {
	lines   []string
	hasText bool
}

// add collects the text in the value of a field.
func (w *wrapped) add(field string, value gjson.Result, depth int) {
	const deepest = 12
	switch {
	case value.Type == gjson.String:
		isText := slices.Contains(textFields, field)
		wanted := isText || slices.Contains(labelFields, field)
		if wanted && strings.TrimSpace(value.Str) != "" && !encoded(value.Str) {
			w.lines = append(w.lines, value.Str)
			w.hasText = w.hasText || isText
		}
	case depth == deepest || field == "tools" || field == "tool_changes" || field == "citations":
	case value.IsArray():
		for _, item := range value.ForEach {
			w.add(field, item, depth+1)
		}
	case value.IsObject() && value.Get("type").Str != "base64":
		for name, inner := range value.ForEach {
			w.add(name.Str, inner, depth+1)
		}
	}
}

// DocumentBlocks returns the blocks of an Anthropic document that is made of blocks.
func (p *Part) DocumentBlocks() []Part {
	if p.Kind != Opaque || p.Type != "document" {
		return nil
	}
	r := reader{format: Anthropic, maxParts: MaxParts, maxDepth: 1}
	blocks, _ := r.readContent(p.Field("source.content"), 1) // what cannot be read is sent as it came
	return blocks
}

// shortestEncoded is the length from which a string with only the characters of base64 is taken for it.
const shortestEncoded = 128

// encoded reports whether a string holds bytes that a model does not read as text.
func encoded(text string) bool {
	if len(text) < shortestEncoded {
		return false
	}
	if before, _, ok := strings.Cut(text[:shortestEncoded], ";base64,"); ok && strings.HasPrefix(before, "data:") {
		return true
	}
	for i := range len(text) {
		if !isBase64[text[i]] {
			return false
		}
	}
	return true
}

// isBase64 has the characters of both alphabets, the dot of signed tokens, and the backslash that
// JSON may put before a slash.
var isBase64 = func() (set [256]bool) {
	for _, c := range []byte(`ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=-_.\`) {
		set[c] = true
	}
	return set
}()

// readable yields the pieces of JSON between its encoded strings.
func readable(json string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start, at := 0, 0
		// An escaped quote splits a string too. That does no harm, since an encoded string has none.
		for piece := range strings.SplitSeq(json, `"`) {
			if encoded(piece) {
				if !yield(json[start:at]) {
					return
				}
				start = at + len(piece)
			}
			at += len(piece) + 1
		}
		yield(json[start:])
	}
}

// encodedBytes returns how much of the part is encrypted, or is a file within a provider's own item.
func (p *Part) encodedBytes() int {
	n := 0
	switch {
	case p.Kind == Thinking:
		n = len(p.Data)
	case p.Kind == Opaque && p.Data == "":
		n = len(p.JSON)
		for piece := range readable(p.JSON) {
			n -= len(piece)
		}
	}
	for i := range p.Content {
		n += p.Content[i].encodedBytes()
	}
	return n
}

// encodedTokens estimates what encoded bytes cost. They are base64 of text that runs at about four
// bytes a token, but they hold more than the model reads, so the estimate is bounded.
func encodedTokens(bytes int) int { return min(bytes/6, maxFileTokens) }

// opaqueTokens counts an Opaque part without its encoded strings.
func (p *Part) opaqueTokens(c *tokens.Counter) int {
	n := 0
	for piece := range readable(p.JSON) {
		n += c.Count(piece)
	}
	return n
}

// Bound lowers the counts of a message with much encoded content to the most that it can cost. It counts
// no text, so it is also quick enough to correct the first release's counts whenever they are read.
func (m *Message) Bound(total, thinking int) (int, int) {
	bytes := 0
	for i := range m.Parts {
		bytes += m.Parts[i].encodedBytes()
	}
	if bytes <= len(m.JSON)/8 {
		return total, thinking
	}
	const bytesPerToken = 3 // fewer than in most text
	most := Overhead + (len(m.JSON)-bytes)/bytesPerToken + encodedTokens(bytes) + ImageTokens*countMedia(m.Parts)
	return min(total, most), min(thinking, most)
}

func countMedia(parts []Part) int {
	n := 0
	for i := range parts {
		if parts[i].Kind == Image || parts[i].Kind == File {
			n++
		}
		n += countMedia(parts[i].Content)
	}
	return n
}
