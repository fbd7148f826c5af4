package prompt_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/model/redact"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

const secret = "31415926535897"

// redact does what a node does with a new rule: it rewrites the log, and loads it again.
func (s *session) redact(texts ...string) (stubs int) {
	s.t.Helper()
	var fingerprints [][]byte
	for _, text := range texts {
		fingerprint, err := redact.Fingerprint(text)
		s.must(err)
		fingerprints = append(fingerprints, fingerprint)
	}
	set := redact.NewSet(fingerprints)
	x := &transcript.Redactor{Texts: set, Summaries: set}
	for i, record := range s.log {
		stub, changed := x.Record(record)
		if _, again := x.Record(stub); again {
			s.t.Fatalf("redacting twice changes %s", stub)
		}
		if changed {
			s.log[i] = stub
			stubs++
		}
	}
	var err error
	s.window, err = transcript.Load(context.Background(), s.log, s.window, transcript.LoadOptions{Redactor: x})
	s.must(err)
	return stubs
}

func (s *session) wantGone(text string) {
	s.t.Helper()
	for _, record := range s.log {
		if bytes.Contains(record, []byte(text)) {
			s.t.Fatalf("the text is left in %q", record)
		}
	}
}

func withSecret(texts ...string) []string {
	file := base64.StdEncoding.EncodeToString([]byte("the key is " + secret))
	for i := range texts {
		texts[i] = strings.NewReplacer("KEY", secret, "FILE", file).Replace(texts[i])
	}
	return texts
}

