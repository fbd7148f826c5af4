package conversation_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/service/conversation"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func alone(t *testing.T, summarizers ...conversation.Summarizer) (*nodetest.Node, caller) {
	t.Helper()
	n := nodetest.New(t).Add("alpha", func(c *node.Config) { c.Prompts.Summarizers = summarizers })
	return n, on(t, n)
}

func TestEventsBecomeOneReminderThatNeverMoves(t *testing.T) {
	n, c := alone(t)
	n.Log("1_first")
	c.add(say("user", "go"))
	peeked, first := c.build(preview), c.build()
	if peeked.GetBody() != first.GetBody() || first.GetNewEvents() != 1 || c.build().GetBody() != first.GetBody() {
		t.Errorf("a preview, the request and its repeat differ:\n%v\n%v", peeked, first)
	}
	c.add(call)
	n.Log("2_second")
	if waiting := c.build(); !waiting.GetAwaitingResults() || strings.Contains(waiting.GetBody(), "2_second") {
		t.Errorf("the event did not wait for the result: %v", waiting)
	}
	c.add(result)
	n.Stop()
	n.Start()
	second := on(t, n).build()
	if !extends(first, second) || strings.Count(second.GetBody(), "1_first") != 1 || strings.Count(second.GetBody(), "2_second") != 1 {
		t.Errorf("got %s", second.GetBody())
	}
	if told := must(n.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: id}))(t); told.GetText() != "" {
		t.Errorf("the marks did not move: %s", told.GetText())
	}
}

func TestRefusedCallChangesNothing(t *testing.T) {
	n, c := alone(t)
	_, err := c.AppendMessages(t.Context(), chat(say("user", "one"), say("robot", "two")))
	refused(t, err, codes.InvalidArgument, `messages[1]: unknown role "robot"`)
	_, err = c.BuildPrompt(t.Context(), request())
	refused(t, err, codes.FailedPrecondition, "no messages")
	_, err = c.ListMessages(t.Context(), &pb.ListMessagesRequest{Session: id})
	refused(t, err, codes.NotFound, "no session")

	n.Log("1_first")
	c.add(say("system", strings.Repeat("rule ", 5000)), say("user", "go"))
	_, err = c.BuildPrompt(t.Context(), request(window(4000)))
	refused(t, err, codes.FailedPrecondition, "system prompt and the tools alone")
	_, err = c.BuildPrompt(t.Context(), request(func(r *pb.BuildPromptRequest) { r.Summarizer = "openai:gpt-5" }))
	refused(t, err, codes.InvalidArgument, "does not offer")
	bad := usage(0, 0)
	bad.CollapseRatio = proto.Float64(0)
	_, err = c.ReportUsage(t.Context(), bad)
	refused(t, err, codes.InvalidArgument, "collapse_ratio")
	if messages, _ := c.list(""); len(messages) != 2 || c.build().GetNewEvents() != 1 {
		t.Errorf("a refused call stored a message, or used up the event: %v", messages)
	}
}

type summarizerFunc func() (string, error)

func (f summarizerFunc) Summarize(context.Context, *compact.Plan) (compact.Summary, error) {
	text, err := f()
	return compact.Summary{Text: text, Summarizer: "test:model"}, err
}

func TestSessionIsNotLockedWhileAModelSummarises(t *testing.T) {
	working, finish := make(chan struct{}), make(chan struct{})
	_, c := alone(t, conversation.Summarizer{Name: "test:model", Model: summarizerFunc(func() (string, error) {
		close(working)
		<-finish
		return "the story so far", nil
	})})
	c.add(say("user", "the task"), work(60))
	_, err := c.BuildPrompt(t.Context(), request(window(8000), preview))
	refused(t, err, codes.FailedPrecondition, "cannot be previewed")
	go func() {
		defer close(finish)
		<-working
		if _, err := c.AppendMessages(t.Context(), chat(say("user", "meanwhile"))); err != nil {
			t.Error(err)
		}
	}()
	if b := c.build(window(8000)); !b.GetCompacted() || !strings.Contains(b.GetBody(), "the story so far") || !strings.Contains(b.GetBody(), "meanwhile") {
		t.Errorf("got %v", b)
	}
}

