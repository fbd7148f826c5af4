package prompt_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

func shape(start, unit, end string) prompttest.Shape {
	return prompttest.Shape{Start: start, Unit: unit, End: end}
}

const nestedResult = `{"type":"tool_result","content":[`

// worstDocuments are the widest, deepest and longest appends, each with its refusal at 2 MiB, or "".
var worstDocuments = []struct {
	format  message.Format
	shape   prompttest.Shape
	refusal string
}{
	{message.Chat, shape(`{"role":"user","content":[`, `0,`, `0]}`), "content[0]: want an object"},
	{message.Chat, shape(`{"role":"user","cache_control":0,"content":[`, `0,`, `0]}`), "content[0]: want an object"},
	{message.Chat, shape(`{"role":"user","content":[`, `{"type":"a"},`, `0]}`), "the limit for one message is 20000"},
	{message.Chat, shape(`{"role":"assistant","tool_calls":[`, `{"function":{"name":"f"}},`, `0]}`), "one message is 20000"},
	{message.Chat, shape(`{"role":"assistant","tool_calls":[{"function":{"name":"f"},"id":"`, `<`, `"}]}`), "the limit is 1048576"},
	{message.Chat, shape(`{"role":"user",`, `"#":0,`, `"content":"x"}`), "more than 100000 members"},
	{message.Chat, shape(`{"role":"user","content":"x","extra":[`, `[],`, `0]}`), ""},
	{message.Chat, shape(`{"role":"user", "content":"\ud800`, `\n`, `"}`), ""},
	{message.Chat, shape(`[`, `0,`, `0]`), "more than 50000 messages"},
	{message.Chat, shape(``, `[]`, ``), "more than 50000 JSON values"},
	{message.Chat, shape(``, `[`, ``), "nested more than 128 deep"},
	{message.Chat, shape(`{"messages":[],"tools":[`, `0,`, `0]}`), "tools[0]: want an object"},
	{message.Responses, shape(`{"type":"reasoning","summary":[`, `0,`, `0]}`), ""},
	{message.Responses, shape(strings.Repeat(`{"type":"response.completed","response":`, 100)+`[`, `0,`, `0]`+strings.Repeat(`}`, 100)), "piece of a stream"},
	{message.Anthropic, shape(`{"role":"user","content":[`+strings.Repeat(nestedResult, 60), `0,`, `0`+strings.Repeat(`]}`, 61)), "nested more than 8 deep"},
	{message.Anthropic, shape(`{"role":"user","content":[`+strings.Repeat(nestedResult, 60), `0,`, `"cache_control"`+strings.Repeat(`]}`, 61)), "nested more than 8 deep"},
}

// parseDocument is an append without the counting of tokens.
func parseDocument(f message.Format, text string) error {
	doc, err := message.Split(f, text)
	for i := 0; i < len(doc.Messages) && err == nil; i++ {
		_, err = message.ParseNew(f, doc.Messages[i])
	}
	return err
}

func TestTheWorstDocumentsCostAFewTimesTheirSizeOrAreRefusedByALimit(t *testing.T) {
	for _, c := range worstDocuments {
		text := c.shape.Text(2 << 20)
		var err error
		n := prompttest.Allocated(func() { err = parseDocument(c.format, text) })
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%.80s: got %.200v, want %q", text, err, c.refusal)
		}
		const withinTheLimits = 24 << 20 // what the parts, members or messages that are allowed can take
		if n > 12*len(text)+withinTheLimits {
			t.Errorf("%.80s: allocated %d times its size", text, n/len(text))
		}
	}
}

func TestAnAppendHasLimitsOnItsToolsAndOnAllItsParts(t *testing.T) {
	tools := `{"messages":[],"tools":[{"name":"` + strings.Repeat("f", message.MaxToolBytes) + `"}]}`
	if _, err := message.Split(message.Chat, tools); err == nil || !strings.Contains(err.Error(), "the limit is 4194304") {
		t.Errorf("got %v", err)
	}
	blocks := strings.Repeat(`{"type":"a"},`, message.MaxParts-1) + `{"type":"a"}`
	_, err := transcript.Prepare(t.Context(), message.Chat, strings.Repeat(`{"role":"user","content":[`+blocks+`]}`, 11), "")
	if err == nil || !strings.Contains(err.Error(), "more than 200000 content blocks") {
		t.Errorf("got %v", err)
	}
}