var leaks = map[message.Format][]string{
	message.Chat: withSecret(`{"tools":[{"type":"function","function":{"name":"pay","description":"KEY","parameters":`+
		`{"type":"object","properties":{"pin":{"type":"string","default":"KEY"}}}}}],"messages":[`+
		`{"role":"system","content":"use KEY"},{"role":"user","name":"uKEY","content":[{"type":"text","text":"is KEY?"},`+
		`{"type":"image_url","image_url":{"url":"https://x.test/a.png?k=KEY"}},`+
		`{"type":"file","file":{"filename":"a.txt","file_data":"data:text/plain;base64,FILE"}}]}]}`,
		`{"role":"assistant","reasoning_content":"KEY","reasoning_details":[{"text":"KEY","signature":"SIGNED"}],`+
			`"tool_calls":[{"id":"c1","type":"function","function":{"name":"pay","arguments":"{\"pin\":KEY}"}}]}`,
		result("c1", "paid with "+secret), say("assistant", "done")),
	message.Responses: withSecret(`{"role":"user","content":[{"type":"input_image","image_url":"https://x.test/KEY"}]}`,
		`{"type":"reasoning","id":"rs_1","summary":[{"type":"summary_text","text":"KEY"}]}`,
		`{"type":"function_call","call_id":"c1","name":"pay","arguments":"{\"pin\":KEY,\"id\":\"KEY\"}"}`,
		`{"type":"function_call_output","call_id":"c1","output":"KEY"}`, say("assistant", "done")),
	message.Anthropic: withSecret(`{"role":"user","content":[{"type":"document","source":`+
		`{"type":"base64","media_type":"text/plain","data":"FILE"}}]}`,
		`{"role":"assistant","content":[{"type":"thinking","thinking":"KEY","signature":"SIGNED"},`+
			`{"type":"tool_use","id":"c1","name":"pay","input":{"pin":KEY,"name":"KEY"}}]}`,
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":"KEY"}]}`, say("assistant", "done")),
}

func TestARedactedConversationBuildsValidRequestsInEveryFormat(t *testing.T) {
	for from, messages := range leaks {
		s := newSession(t)
		s.add(from, messages...)
		s.add(message.Chat, say("user", "go on"))
		first := request(from, 0)
		first.Context = []prompt.Block{{Name: "of " + secret, Text: secret}}
		s.build(first)
		s.redact(secret)
		s.wantGone(secret)
		for _, to := range message.Formats {
			r := request(to, 0)
			r.Context = first.Context // a caller that has not heard of the redaction
			built := s.tryBuildValid(r)
			if strings.Contains(built.Body, secret) || strings.Contains(built.Body, "SIGNED") ||
				strings.Contains(built.Body, "base64") || strings.Contains(built.Body, "context-update") ||
				strings.Contains(built.Body, "Interrupted") || !strings.Contains(built.Body, `"pay"`) ||
				!slices.ContainsFunc(prompttest.Strings(built.Body), func(text string) bool {
					return text == redact.Mark && to == message.Anthropic || gjson.Valid(text) && gjson.Get(text, "pin").Str == redact.Mark
				}) {
				t.Errorf("%s to %s: %s", from, to, built.Body)
			}
			if to == from && !strings.HasSuffix(built.Difference, "because text was redacted") && to == message.Chat {
				t.Errorf("the difference is %q", built.Difference)
			}
		}
		s.wantGone(secret)
	}
}

// tryBuildValid is build without the replica, which would have no Redactor.
func (s *session) tryBuildValid(r prompt.Request) *prompt.Built {
	s.t.Helper()
	built, err := s.tryBuild(r)
	s.must(err)
	s.must(prompttest.Validate(string(r.Format), []byte(built.Body)))
	return built
}

func TestRedactingTheFormatsOwnWordsBreaksNothing(t *testing.T) {
	for from, messages := range leaks {
		s := newSession(t)
		s.add(from, messages...)
		s.add(message.Chat, say("user", "go on"))
		before := s.build(request(from, 0))
		s.redact("assistant", "function", "arguments", "tool_result", "tool_use_id", "provenance", "properties", "openai-chat")
		if after := s.build(request(from, 0)); strings.Count(after.Body, "c1") != strings.Count(before.Body, "c1") {
			t.Errorf("%s: %s", from, after.Body)
		}
	}
}

func TestARedactionReachesSummariesNotesCutsAndUsage(t *testing.T) {
	const key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\n-----END KEY-----"
	s := newSession(t, say("user", "never print "+secret+" or\n"+key), call("big"),
		result("big", secret+strings.Repeat(" word", 9000)))
	r := request(message.Chat, 4000)
	s.build(r)
	s.must(s.change(func(w *transcript.Window) error {
		_, _, err := prompt.Report(w, cachewatch.Defaults(), prompt.Response{Key: r.Key(), ID: secret, Run: secret})
		return err
	}))
	s.add(message.Chat, append(rounds("a", 40), say("assistant", "done"), say("user", "next"))...)
	if built := s.build(r); !built.Compacted || !strings.Contains(s.window.Summary, "MIIEvQ") {
		t.Fatalf("the summary does not hold the text: %s", s.window.Summary)
	}
	s.redact(secret, key)
	s.wantGone(secret)
	if strings.Contains(s.window.Summary, "MIIEvQ") {
		t.Errorf("the summary is %s", s.window.Summary)
	}
	s.add(message.Chat, append(rounds("b", 40), say("assistant", "done "+secret), say("user", "next"))...)
	if built := s.build(r); !built.Compacted || !strings.Contains(s.window.Summary, "never print [redacted]") {
		t.Errorf("the next summary has lost the notes: %s", s.window.Summary)
	}
	s.wantGone(secret)
}

func TestThinkingThatWasSignedBeforeARedactionIsDroppedOnce(t *testing.T) {
	thinks := func(signature string) string {
		return `{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"` + signature +
			`"},{"type":"text","text":"ok"}]}`
	}
	r := request(message.Anthropic, 0)
	r.Profile.BindsThinking = true
	s := newSession(t, say("user", "first "+secret+" then hunter22"))
	for i, texts := range [][]string{{secret}, {secret, "hunter22"}} {
		s.build(r)
		s.add(message.Anthropic, thinks("OLD"), say("user", "more"))
		s.redact(texts...)
		dropped := s.build(r)
		s.add(message.Anthropic, thinks("NEW"), say("user", "more"))
		next := s.build(r)
		if strings.Contains(dropped.Body, "signature") || !strings.Contains(next.Body, "NEW") || !extends(dropped, next) {
			t.Errorf("redaction %d: %s\n%s", i, dropped.Body, next.Body)
		}
		if dropped.Difference != "message 1, because text was redacted" {
			t.Errorf("the difference is %q", dropped.Difference)
		}
	}
}

func TestAHistoryThatIsSyncedAgainNeitherRewindsNorBringsTheTextBack(t *testing.T) {
	for f, messages := range leaks {
		if f == message.Chat {
			messages = messages[:1]
		}
		s := newSession(t)
		sync := func() (synced transcript.Synced) {
			history, err := transcript.ReadHistory(context.Background(), f, strings.Join(messages, "\n"))
			s.must(err)
			s.must(s.change(func(w *transcript.Window) error {
				synced, err = w.Sync(context.Background(), s.log, transcript.LoadOptions{}, history, epoch)
				return err
			}))
			return synced
		}
		sync()
		s.redact(secret)
		records := len(s.log)
		if synced := sync(); synced.Added+synced.Rewound > 0 || len(s.log) != records {
			t.Errorf("%s: %+v", f, synced)
		}
	}
}

func FuzzRedactedMessage(f *testing.F) {
	for format, messages := range leaks {
		for _, raw := range messages {
			f.Add(string(format), raw)
		}
	}
	fingerprint, _ := redact.Fingerprint(secret)
	texts := redact.NewSet([][]byte{fingerprint})
	f.Fuzz(func(t *testing.T, format, raw string) {
		if once := texts.Replace(raw); texts.Holds(once) {
			t.Fatalf("the text is left in %q", once)
		}
		values, _, err := message.Values(raw)
		if err != nil || len(values) != 1 {
			return
		}
		before, err := message.ParseNew(message.Format(format), values[0])
		if err != nil {
			return
		}
		redacted := message.Redact(texts, before.Format, values[0])
		after, err := message.Parse(before.Format, redacted)
		if err != nil || !gjson.Valid(redacted) || after.Role != before.Role || after.Has(message.Call) != before.Has(message.Call) {
			t.Fatalf("%s became %s: %v", values[0], redacted, err)
		}
		if again := message.Redact(texts, before.Format, redacted); again != redacted {
			t.Fatalf("%s became %s", redacted, again)
		}
	})
}
