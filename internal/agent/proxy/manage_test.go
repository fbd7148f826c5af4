package proxy

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/testing/signing"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// loop is a plain client of the signing provider. It keeps its own history, and never sees a reminder.
type loop struct {
	session string
	history []string
}

func (l *loop) say(text string) {
	l.history = append(l.history, fmt.Sprintf(`{"role":"user","content":[{"type":"text","text":%q}]}`, text))
}

// body has a cache mark on its last block, which so moves with every turn.
func (l *loop) body() string {
	list := strings.TrimSuffix(strings.Join(l.history, ", "), "}]}") + `,"cache_control":{"type":"ephemeral"}}]}`
	return `{"model":"claude-opus-5-5","max_tokens":1000,"thinking":{"type":"adaptive"},"system":"Be brief.",` +
		`"tools":[{"name":"look","input_schema":{"type":"object","properties":{}}}],"messages":[` + list + `]}`
}

func (l *loop) path() string { return "/s/" + l.session + anthropic.path }

// turn sends the history, and adds the reply and the result of its call. It reports whether there was a call.
func (l *loop) turn(r *rig) bool {
	r.Helper()
	content := gjson.Get(r.ok(l.path(), l.body()), "content")
	l.history = append(l.history, `{"role":"assistant","content":`+content.Raw+`}`)
	id := content.Get("1.id")
	if id.Exists() {
		l.history = append(l.history, `{"role":"user","content":[{"type":"tool_result","tool_use_id":`+id.Raw+`,"content":"Seen."}]}`)
	}
	return id.Exists()
}

func (l *loop) ask(r *rig, text string) {
	r.Helper()
	l.say(text)
	for l.turn(r) {
	}
}

func TestTheMockRefusesThinkingOnceItsReminderIsLeftOut(t *testing.T) {
	managed, watched, provider := start(t, manage), start(t), &signing.Provider{}
	managed.handle(provider.ServeHTTP)
	watched.handle(provider.ServeHTTP)
	managed.node.Log("story")
	l := &loop{session: "demo"}
	l.ask(managed, "One.")
	l.say("Two.")
	count(t, watched.post(l.path(), l.body()).body, "bound to a different conversation", 1)
	l.turn(managed)
	equal(t, "refused", provider.Refused(), 1)
}

func TestNoRetryRewindOrSideRequestBreaksThinkingOrLosesAnEvent(t *testing.T) {
	cluster := nodetest.New(t, "alpha", "beta")
	rigs := []*rig{startAt(t, cluster.Node("alpha"), manage), startAt(t, cluster.Node("beta"), manage)}
	for seed := range uint64(6) {
		random, provider := rand.New(rand.NewPCG(seed, 0)), &signing.Provider{}
		l := &loop{session: fmt.Sprint("seed", seed)}
		var stories []string
		var questions []int // the places in the history of the user's own messages
		logEvent := func(r *rig) {
			stories = append(stories, fmt.Sprintf("story-%d-%d-x", seed, len(stories)))
			r.node.Log(stories[len(stories)-1])
		}
		for step := range 12 {
			r := rigs[random.IntN(len(rigs))]
			cluster.Converge()
			if len(questions) > 0 && random.IntN(4) == 0 { // the user goes back, and asks something else
				back := random.IntN(len(questions))
				l.history, questions = l.history[:questions[back]], questions[:back]
			}
			questions = append(questions, len(l.history))
			l.say(fmt.Sprint("Question ", step, strings.Repeat(" "+signing.AskForCall, random.IntN(3))))
			for more := true; more; {
				due := -1 // how many events there were when this history was first sent
				send := func() {
					if due < 0 {
						due = len(stories)
					}
				}
				for range random.IntN(4) {
					r.handle(provider.ServeHTTP)
					switch random.IntN(6) {
					case 0:
						send()
						r.hangUp(l.path(), l.body(), "")
					case 1: // the reply is lost
						send()
						r.ok(l.path(), l.body())
					case 2: // a suggestion, which extends the conversation
						side := loop{l.session, slices.Clone(l.history)}
						side.say("Suggest a prompt.")
						r.ok(l.path(), side.body(), sideHeader, "1")
					case 3:
						r.ok(l.path(), `{"model":"claude-opus-5-5","max_tokens":9,"messages":[{"role":"user","content":"A title?"}]}`, sideHeader, "1")
					default:
						logEvent(r)
					}
				}
				r.handle(provider.ServeHTTP)
				send()
				more = l.turn(r)
				for _, story := range stories[:due] {
					count(t, r.last().body, story, 1)
				}
				for _, story := range stories[due:] { // a retry has the same bytes, and these come in the next turn
					count(t, r.last().body, story, 0)
				}
				if t.Failed() {
					t.Fatalf("seed %d, step %d", seed, step)
				}
				// Leaving thinking out would also satisfy the provider.
				sent := strings.Count(strings.Join(l.history, ""), `"signature"`) - 1
				count(t, r.last().body, `"signature"`, sent)
			}
		}
	}
}