func TestStoredMessagesThatAreOverTheLimitsStillParseInLittleMemory(t *testing.T) {
	for _, raw := range []string{
		shape(`{`, `"#":0,`, `"role":"user","content":[{"type":"text","text":"last"}]}`).Text(2 << 20),
		shape(`{"role":"user","content":[`, `{"type":"a"},`, `{"type":"text","text":"last"}]}`).Text(300_000),
		shape(`{"role":"user","content":[`+strings.Repeat(nestedResult, 60)+`{"cache_control":0,"type":"a","b":"`, `x`,
			`"}`+strings.Repeat(`]}`, 60)+`,{"type":"text","text":"last"}]}`).Text(1 << 20),
	} {
		var m *message.Message
		var err error
		n := prompttest.Allocated(func() { m, err = message.Parse(message.Anthropic, raw) })
		if err != nil || m.Parts[len(m.Parts)-1].Text() != "last" || n > 2*len(raw)+1200*m.CountParts()+1<<20 {
			t.Errorf("%.80s: %v, with %d bytes allocated", raw, err, n)
		}
	}
}

func TestContextBlocksHaveALimitAcrossCalls(t *testing.T) {
	s, r := newSession(t, say("user", task)), request(message.Chat, 1<<30)
	text := strings.Repeat("A", prompt.MaxBlockBytes*2/3)
	s.must(s.change(func(w *transcript.Window) error {
		block := transcript.Block{Source: transcript.Context, Name: "a", Text: text}
		return w.Stage(transcript.Record{Head: &transcript.Head{Blocks: []transcript.Block{block}}})
	}))
	r.Context = []prompt.Block{{Name: "b", Text: text}}
	if _, err := s.tryBuild(r); err == nil || !strings.Contains(err.Error(), "the limit is 1048576") {
		t.Errorf("got %v", err)
	}
}

