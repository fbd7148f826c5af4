package cachewatch

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

type object = map[string]any

// body is a request as a client holds it. Messages alternate between the user and the assistant.
type body struct {
	tools, messages []string
	system          string
	params          object
}

func prose(topic string, lines int) string {
	var text strings.Builder
	for i := range lines {
		fmt.Fprintf(&text, "%s, remark %c%c: some words that fill the line to about a hundred bytes, as prose does\n",
			topic, 'g'+i%20, 'g'+i/20)
	}
	return text.String()
}

func agent() body {
	return body{tools: []string{"read", "write"}, system: prose("rules", 100), messages: []string{prose("task", 60)},
		params: object{"max_tokens": 8000}}
}

func (b body) then(messages ...string) body {
	b.messages = slices.Concat(b.messages, messages)
	return b
}

func (b body) nextTurn() body {
	return b.then(prose(fmt.Sprint("answer ", len(b.messages)), 5), prose(fmt.Sprint("result ", len(b.messages)), 20))
}

// json puts a cache mark on the last message, which makes its text a block, as real clients do.
func (b body) json(f message.Format) string {
	out := object{"model": "m"}
	maps.Copy(out, b.params)
	var tools, messages []object
	for _, name := range b.tools {
		tools = append(tools, object{"name": name, "description": prose(name, 3)})
	}
	out["tools"] = tools
	block, mark, list := "text", "cache_control", "messages"
	switch f {
	case message.Chat:
		messages = append(messages, object{"role": "system", "content": b.system})
	case message.Responses:
		out["instructions"] = b.system
		block, mark, list = "input_text", "prompt_cache_breakpoint", "input"
	case message.Anthropic:
		out["system"] = []object{{"type": "text", "text": b.system, "cache_control": object{"type": "ephemeral"}}}
	}
	for i, text := range b.messages {
		m := object{"role": []string{"user", "assistant"}[i%2], "content": text}
		if i == len(b.messages)-1 {
			m["content"] = []object{{"type": block, "text": text, mark: object{"type": "ephemeral"}}}
		}
		messages = append(messages, m)
	}
	out[list] = messages
	text, _ := json.Marshal(out)
	return string(text)
}

// provider is a cache that works on the prompt's text, at four bytes to a token, with the monitor watching.
type provider struct {
	t       *testing.T
	format  message.Format
	cached  []string
	state   State
	threads Threads
	now     time.Time
	stored  string
}

func eachFormat(t *testing.T, test func(*testing.T, *provider)) {
	for _, f := range message.Formats {
		t.Run(string(f), func(t *testing.T) { test(t, &provider{t: t, format: f}) })
	}
}

func (p *provider) send(b body) *Warning {
	p.t.Helper()
	var text string
	for _, name := range b.tools {
		text += prose(name, 3)
	}
	text += b.system
	marks := []string{text, text + strings.Join(b.messages, "\x00")}
	text = marks[1]
	read := 0
	for _, old := range p.cached {
		n := 0
		for n < min(len(old), len(text)) && old[n] == text[n] {
			n++
		}
		if n == len(old) || p.format != message.Anthropic { // Anthropic reads only up to a mark
			read = max(read, n/4)
		}
	}
	p.cached = append(p.cached, marks...)
	u := Usage{Input: len(text)/4 - read, Read: read}
	if p.format == message.Anthropic {
		u.Input, u.Write = 0, u.Input
	}
	req, err := ParseRequest(p.format, b.json(p.format))
	if err != nil {
		p.t.Fatal(err)
	}
	state, v, step := p.state.ObserveRequest(Defaults(), Report{Usage: u, At: p.now}, req, p.threads)
	record, _ := json.Marshal(step)
	p.stored = string(record)
	step = nil
	if err := json.Unmarshal(record, &step); err != nil {
		p.t.Fatal(err)
	}
	p.state, p.threads = state, p.threads.Apply(step)
	return v.Warning
}

func (p *provider) quiet(bodies ...body) {
	p.t.Helper()
	for _, b := range bodies {
		if w := p.send(b); w != nil {
			p.t.Fatalf("a false warning: %s", w.Text)
		}
	}
}

func (p *provider) warns(b body, cause Cause, difference, text string) {
	p.t.Helper()
	if w := p.send(b); w == nil || w.Cause != cause || w.Difference != difference || !strings.Contains(w.Text, text) {
		p.t.Fatalf("got %+v, want %s at %q with %q", w, cause, difference, text)
	}
}

func (p *provider) turns(b body, n int) body {
	p.t.Helper()
	for range n {
		p.quiet(b)
		b = b.nextTurn()
	}
	return b
}