func TestAClientCanGoOnWithTheFirstReplyOfTwo(t *testing.T) {
	r, provider := start(t, manage), &signing.Provider{}
	r.handle(provider.ServeHTTP)
	l := &loop{session: "demo"}
	l.say("One.")
	sent := l.body()
	l.turn(r)
	r.node.Log("between")
	r.ok(l.path(), sent)
	l.ask(r, "Two.")
	count(t, r.last().body, "between", 1)
	count(t, r.last().body, `"signature"`, 1)
}

func TestAClientThatMarksItsRequestsKeepsMarksOfTheSameLifetime(t *testing.T) {
	r := start(t, manage)
	for i, c := range []struct {
		route
		body, want string
	}{
		{chat, `"messages":[{"role":"user","content":[{"type":"text","text":"Hi.","cache_control": {"type": "ephemeral"}}]}]`, `{"type":"ephemeral"}`},
		{chat, `"cache_control":{"ttl":"1h","type":"ephemeral"},"messages":[{"role":"user","content":"Hi."}]`, `{"type":"ephemeral","ttl":"1h"}`},
		{chat, `"messages":[{"role":"user","content":"Is \"cache_control\":{\"type\":\"ephemeral\"} right?"}]`, ""},
		{responses, `"cache_control":{"type":"ephemeral"},"input":"Hi."`, `{"type":"ephemeral"}`},
		{anthropic, `"cache_control":{"type":"ephemeral","ttl":"1h"},"messages":[{"role":"user","content":"Hi."}]`, `{"type":"ephemeral","ttl":"1h"}`},
	} {
		r.ok(fmt.Sprint("/s/", i, c.path), `{"model":"anthropic/claude-sonnet-4.5",`+c.body+"}")
		equal(t, c.body, gjson.Get(r.last().body, `@dig:cache_control|0`).Raw, c.want)
	}
}

func TestManageWarnsOfASlidingWindowButNotOfIndependentQuestions(t *testing.T) {
	r := start(t, manage)
	r.reply("application/json", `{"usage":{"prompt_tokens":9000,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":9000}}}`)
	for session, size := range map[string]int{"questions": 1, "window": 4} {
		for turn := range 3 {
			var messages []string
			for i := range size {
				messages = append(messages, fmt.Sprintf(`{"role":"user","content":"Question %d."}`, turn+i))
			}
			r.ok("/s/"+session+chat.path, `{"model":"gpt-5","messages":[`+strings.Join(messages, ",")+`]}`)
		}
	}
	r.stop()
	count(t, r.logged(), `"questions": the cache was missed`, 0)
	count(t, r.logged(), `"window": the cache was missed`, 1)
}

