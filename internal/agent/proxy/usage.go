package proxy

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// tap is a reply's body. It passes every read on at once, and notes the usage on the way.
//
// It queues the report before the client gets the reply's last bytes. So a client's next request
// finds the report in the queue, and the node sees the two in order.
type tap struct {
	io.ReadCloser
	reports *reporter
	report  *report // nil once it is queued
	// A plain stream is read as it passes. Any other reply goes to report.reply, to be read later.
	stream eventStream
	// left is how many bytes are still to come. It is negative if that is unknown.
	left int64
}

func (p *proxy) newTap(resp *http.Response, rep *report) *tap {
	rep.at = time.Now()
	if !strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream") ||
		resp.Header.Get("Content-Encoding") != "" {
		rep.reply = p.spooler.open(resp.ContentLength, resp.Header)
	}
	return &tap{ReadCloser: resp.Body, reports: p.reports, report: rep, left: resp.ContentLength}
}

func (t *tap) Read(b []byte) (int, error) {
	n, err := t.ReadCloser.Read(b)
	switch {
	case t.report == nil:
	case t.report.reply != nil:
		_, _ = t.report.reply.Write(b[:n]) // the spool keeps its error for the report
	default:
		t.stream.write(b[:n])
	}
	t.left -= int64(n)
	if err != nil || t.left == 0 || t.stream.ended {
		t.finish()
	}
	return n, err
}

// finish queues the report, with as much usage as has come. Later calls do nothing.
func (t *tap) finish() {
	if t.report != nil {
		t.report.usage = t.stream.finish()
		t.report.complete = t.stream.ended
		t.reports.add(t.report)
		t.report = nil
	}
}

// readReply returns the outline of a whole reply, streamed or not. complete is false if it was cut short.
func readReply(reply string) (usage string, complete bool) {
	var s eventStream
	if strings.HasPrefix(strings.TrimSpace(reply), "{") {
		s.readEvent([]byte(reply))
		return s.outline(), strings.HasSuffix(strings.TrimSpace(reply), "}")
	}
	s.write([]byte(reply))
	return s.finish(), s.ended
}

// eventStream finds the usage in server-sent events of any of the formats, in pieces of any size.
// It holds one event at a time.
type eventStream struct {
	// line is the line so far, and data is the event's data so far.
	line, data []byte
	// oversized says that the event has passed maxBody, and is being skipped.
	oversized bool
	// These are JSON objects: the token counts, llama-server's own, and Anthropic's edits of the context.
	usage, timings, edits string
	// types are those of the reply's blocks or items, as JSON strings. They show whether the provider ran a tool.
	types []string
	// ended says that the stream's last event has come.
	ended bool
}

func (s *eventStream) write(b []byte) {
	for piece := range bytes.Lines(b) {
		s.line = append(s.line, piece...)
		if piece[len(piece)-1] == '\n' {
			s.endLine()
		} else if len(s.line)+len(s.data) > maxBody {
			s.line, s.data, s.oversized = []byte(":"), nil, true // the rest of the line reads as a comment
		}
	}
}

func (s *eventStream) endLine() {
	line := bytes.TrimRight(s.line, "\r\n")
	if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
		s.oversized = s.oversized || len(s.data)+len(data) > maxBody
		if !s.oversized {
			s.data = append(s.data, data...)
		}
	} else if len(line) == 0 {
		if !s.oversized {
			s.readEvent(s.data)
		}
		s.data, s.oversized = emptied(s.data), false
	}
	s.line = emptied(s.line)
}

// emptied returns b for reuse, unless it is large. A Responses stream opens with a copy of the
// instructions and tools, and then stays open.
func emptied(b []byte) []byte {
	if cap(b) > 2<<10 {
		return nil
	}
	return b[:0]
}

// finish reads an event that the stream broke off, and returns the reply's outline.
func (s *eventStream) finish() string {
	s.write([]byte("\n\n"))
	return s.outline()
}

// outline returns a response that has what the cache monitor reads, and none of the reply's text.
// It is "" if the reply has no counts.
func (s *eventStream) outline() string {
	if s.usage == "" && s.timings == "" {
		return ""
	}
	items := make([]string, len(s.types))
	for i, kind := range s.types {
		items[i] = `{"type":` + kind + "}"
	}
	return fmt.Sprintf(`{"usage":%s,"timings":%s,"context_management":%s,"output":[%s]}`,
		cmp.Or(s.usage, "null"), cmp.Or(s.timings, "null"), cmp.Or(s.edits, "null"), strings.Join(items, ","))
}

// maxTypes bounds the types of one reply. Providers know a few dozen.
const maxTypes = 32

func (s *eventStream) noteType(item gjson.Result) {
	kind := item.Get("type")
	if len(s.types) < maxTypes && len(kind.Raw) <= 64 && gjson.Valid(kind.Raw) && !slices.Contains(s.types, kind.Raw) {
		s.types = append(s.types, strings.Clone(kind.Raw))
	}
}

// object returns the object at a path, or "" if there is no whole one.
func object(data []byte, path string) string {
	if value := gjson.GetBytes(data, path); value.IsObject() && gjson.Valid(value.Raw) {
		return value.Raw
	}
	return ""
}

// usagePaths are the places of a usage object: in a reply or most events, in Responses events, in
// Anthropic's first event, and in the last chunks of Kimi and Groq.
var usagePaths = []string{"usage", "response.usage", "message.usage", "choices.0.usage", "x_groq.usage"}

func (s *eventStream) readEvent(data []byte) {
	kind := gjson.GetBytes(data, "type").Str
	switch kind {
	case "message_stop", "response.completed", "response.incomplete", "response.failed":
		s.ended = true
	case "content_block_start":
		s.noteType(gjson.GetBytes(data, "content_block"))
	case "":
		s.ended = s.ended || string(bytes.TrimSpace(data)) == "[DONE]"
	}
	if !bytes.Contains(data, []byte(`"usage"`)) && !bytes.Contains(data, []byte(`"timings"`)) {
		return
	}
	s.timings = cmp.Or(object(data, "timings"), s.timings)
	s.edits = cmp.Or(object(data, "context_management"), s.edits)
	for _, list := range []string{"content", "output", "response.output"} {
		for _, item := range gjson.GetBytes(data, list).ForEach {
			s.noteType(item)
		}
	}
	for _, path := range usagePaths {
		usage := object(data, path)
		switch {
		case usage == "":
			continue
		case kind == "message_delta" && s.usage != "":
			s.update(gjson.Parse(usage))
		default:
			s.usage = usage
		}
		return
	}
}

// update takes Anthropic's later counts. They are totals, but some servers give only those that grew.
func (s *eventStream) update(later gjson.Result) {
	for name, value := range later.ForEach {
		if value.Type != gjson.Null && (value.Raw != "0" || !gjson.Get(s.usage, gjson.Escape(name.Str)).Exists()) {
			s.usage, _ = sjson.SetRaw(s.usage, gjson.Escape(name.Str), value.Raw) // the path is escaped
		}
	}
}