func TestCountingStopsWhenTheCallerHasGone(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	text := strings.Repeat("word ", 100_000)
	if n := tokens.NewCounter(ctx).Count(text); n != 0 {
		t.Errorf("it counted %d tokens", n)
	}
	if _, err := transcript.Prepare(ctx, message.Chat, say("user", text), ""); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

// The fuzz targets' factors are for everything that is allocated, garbage included. A part of 13
// bytes takes 224, and a list that grows to hold it allocates five times that. The limits on parts
// keep that from growing with the input.

func FuzzDocument(f *testing.F) {
	var seeds []prompttest.Shape
	for _, c := range worstDocuments {
		seeds = append(seeds, c.shape)
	}
	var parsers []func(*testing.T, string)
	for _, format := range message.Formats {
		seeds = append(seeds, shape("", strings.Join(prompttest.NativeMessages(format), "\n"), ""))
		parsers = append(parsers, func(t *testing.T, text string) {
			doc, _ := message.Split(format, text)
			for _, raw := range doc.Messages {
				m, err := message.ParseNew(format, raw)
				if err != nil {
					break
				}
				if !gjson.Valid(m.JSON) || gjson.Get(m.JSON, "cache_control").Exists() && strings.Contains(raw, "cache_control") {
					t.Fatalf("%s became %s", raw, m.JSON)
				}
			}
		})
	}
	prompttest.FuzzShapes(f, seeds, 120, parsers...)
}

func FuzzValues(f *testing.F) {
	seeds := []prompttest.Shape{
		shape(" { ", `"#" : [ 1 ,"a \" \\" ] ,`, `"":{}} `), shape(`[`, `{"a": 1},`, `2]`), shape(`[`, `1,`, "\n2]"), shape(`{"a"`, ` `, `:1}`),
	}
	prompttest.FuzzShapes(f, seeds, 100, func(t *testing.T, text string) {
		values, _, err := message.Values(text)
		var want bytes.Buffer
		if err == nil && len(values) == 1 && json.Compact(&want, []byte(text)) == nil && values[0] != want.String() {
			t.Errorf("got %.200s, want %.200s", values[0], want.String())
		}
	})
}

func FuzzTools(f *testing.F) {
	seeds := []prompttest.Shape{
		shape(`[`, `0,`, `0]`), shape(`[`, `{"name":"#"},`, `{"type":"mcp"}]`), shape(`[{`, `"#":0,`, `"name":"f"}]`),
		shape(`[{"name":"f","cache_control":0,"content":[`, `0,`, `0]}]`),
	}
	prompttest.FuzzShapes(f, seeds, 100, func(t *testing.T, text string) {
		values, _, _ := message.Values(text)
		for _, value := range values {
			tools, _ := message.ParseTools(value)
			for _, tool := range tools {
				if definition, ok := tool.In(message.Chat); ok && !gjson.Valid(definition) {
					t.Fatalf("%s became %s", tool, definition)
				}
			}
		}
	})
}

func FuzzUsage(f *testing.F) {
	seeds := []prompttest.Shape{shape(`{"usage":{`, `"#":0,`, `"prompt_tokens":7}}`), shape(`{"choices":[`, `0,`, `0]}`)}
	prompttest.FuzzShapes(f, seeds, 30, func(t *testing.T, text string) {
		if u, _, _ := cachewatch.ParseUsage(message.Chat, text); min(u.Input, u.Read, u.Write) < 0 {
			t.Errorf("got %+v", u)
		}
	})
}

func FuzzParams(f *testing.F) {
	s := newSession(f, say("user", task))
	seeds := []prompttest.Shape{shape(`{`, `"#":0,`, `"max_tokens":7}`), shape(`{"tool_choice":[`, `0,`, `0]}`)}
	prompttest.FuzzShapes(f, seeds, 40, func(t *testing.T, text string) {
		r := request(message.Anthropic, 0)
		r.Params = text
		if built, err := prompt.Build(t.Context(), s.window.Fork(), r); err == nil && !gjson.Valid(built.Body) {
			t.Errorf("the body is not JSON: %.200s", built.Body)
		}
	})
}

// FuzzConversation covers what reads messages once they are stored: the layout of each format, which
// converts their parts and their calls' arguments, and the built-in summary. Its factor is that of FuzzCount.
func FuzzConversation(f *testing.F) {
	tokens.Count("load the vocabulary")
	const arguments = `{"role":"assistant","tool_calls":[{"id":"c","function":{"name":"f","arguments":"`
	seeds := []prompttest.Shape{
		shape(arguments+`{\"a\":[`, `0,`, `0]}"}}]}`), shape(arguments+`{`, `\"#\":0,`, `\"path\":1}"}}]}`),
		shape(arguments, `[`, `"}}]}`), shape(`{"role":"user","content":[`, `{"type":"a"},`, `{"type":"b"}]}`),
	}
	var parsers []func(*testing.T, string)
	for _, from := range message.Formats {
		seeds = append(seeds, shape("", "", strings.Join(prompttest.NativeMessages(from), "\n")))
		for _, to := range message.Formats {
			parsers = append(parsers, func(t *testing.T, text string) { buildAndSummarise(t, from, to, text) })
		}
	}
	prompttest.FuzzShapes(f, seeds, 600, parsers...)
}

func buildAndSummarise(t *testing.T, from, to message.Format, text string) {
	w := &transcript.Window{}
	batch, err := transcript.Prepare(t.Context(), from, text, "")
	if err == nil {
		_, _, err = w.Append(batch, transcript.AppendOptions{At: epoch})
	}
	if err != nil {
		return
	}
	if notes := compact.TakeNotes(w, w.Live); !json.Valid(notes) {
		t.Errorf("the notes are not JSON: %.200s", notes)
	}
	if built, err := prompt.Build(t.Context(), w, request(to, 1<<20)); err == nil && !gjson.Valid(built.Body) {
		t.Errorf("the body is not JSON: %.200s", built.Body)
	}
}

// FuzzCount allows for the tokenizer's garbage. It holds only 8 KiB of the text at a time.
func FuzzCount(f *testing.F) {
	tokens.Count("load the vocabulary")
	seeds := []prompttest.Shape{shape("", " ", "x"), shape("", "A", ""), shape("", "1.", ""), shape("\xff", "世", "")}
	prompttest.FuzzShapes(f, seeds, 600, func(t *testing.T, text string) {
		if n := tokens.Count(text); n > 3*len(text) || (n == 0) != (text == "") {
			t.Errorf("%d bytes count as %d tokens", len(text), n)
		}
	})
}

// BenchmarkWorstAppend reads the largest append of each shape, and text that is hard to count.
func BenchmarkWorstAppend(b *testing.B) {
	run := func(name string, f message.Format, s prompttest.Shape) {
		b.Run(name, func(b *testing.B) {
			text := s.Text(message.MaxBytes - 1<<20)
			b.ReportAllocs()
			for b.Loop() {
				_, _ = transcript.Prepare(b.Context(), f, text, "")
			}
		})
	}
	for i, c := range worstDocuments {
		run(fmt.Sprint("json-", i), c.format, c.shape)
	}
	for name, unit := range map[string]string{"spaces": " ", "capitals": "A", "pieces": "1.", "words": "word "} {
		run(name, message.Chat, shape("", say("user", strings.Repeat(unit, 100_000)+"x"), ""))
	}
}