// message names the conversation's nth message as the body numbers it.
func (p *provider) message(n int) string {
	if p.format == message.Chat {
		n++
	}
	return fmt.Sprint("message ", n)
}

func TestWarningNamesWhereAReportedRequestChanged(t *testing.T) {
	for name, c := range map[string]struct {
		change      func(*body)
		at, because string
		message     int
	}{
		"new tool":     {func(b *body) { b.tools = []string{"ask", "read", "write"} }, AtTools, "from 2 to 3", 0},
		"no tools":     {func(b *body) { b.tools = nil }, AtTools, "from 2 to 0", 0},
		"other tool":   {func(b *body) { b.tools[1] = "edit" }, AtTools, "number 2 changed", 0},
		"tool order":   {func(b *body) { slices.Reverse(b.tools) }, AtTools, "their order", 0},
		"system line":  {func(b *body) { b.system = strings.Replace(b.system, "remark ig", "hint", 1) }, AtSystem, "line 3", 0},
		"whole system": {func(b *body) { b.system = prose("laws", 90) }, AtSystem, "line 1", 0},
		"edit":         {func(b *body) { b.messages[2] = "[cleared]" }, "", "", 3},
		"sliding":      {func(b *body) { b.messages = b.messages[2:] }, "", "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			eachFormat(t, func(_ *testing.T, p *provider) {
				b := p.turns(agent(), 12)
				c.change(&b)
				at := c.at
				if c.message > 0 {
					at = p.message(c.message)
				}
				p.warns(b, PrefixChanged, at, c.because)
				b = p.turns(b.nextTurn(), 2)
				p.cached = nil
				p.warns(b, Provider, "", "only extends")
			})
		})
	}
}

func TestTimeInThePromptIsNamedOnce(t *testing.T) {
	stamp := func(i int) string {
		return time.Date(2026, 1, 31, 23, 59, 58+i, 0, time.UTC).Add(2*time.Second).AddDate(0, i, 0).Format(time.RFC850)
	}
	eachFormat(t, func(t *testing.T, p *provider) {
		for name, system := range map[string]string{
			"first": "Now: %s\n" + prose("rules", 100), "last": prose("rules", 100) + "Now: %s", "alone": "It is %s.",
		} {
			p, b := &provider{t: t, format: p.format}, agent()
			var got []*Warning
			for i := range 30 {
				b.system = fmt.Sprintf(system, stamp(i))
				if w := p.send(b); w != nil {
					got = append(got, w)
				}
				b = b.nextTurn()
			}
			if len(got) != 1 || got[0].Difference != AtSystem || !strings.Contains(got[0].Text, "move the time") || len(p.threads) > 2 {
				t.Errorf("%s: got %+v, and %d threads", name, got, len(p.threads))
			}
		}
		b := agent()
		b.system = ""
		b.messages = []string{stamp(0) + prose("task", 60)}
		p.quiet(b)
		b = b.nextTurn()
		b.messages[0] = stamp(1) + prose("task", 60)
		p.warns(b, PrefixChanged, p.message(1), "")
	})
}

func TestTimeIsNamedInRequestsThatHaveNoHistory(t *testing.T) {
	eachFormat(t, func(_ *testing.T, p *provider) {
		p.quiet(body{system: "At 9:00\n" + prose("rules", 100), messages: []string{"one question"}})
		p.warns(body{system: "At 9:01\n" + prose("rules", 100), messages: []string{"another"}}, PrefixChanged, AtSystem, "move the time")
	})
}

func TestChangeThatFollowsAnExpiryIsStillNamed(t *testing.T) {
	eachFormat(t, func(_ *testing.T, p *provider) {
		b := p.turns(agent(), 3)
		p.cached, p.now = nil, p.now.Add(time.Hour)
		p.warns(b, Expired, "", "3600 s")
		b.tools = []string{"other"}
		p.warns(b.nextTurn(), PrefixChanged, AtTools, "")
	})
}