func TestFailedSummaryIsReportedAndNotStored(t *testing.T) {
	n, c := alone(t, conversation.Summarizer{Name: "test:model", Model: summarizerFunc(func() (string, error) { return "", errors.New("429") })})
	c.add(say("user", "the task"), work(40))
	if b := c.build(window(8000)); b.GetCompacted() || !strings.Contains(b.GetCompactionError(), "429") {
		t.Errorf("a request that still fits: compacted %v, error %q", b.GetCompacted(), b.GetCompactionError())
	}
	_, err := c.BuildPrompt(t.Context(), request(window(4000)))
	refused(t, err, codes.Aborted, "429")
	_, err = c.Compact(t.Context(), &pb.CompactRequest{Session: id})
	refused(t, err, codes.Aborted, "429")
	if messages, _ := c.list(""); len(messages) != 81 || metric(t, n, "sledmesh_prompt_compactions_total") != 3 {
		t.Errorf("%d messages", len(messages))
	}
	if b := c.build(window(4000), func(r *pb.BuildPromptRequest) { r.Summarizer = compact.Extractive }); !b.GetCompacted() {
		t.Error("the built-in summariser was not used")
	}
}

func TestCallerWritesTheSummaryAndNothingIsDeleted(t *testing.T) {
	_, c := alone(t)
	c.add(say("user", "the task"), work(30))
	c.build(window(16_000)) // which Compact then takes for its window
	asked := must(c.Compact(t.Context(), &pb.CompactRequest{Session: id, Preview: true}))(t)
	if asked.GetCompacted() || !strings.HasPrefix(asked.GetHistory(), `{"from":"user","text":"the task"}`) {
		t.Fatalf("got %v", asked)
	}
	done := must(c.Compact(t.Context(), &pb.CompactRequest{Session: id, Through: asked.GetCompaction().GetThrough(), Summary: proto.String("mine")}))(t)
	messages, _ := c.list("")
	if len(messages) != 62 || !proto.Equal(messages[61].GetCompaction(), done.GetCompaction()) || done.GetCompaction().GetRestated() != 1 ||
		done.GetTokensAfter() >= done.GetTokensBefore() {
		t.Errorf("%d messages after %v", len(messages), done)
	}
	if again := must(c.Compact(t.Context(), &pb.CompactRequest{Session: id}))(t); again.GetCompacted() {
		t.Errorf("compacted again: %v", again)
	}
}

func TestLimitedCallerIsRefusedAReminderThatArrivedBeforeItsMarks(t *testing.T) {
	n, c := alone(t)
	limited := grant.With(t.Context(), &grant.Grant{Limit: grant.Limit{"alpha"}})
	must(n.Conversations.Append(limited, chat(say("user", "go"))))(t)
	n.Log("1_own")
	must(n.Conversations.Build(limited, request()))(t)
	c.add(work(3))
	must(c.Compact(t.Context(), &pb.CompactRequest{Session: id, Through: 4}))(t)
	must(n.Conversations.List(limited, &pb.ListMessagesRequest{Session: id}))(t)

	// Store a reminder as replication does: without the marks.
	x := must(n.Store.Lock(t.Context(), entity.SessionKey(id)))(t)
	var log transcript.Records
	err := x.ReadTranscript(x.TranscriptTip, 0, func(_ crdt.Pos, record []byte) bool {
		log = append(log, record)
		return true
	})
	w := must(transcript.Load(t.Context(), log, nil, transcript.LoadOptions{}))(t)
	err = errors.Join(err, w.Tell("beta's news", transcript.Stored{Provenance: transcript.FromReminder, Sleds: []string{"beta"}}, time.Now()))
	must(x.AppendTranscript(w.TakeStaged()...))(t)
	err = errors.Join(err, x.Commit())
	x.Unlock()
	if err != nil {
		t.Fatal(err)
	}

	_, err = n.Conversations.List(limited, &pb.ListMessagesRequest{Session: id})
	refused(t, err, codes.PermissionDenied, "has read others")
	_, err = n.Conversations.Build(limited, request(preview))
	refused(t, err, codes.PermissionDenied, "has read others")
	_, err = n.Conversations.Compact(limited, &pb.CompactRequest{Session: id, Preview: true})
	refused(t, err, codes.PermissionDenied, "has read others")
}

func TestDeletedSessionStartsEmpty(t *testing.T) {
	n, c := alone(t)
	c.add(say("user", "old"))
	must(n.SessionClient.DeleteSession(t.Context(), &pb.DeleteSessionRequest{Session: id}))(t)
	c.add(say("user", "new"))
	if body := c.build().GetBody(); strings.Contains(body, "old") || !strings.Contains(body, "new") {
		t.Errorf("got %s", body)
	}
}