func TestAHistoryAfterAChainOfResponsesGetsTheChainsEvents(t *testing.T) {
	r := start(t, manage)
	r.node.Log("first")
	r.ok("/s/demo"+responses.path, `{"model":"gpt-5","input":[{"role":"user","content":"One."}]}`)
	r.node.Log("second")
	r.ok("/s/demo"+responses.path, `{"model":"gpt-5","previous_response_id":"expired","input":"Two."}`)
	r.ok("/s/demo"+responses.path, `{"model":"gpt-5","input":[{"role":"user","content":"One."},{"role":"user","content":"Two."}]}`)
	count(t, r.last().body, "first", 1)
	count(t, r.last().body, "second", 1)
}

func TestASmallWindowNamesMaxTokensAndLetsALargeSideRequestPass(t *testing.T) {
	r := start(t, manage, func(o *Options) { o.Sizing = &pb.Sizing{Window: 3000} })
	refused(t, r.post("/s/demo"+chat.path, `{"max_tokens":8192,`+chat.request[1:]), chat, 400, "max_tokens is 8192")
	large := strings.Replace(chat.request, "Hello.", strings.Repeat("word ", 5000), 1)
	r.ok("/s/demo"+chat.path, large, sideHeader, "1")
	equal(t, "the side request", r.last().body == large, true)
}

func TestManageStartsWithASnapshotAndThenAddsEventsAndMail(t *testing.T) {
	r := start(t, manage)
	for _, rt := range routes {
		story, path := "old-"+rt.format, "/s/"+rt.format+rt.path
		for _, stage := range []string{"design", "review"} {
			must(r.client.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: story, ToStage: stage}}}))
		}
		r.reply("text/event-stream", rt.stream)
		equal(t, "reply", r.ok(path, rt.request), rt.stream)
		count(t, r.last().body, story, 1)
		count(t, r.last().body, "design", 0)

		r.node.Log("new-" + rt.format)
		must(r.client.Work().SendMail(t.Context(), &pb.SendMailRequest{Session: "boss", To: rt.format, Text: "Rebase first."}))
		r.ok(path, rt.request)
		first := r.last().body
		for _, once := range []string{"Hello.", story, "new-" + rt.format, "Rebase first."} {
			count(t, first, once, 1)
		}
		r.ok(path, rt.request)
		equal(t, "a retry", r.last().body, first)
		equal(t, "read", r.awaitReports(rt.format, 3)[0].GetReadTokens(), 2000)
	}
}

func TestManageKeepsTheModelTheParametersAndUnknownFields(t *testing.T) {
	r := start(t, manage)
	r.node.Log("story")
	const common = `"temperature":0.10,"stream":false,"user":null,"seed":12345678901234567890,"type":"x","role":"y","error":{},` +
		`"new.field":{"b":[null,"\u00e9"],"a":1},"prompt_cache_key":"the client's own, and longer than the sixty-four that a node would take",`
	for _, test := range []struct {
		route
		extra string
	}{{chat, `"system":"s","instructions":null,"input":1,`}, {responses, `"store":false,"messages":[],`}, {anthropic, `"metadata":{"user_id":"u"},`}} {
		sent := "{" + common + test.extra + test.request[1:]
		r.ok("/s/"+test.format+test.path, "\ufeff"+sent+"\r\n")
		got := map[string]string{}
		for name, value := range gjson.Parse(r.last().body).ForEach {
			got[name.Str] += value.Raw
		}
		list, _ := memberNames(test.format)
		count(t, got[list], "story", 1)
		for name, value := range gjson.Parse(sent).ForEach {
			if name.Str != list {
				equal(t, test.format+" "+name.Str, got[name.Str], value.Raw)
			}
		}
		equal(t, "members", len(got), len(gjson.Parse(sent).Map()))
		equal(t, "valid", json.Valid([]byte(r.last().body)), true)
	}
}