func TestSideRequestsGiveNoWarningAndHideNone(t *testing.T) {
	short := object{"max_tokens": 64}
	sides := []func(b body, n int) body{
		func(b body, _ int) body {
			return body{system: "Write a title.", messages: b.messages[:1], params: b.params}
		},
		func(b body, _ int) body {
			return body{system: "Sum up.", messages: b.then("", "Go.").messages, params: short}
		},
		func(body, int) body { return body{messages: []string{"quota"}, params: object{"max_tokens": 1}} },
		func(_ body, n int) body {
			return body{system: prose("classify", 70), messages: []string{prose(fmt.Sprint("command ", n), 300)}, params: short}
		},
		func(b body, _ int) body {
			return b.then(b.nextTurn().messages[len(b.messages)], "Suggest what to type.")
		},
		func(b body, _ int) body { return b }, // a retry
		func(b body, n int) body { // a subagent
			return body{tools: b.tools, system: prose("explore", 80), messages: []string{fmt.Sprint("find ", n)}, params: b.params}
		},
	}
	eachFormat(t, func(t *testing.T, p *provider) {
		for seed := range uint64(6) {
			p, random := &provider{t: t, format: p.format}, rand.New(rand.NewPCG(seed, 0))
			b := agent()
			for turn := range 8 {
				switch turn {
				case 3:
					p.cached = nil
					p.warns(b, Provider, "", "")
				case 6:
					b.system = "New rule.\n" + b.system
					p.warns(b, PrefixChanged, AtSystem, "line 1")
				default:
					p.quiet(b)
				}
				for range []int{0, 1, 3, 20}[random.IntN(4)] {
					p.quiet(sides[random.IntN(len(sides))](b, random.Int()))
				}
				b = b.nextTurn()
			}
			if len(p.threads) > 2*maxThreads {
				t.Errorf("%d threads are kept", len(p.threads))
			}
		}
	})
}

func TestNewStartOfAConversationIsNoMiss(t *testing.T) {
	eachFormat(t, func(_ *testing.T, p *provider) {
		b := p.turns(agent(), 12)
		b.messages = slices.Concat([]string{"a summary"}, b.messages[21:])
		b = p.turns(b, 3)
		b.messages = []string{"another task"}
		b = p.turns(b, 3)
		p.cached = nil
		p.warns(b, Provider, "", "")
	})
}

func TestStepHoldsNoTextAndDoesNotGrowWithTheConversation(t *testing.T) {
	p := &provider{t: t, format: message.Anthropic}
	p.quiet(agent())
	if strings.Contains(p.stored, "remark") {
		t.Errorf("stored %s", p.stored)
	}
	p.turns(agent(), 60)
	if len(p.stored) > 400 {
		t.Errorf("stored %d bytes: %s", len(p.stored), p.stored)
	}
}

func TestParseRequest(t *testing.T) {
	parse := func(f message.Format, text string) *Request {
		t.Helper()
		r, err := ParseRequest(f, text)
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	for _, same := range [][2]string{
		{`{"model":"claude-x","system":"x-anthropic-billing-header: cch=1\nS","messages":[{"role":"user","content":[{"type":"tool_result","content":"ok"}]}]}`,
			"\ufeff" + `{"model":"claude-x", "system":[{"type":"text","text":"x-anthropic-billing-header: cch=2"},{"text":"S"}],
			"messages":[{"name":null,"content":[{"type":"tool_result","content":[{"text":"ok","type":"text","cache_control":{}}]}],"role":"user"}]}`},
		{`{"tools":[{"name":"f","cache_control":{}}],"messages":[]}`, `{"tools":[{"name":"f"}],"messages":[],"metadata":{"user_id":"7"}}`},
	} {
		if a, b := parse(message.Anthropic, same[0]), parse(message.Anthropic, same[1]); fmt.Sprint(a) != fmt.Sprint(b) {
			t.Errorf("%s: got %v and %v", same[0], a, b)
		}
	}
	if a, b := parse(message.Responses, `{"input":"hi"}`), parse(message.Responses, `{"input":[{"type":"message","role":"user","content":"hi"}]}`); fmt.Sprint(a) != fmt.Sprint(b) {
		t.Errorf("got %v and %v", a, b)
	}
	if r := parse(message.Responses, `{"previous_response_id":"r","input":"more"}`); r != nil {
		t.Errorf("a part of a prompt was read as %v", r)
	}
	if r := parse(message.Anthropic, `{"messages":[{"content":[{"cache_control":{"ttl":"1h"}}]}]}`); r.TTL != time.Hour {
		t.Errorf("the TTL is %v", r.TTL)
	}
	for text, want := range map[string]string{
		`{"input":[]}`: `no list of "messages"`, `{"messages":[{},7]}`: "message 2", `[]`: "one JSON object", `{"messages":`: "malformed",
		`{"messages":[` + strings.Repeat("{},", message.MaxMessages) + `{}]}`: "more than 50000",
	} {
		if _, err := ParseRequest(message.Chat, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

func BenchmarkReportOf50000Tokens(b *testing.B) {
	request := agent()
	for range 80 {
		request = request.nextTurn()
	}
	text := request.json(message.Anthropic)
	var state State
	var threads Threads
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		r, err := ParseRequest(message.Anthropic, text)
		if err != nil {
			b.Fatal(err)
		}
		var step *Step
		state, _, step = state.ObserveRequest(Defaults(), Report{Usage: Usage{Read: 50_000}}, r, threads)
		threads = threads.Apply(step)
	}
}