func TestEventsAreCountedOnceTheyAreCommitted(t *testing.T) {
	n, c := alone(t, conversation.Summarizer{Name: "test:model", Model: summarizerFunc(func() (string, error) { return "so far", nil })})
	n.Log("1_first")
	c.add(say("user", "the task"), work(60))
	c.build(preview)
	_, err := c.BuildPrompt(t.Context(), request(window(8)))
	refused(t, err, codes.FailedPrecondition, "does not fit")
	b := c.build(window(8000)) // which reads the event before the summary, and again after it
	if got := metric(t, n, "sledmesh_events_delivered_total"); got != 1 || b.GetNewEvents() != 1 || !b.GetCompacted() {
		t.Errorf("%v events are counted, and %d were told", got, b.GetNewEvents())
	}
	group := []*pb.AssemblePromptContextRequest{{Session: "other"}}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	n.Sessions.ContextAll(gone, group)
	n.Sessions.ContextAll(t.Context(), group)
	if got := metric(t, n, "sledmesh_events_delivered_total"); got != 2 {
		t.Errorf("%v events are counted after one more was told in a group", got)
	}
}

func TestResponsesThatShareAnIDAreToldApartByTheirCounts(t *testing.T) {
	_, c := alone(t)
	for i, step := range []struct {
		read      int
		duplicate bool
	}{{2000, false}, {2000, true}, {3000, false}} {
		req := usage(step.read, 0)
		req.Usage = `{"id":"chatcmpl-7","usage":` + req.GetUsage() + `}`
		if got := must(c.ReportUsage(t.Context(), req))(t); got.GetDuplicate() != step.duplicate {
			t.Errorf("report %d: %v", i+1, got)
		}
	}
}

func TestLoopOverHTTP(t *testing.T) {
	n, _ := alone(t)
	send := func(method, path, body string) gjson.Result {
		req := must(http.NewRequestWithContext(t.Context(), method, "http://"+n.HTTPAddress+"/v1/"+path, strings.NewReader(body)))(t)
		req.Header.Set("Content-Type", "application/json")
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		data := must(io.ReadAll(resp.Body))(t)
		if resp.StatusCode != http.StatusOK {
			t.Fatalf("%s %s: %s", method, path, data)
		}
		return gjson.ParseBytes(data)
	}
	session := "sessions/" + url.PathEscape(id)
	send("PATCH", "personas/coder", `{"blocks":[{"name":"rules","text":"RULES"}],"stable_blocks":1}`)
	send("PATCH", session, `{"persona":"coder"}`)
	send("PATCH", session+"/memory", `{"blocks":[{"name":"style","text":"SHORT"}]}`)
	send("POST", session+"/messages", `{"format":"anthropic","messages":`+message.Quote(`{"z":1,"role":"user","content":"<go>"}`)+`}`)
	built := send("POST", session+"/prompt", `{"format":"openai-responses","model":"gpt-5"}`)
	if body := built.Get("body").Str; built.Get("layout").Str != "split" || gjson.Get(body, "input.0.content").Str != "RULES" ||
		!strings.Contains(gjson.Get(body, "input.1.content").Str, "SHORT") {
		t.Errorf("got %s", built)
	}
	if got := send("POST", session+"/usage", `{"format":"anthropic","model":"m","usage":"{\"input_tokens\":7}"}`); got.Get("uncached_tokens").Int() != 7 {
		t.Errorf("got %s", got)
	}
	if got := send("GET", session+"/messages", "").Get("messages.0.json").Str; got != `{"z":1,"role":"user","content":"<go>"}` {
		t.Errorf("got %s", got)
	}
}

// BenchmarkTurn appends one message to a session of 400,000 tokens and builds its prompt, over
// gRPC and with both writes synced. It reports the build alone as well.
func BenchmarkTurn(b *testing.B) {
	c := on(b, nodetest.New(b, "alpha").Node("alpha"))
	code := message.Quote(strings.Repeat("\tif err := run(\"step\", n); err != nil {\n\t\treturn err\n\t}\n", 22))
	c.add(say("user", "the task"), strings.Repeat(call+strings.Replace(result, `"ok"`, code, 1), 950))
	if tokens := c.build(window(1_000_000)).GetTokens(); tokens < 400_000 {
		b.Fatalf("only %d tokens", tokens)
	}
	var building time.Duration
	for b.Loop() {
		c.add(say("user", "And now the lexer."))
		start := time.Now()
		must(c.BuildPrompt(b.Context(), request(window(1_000_000))))(b)
		building += time.Since(start)
	}
	b.ReportMetric(building.Seconds()*1000/float64(b.N), "ms/build")
}