func TestManageFollowsTheClientsToolsAndSystemPrompt(t *testing.T) {
	r := start(t, manage)
	const history = `"messages":[{"role":"user","content":"One."},{"role":"assistant","content":"Two."},{"role":"user","content":"Three."}]}`
	for _, head := range []string{`"system":"First.","tools":[{"name":"look","input_schema":{"type":"object"}}],`, `"system":"Second.",`, ``} {
		r.ok("/s/demo"+anthropic.path, `{"model":"claude-opus-4-5","max_tokens":99,"cache_control":{"type":"ephemeral"},`+head+history)
		for _, word := range []string{"First.", "Second.", "look", "tools"} {
			count(t, r.last().body, word, strings.Count(head, word))
		}
		equal(t, "a fifth cache mark", gjson.Get(r.last().body, "cache_control").Exists(), false)
	}
}

func TestSideRequestsAndPrefillsTakeNoEvents(t *testing.T) {
	r := start(t, manage)
	r.node.Log("earlier")
	r.ok("/s/demo"+chat.path, withTools)
	r.node.Log("later")
	for _, side := range sideRequests {
		r.ok("/s/demo"+chat.path, side.body, side.headers...)
		count(t, r.last().body, "later", 0)
		if strings.Contains(side.body, "Hello.") {
			count(t, r.last().body, "earlier", 1)
		} else {
			equal(t, "an unrelated request", r.last().body, side.body)
		}
	}
	stored := must(r.client.Prompts().ListMessages(t.Context(), &pb.ListMessagesRequest{Session: "demo"}))
	equal(t, "stored messages", len(stored.GetMessages()), 2)

	r.ok("/s/demo"+chat.path, strings.TrimSuffix(withTools, "]}")+`,{"role":"assistant","content":"Dear"}]}`)
	equal(t, "the last message", gjson.Get(r.last().body, "messages.@reverse.0.content").Str, "Dear")
	count(t, r.last().body, "later", 0)
	r.ok("/s/demo"+chat.path, withTools)
	count(t, r.last().body, "earlier", 1)
	count(t, r.last().body, "later", 1)
}

