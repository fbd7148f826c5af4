package transcript

import (
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/model/redact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Redactor removes texts from transcripts. A nil Redactor removes nothing.
type Redactor struct {
	// Texts are replaced in every record. Summaries has those too, and takes its place in a summary and its notes.
	Texts, Summaries *redact.Set
	// LineStarts finds where the note of a redacted event starts. A block that is short of room has only its start.
	LineStarts *redact.Set
}

// Redacted says that the requests which follow are built from stubs that the earlier ones were not.
type Redacted struct {
	// Stubs is a digest of the stubs that were in the window.
	Stubs uint64 `json:"stubs,omitempty"`
	// ThinkingFrom is the first message whose signed thinking is still sent.
	ThinkingFrom uint64 `json:"thinking_from,omitempty"`
}

// Record returns the stub of a stored record, or else the record itself. What it cannot read, it leaves.
func (x *Redactor) Record(data []byte) (redacted []byte, changed bool) {
	if stub := x.rewrite(data, true); stub != nil {
		return stub, true
	}
	return data, false
}

// rewrite returns a record without x's texts and with the same sum, or nil if it has none.
func (x *Redactor) rewrite(data []byte, asStub bool) []byte {
	if x == nil {
		return nil
	}
	r, headerBytes, bodyBytes, err := split(data)
	if err != nil {
		return nil
	}
	header, body := view(headerBytes), view(bodyBytes)
	newHeader, newBody := x.header("", gjson.Parse(header)), body
	switch {
	case strings.HasPrefix(header, `{"compaction":`):
		newBody = x.Summaries.Replace(body)
	case message.MayHold(x.Texts, body) && gjson.Valid(body):
		newBody = message.Redact(x.Texts, formatOf(header, body), body)
	}
	newBody = x.cutNotes(newBody)
	if newHeader == header && newBody == body {
		return nil
	}
	if asStub {
		newHeader = message.Set(newHeader, "stub", "true")
	}
	return r.join([]byte(newHeader), newBody)
}

// cutNotes replaces what is left of a redacted note in the JSON of a block that has cut it short.
func (x *Redactor) cutNotes(body string) string {
	const lineEnd = ` [cut]\n`
	if x.LineStarts == nil || !strings.Contains(body, lineEnd) {
		return body
	}
	for _, start := range slices.Backward(x.LineStarts.Find(body)) {
		note, _, isCut := strings.Cut(body[start.Start:], lineEnd)
		if isCut && !strings.Contains(strings.ReplaceAll(note, `\\`, ""), `\n`) && gjson.Valid(`"`+note+`"`) {
			body = body[:start.Start] + redact.Mark + body[start.Start+len(note):]
		}
	}
	return body
}

// view returns b as a string, which must not outlive it. Nearly all records hold nothing, and need no copy.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// formatOf returns the format of a record's message. A cut does not say it, but its body can tell
// Responses from the others, which is all that a redaction needs.
func formatOf(header, body string) message.Format {
	format := message.Format(gjson.Get(header, "message.format").Str)
	if format == "" && (strings.Contains(body, `"input_image"`) || strings.Contains(body, `"input_file"`)) {
		return message.Responses
	}
	return format
}

// callersFields are the fields of a header that hold a caller's text.
var callersFields = []string{"text", "name", "key", "id", "run", "responses", "model"}

// header returns the JSON of v, which is in a header's field of the given name, or in a list there.
func (x *Redactor) header(field string, v gjson.Result) string {
	switch {
	case !x.Summaries.Holds(v.Raw):
		return v.Raw
	case field == "notes":
		return x.notes("", v)
	case v.Type == gjson.JSON:
		return redact.EditJSON(v, func(name, member gjson.Result) (string, string) {
			if v.IsArray() {
				name.Str = field
			}
			if field == "tools" && v.IsArray() {
				return "", requote(member, string(message.Tool(member.Str).Redacted(x.Texts)))
			}
			return name.Raw, x.header(name.Str, member)
		})
	case v.Type == gjson.String && slices.Contains(callersFields, field):
		return requote(v, x.Texts.Replace(v.Str))
	}
	return v.Raw
}

// notes redacts a summariser's notes, and keeps their shape. Only the names in "uses" are the caller's text.
func (x *Redactor) notes(field string, v gjson.Result) string {
	switch {
	case !x.Summaries.Holds(v.Raw):
		return v.Raw
	case v.Type == gjson.String:
		return requote(v, x.Summaries.Replace(v.Str))
	case v.Type != gjson.JSON:
		return v.Raw
	}
	return redact.EditJSON(v, func(name, member gjson.Result) (string, string) {
		if field == "uses" {
			return x.notes("", name), member.Raw
		}
		return name.Raw, x.notes(name.Str, member)
	})
}

// requote returns the JSON of a string that now holds text.
func requote(old gjson.Result, text string) string {
	if text == old.Str {
		return old.Raw
	}
	return message.Quote(text)
}

// document returns a caller's messages and tools as they would be stored.
func (x *Redactor) document(f message.Format, doc message.Document) message.Document {
	if x == nil {
		return doc
	}
	doc.System = message.Redact(x.Texts, f, doc.System)
	doc.Tools = x.tools(doc.Tools)
	doc.Messages = slices.Clone(doc.Messages)
	for i, raw := range doc.Messages {
		doc.Messages[i] = message.Redact(x.Texts, f, raw)
	}
	return doc
}

func (x *Redactor) tools(tools []message.Tool) []message.Tool {
	if x == nil {
		return tools
	}
	tools = slices.Clone(tools)
	for i, t := range tools {
		tools[i] = t.Redacted(x.Texts)
	}
	return tools
}

// RedactedBy reports whether w is a window that was loaded with x.
func (w *Window) RedactedBy(x *Redactor) bool { return w != nil && w.redactor == x }

// Redact returns text as the window would store it, so that it can be compared with what is there.
func (w *Window) Redact(text string) string {
	if w.redactor == nil {
		return text
	}
	return w.redactor.Texts.Replace(text)
}

// RedactTools is Redact for tools.
func (w *Window) RedactTools(tools []message.Tool) []message.Tool { return w.redactor.tools(tools) }

// RedactBlocks is Redact for blocks, which it changes in place. Of two whose names become the same, the later stays.
func (w *Window) RedactBlocks(blocks []Block) []Block {
	if w.redactor == nil {
		return blocks
	}
	kept, at := blocks[:0], map[string]int{}
	for _, b := range blocks {
		b.Name, b.Text = w.Redact(b.Name), w.Redact(b.Text)
		if i, taken := at[b.Name]; taken {
			kept[i] = b
		} else {
			at[b.Name], kept = len(kept), append(kept, b)
		}
	}
	return kept
}

// NoteStubs is called on a fork before a request is built from it. It reports whether a redaction has changed
// the window since the last request. Thinking that was signed before that is then no longer sent. A model
// that does not bind thinking to what came before it keeps that of a tool round in progress.
func (w *Window) NoteStubs(bindsThinking bool) (changed bool, err error) {
	stubs := w.headStub + w.summaryStub
	if w.Task != nil {
		stubs += w.Task.stubHash
	}
	for _, entries := range [][]*Entry{w.System, w.Live} {
		for _, e := range entries {
			stubs += e.stubHash
		}
	}
	if stubs == 0 || stubs == w.Redacted.Stubs {
		return false, nil
	}
	from := w.Messages + 1
	if !bindsThinking {
		from = w.ThinkingBoundary()
	}
	return true, w.Stage(Record{Redacted: &Redacted{Stubs: stubs, ThinkingFrom: max(from, w.Redacted.ThinkingFrom)}})
}