func TestManageCompactsAHistoryThatTheClientKeepsWhole(t *testing.T) {
	r, provider := start(t, manage, func(o *Options) { o.Sizing = &pb.Sizing{Window: 6000} }), &signing.Provider{}
	r.handle(provider.ServeHTTP)
	l := &loop{session: "demo"}
	for i := range 30 {
		question := fmt.Sprint("Question ", i, ".")
		l.ask(r, question+strings.Repeat(" word", 500))
		if got := r.last().body; len(got) > 6000*5 || !strings.Contains(got, question) {
			t.Fatalf("request %d has %d bytes: %.300s", i, len(got), got)
		}
	}
	if log := r.logged(); !strings.Contains(log, "compacted to") || strings.Contains(log, "rewound") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestAChainOfResponsesGetsEachEventOnce(t *testing.T) {
	r := start(t, manage)
	next := func(previous, input string) string {
		r.ok("/s/demo"+responses.path, `{"model":"gpt-5","previous_response_id":"`+previous+`","input":`+input+`}`)
		equal(t, "previous", gjson.Get(r.last().body, "previous_response_id").Str, previous)
		return gjson.Get(r.last().body, "input").Raw
	}
	r.node.Log("first")
	r.ok("/s/demo"+responses.path, responses.request)
	count(t, r.last().body, "first", 1)
	r.node.Log("second")
	input := next("r1", `"Go on."`)
	equal(t, "the user's message", gjson.Get(input, "0.content").Str, "Go on.")
	count(t, input, "first", 0)
	count(t, input, "second", 1)
	r.node.Log("third")
	equal(t, "a retry", next("r1", `"Go on."`), input)
	const result = `[{"type":"function_call_output","call_id":"c","output":"ok"}]`
	input = next("r2", result)
	count(t, input, "second", 0)
	count(t, input, "third", 1)
	equal(t, "with no news", next("r3", result), result)

	r.node.Log("fourth")
	const held = `{"model":"gpt-5","conversation":"conv_1","input":"Go on."}`
	r.ok("/s/demo"+responses.path, held)
	equal(t, "a conversation", r.last().body, held)
	count(t, r.logged(), "get no events", 1)
}

func TestManageRefusesABadRequestInTheProvidersShapeAndStoresNothing(t *testing.T) {
	r := start(t, manage)
	for _, rt := range routes {
		path := "/s/demo" + rt.path
		list, _ := memberNames(rt.format)
		for body, cause := range map[string]string{
			"": "not a JSON object", "[]": "not a JSON object", "{": "malformed", rt.request + "{}": "malformed",
			rt.request[:len(rt.request)-4]:                            "malformed",
			`{"model":"m"}`:                                           "has no",
			`{"model":7,"` + list + `":[]}`:                           "model",
			`{"model":"m","` + list + `":[]}`:                         "no messages",
			`{"model":"m","` + list + `":{}}`:                         "list",
			`{"model":"m","` + list + `":[{"role":"robot"}]}`:         "robot",
			`{"model":"m","` + list + `":[{"role" "user"}]}`:          "malformed",
			`{"tools":7,` + rt.request[1:]:                            "tools",
			strings.Replace(rt.request, "Hello", "\xff", 1):           "UTF-8",
			`{"model":"m","` + list + `":` + strings.Repeat("[", 1e6): "malformed",
		} {
			refused(t, r.post(path, body), rt, 400, cause)
		}
		refused(t, r.post(path, rt.request, "Content-Encoding", "zstd"), rt, 400, "zstd")
		refused(t, r.post("/s/"+strings.Repeat("s", 300)+rt.path, rt.request), rt, 400, "session")
	}
	oversized := strings.Repeat(" ", maxBody) + chat.request
	refused(t, r.post("/s/demo"+anthropic.path, oversized), anthropic, 413, "32 MiB")
	refused(t, r.do("POST", "/s/demo"+chat.path, io.MultiReader(strings.NewReader(oversized))), chat, 413, "32 MiB")
	refused(t, r.post("/s/demo"+chat.path, compressed("gzip", oversized), "Content-Encoding", "gzip"), chat, 413, "32 MiB")
	equal(t, "requests sent on", len(r.requests()), 0)
	equal(t, "sessions", len(must(r.client.Sessions().ListSessions(t.Context(), &pb.ListSessionsRequest{})).GetSessions()), 0)

	r.ok("/s/demo"+chat.path, compressed("gzip", chat.request), "Content-Encoding", "gzip")
	count(t, r.last().body, "Hello.", 1)
	equal(t, "encoding", r.last().header.Get("Content-Encoding"), "")
}

func TestManageAnswers503WithNoNode(t *testing.T) {
	r := start(t, manage)
	r.node.Stop()
	for _, rt := range routes {
		refused(t, r.post("/s/demo"+rt.path, rt.request), rt, http.StatusServiceUnavailable, "no node answers")
	}
	equal(t, "requests sent on", len(r.requests()), 0)
	r.ok("/s/demo/v1/models", "")
}

func FuzzRequestAndReply(f *testing.F) {
	for _, rt := range routes {
		f.Add(rt.request)
		f.Add(rt.reply)
		f.Add(rt.stream[:min(len(rt.stream), 1000)])
	}
	f.Add(`{"model":"m"` + strings.Repeat(`,"":0`, 20_000) + "}")
	f.Fuzz(func(t *testing.T, text string) {
		alloctest.Bound(t, len(text), 40, func() { readReply(text) })
		for _, rt := range routes {
			var q *request
			alloctest.Bound(t, len(text), 40, func() { q, _ = readRequest(rt.format, text) })
			if q == nil {
				continue
			}
			// If the node accepts the history, the whole body was JSON.
			history, err := q.history(rt.format)
			if err == nil && json.Valid([]byte(history)) && !json.Valid([]byte(q.body)) {
				t.Errorf("accepted %q", text)
			}
			if params, restored := q.params(); !json.Valid([]byte(params)) || !json.Valid([]byte("{"+restored+"}")) {
				t.Errorf("%q gave the params %s and %s", text, params, restored)
			}
		}
	})
}
