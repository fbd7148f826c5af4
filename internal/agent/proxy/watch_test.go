package proxy

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/message"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

func compressed(encoding, text string) string {
	var out bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "":
		return text
	case "gzip":
		w = gzip.NewWriter(&out)
	default:
		w = zlib.NewWriter(&out)
	}
	fmt.Fprint(w, text)
	w.Close()
	return out.String()
}

func TestWatchSendsAnyBodyByteForByte(t *testing.T) {
	r := start(t)
	r.node.Log("story")
	r.reply("application/json", chat.reply)
	oversized := `{"model":"m","messages":[],"pad":"` + strings.Repeat("x", maxBody) + `"}`
	for _, body := range []string{
		"\ufeff {\"messages\" : [{\"role\":\"user\",\"content\":\"\\u00e9\xff\"}],\r\n\"model\":\"m\", \"n\":1.0}\n", "", "{", "[1]", oversized,
	} {
		r.ok("/s/demo"+chat.path, body)
		equal(t, "body", r.last().body, body)
		r.do("POST", "/s/demo"+chat.path, io.MultiReader(strings.NewReader(body))) // of no stated length
		equal(t, "body in chunks", r.last().body, body)
	}
	r.stop()
	count(t, r.logged(), "larger than the limit of 32 MiB", 1)
}

func TestWatchReportsTheUsageOfEveryKindOfReply(t *testing.T) {
	r := start(t)
	for _, rt := range routes {
		for i, kind := range []struct{ contentType, body string }{
			{"application/json", rt.reply}, {"text/event-stream", rt.stream}, {"", rt.stream},
			{"text/event-stream", strings.ReplaceAll(rt.stream, "\n", "\r\n")},
		} {
			for _, encoding := range []string{"", "gzip", "deflate"} {
				reply := compressed(encoding, kind.body)
				r.handle(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Content-Type", kind.contentType)
					w.Header().Set("Content-Encoding", encoding)
					fmt.Fprint(w, reply)
				})
				session := fmt.Sprint(rt.format, i, encoding)
				equal(t, session, r.ok("/s/"+session+rt.path, compressed(encoding, rt.request), "Content-Encoding", encoding), reply)
				got := r.awaitReports(session, 1)[0]
				equal(t, session, fmt.Sprint(got.GetReadTokens(), got.GetUncachedTokens()), "2000 100")
			}
		}
	}
	equal(t, "log", r.logged(), "")
}

func TestWatchInvitesOnlyRepliesThatItCanRead(t *testing.T) {
	r := start(t)
	for offered, want := range map[string]string{"gzip, deflate, br, zstd": "gzip, deflate", "br, GZIP;q=0.5": "GZIP;q=0.5", "*": "identity"} {
		r.ok("/s/demo"+chat.path, chat.request, "Accept-Encoding", offered)
		equal(t, offered, r.last().header.Get("Accept-Encoding"), want)
	}
}

func TestWatchNamesThePlaceWhereThePrefixChanged(t *testing.T) {
	r := start(t)
	send := func(system string, read int) {
		r.reply("application/json", fmt.Sprintf(`{"id":"same","usage":{"prompt_tokens":9000,"prompt_tokens_details":{"cached_tokens":%d}}}`, read))
		r.ok("/s/demo"+chat.path, fmt.Sprintf(`{"model":"gpt-5","messages":[{"role":"system","content":%q},{"role":"user","content":"Hello."}]}`, system))
	}
	send("It is noon.", 0)
	send("It is noon.", 8000)
	send("It is one.", 0)
	r.stop()
	warnings := r.reports("demo")[0].GetWarnings()
	if len(warnings) != 1 || warnings[0].GetCause() != "prefix_changed" || !strings.Contains(warnings[0].GetDifference(), "system prompt") {
		t.Fatalf("got the warnings %v", warnings)
	}
	count(t, r.logged(), `session "demo": the cache was missed: `+warnings[0].GetMessage(), 1)
	count(t, r.logged(), "tokens were processed again", 1)
}

const withTools = `{"model":"gpt-5","tools":[{"type":"function","function":{"name":"f"}}],"messages":[{"role":"user","content":"Hello."}]}`

// sideRequests are Chat requests that are no turn of a conversation that has had withTools.
var sideRequests = []struct {
	body    string
	headers []string
}{
	{withTools, []string{sideHeader, "1"}},
	{withTools, []string{"X-Claude-Code-Request-Class", "auxiliary"}},
	{withTools, []string{"X-Claude-Code-Request-Class", "compaction"}},
	{withTools, []string{"X-Codex-Turn-Metadata", `{"request_kind":"compaction"}`}},
	{withTools, []string{"X-Codex-Turn-Metadata", `{"request_kind":"turn","thread_source":"thread_title"}`}},
	{`{"max_tokens":1,` + withTools[1:], nil},
	{`{"model":"gpt-5","messages":[{"role":"user","content":"Write a title."}]}`, nil},
}

func TestWatchReportsNeitherSideRequestsNorErrors(t *testing.T) {
	r := start(t)
	r.reply("application/json", chat.reply)
	r.ok("/s/demo"+chat.path, withTools, sideHeader, "false", "X-Claude-Code-Request-Class", "main")
	for _, side := range sideRequests {
		r.ok("/s/demo"+chat.path, side.body, side.headers...)
	}
	r.ok("/s/demo"+chat.path, `{"model":"gpt-5","messages":[{"role":"assistant","content":"A last turn has no tools."}]}`)
	r.handle(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, chat.reply, http.StatusTooManyRequests) })
	r.post("/s/demo"+chat.path, withTools)
	r.stop()
	equal(t, "reports", len(r.reports("demo")), 2)
}

func TestWatchSaysOnceThatAStreamHasNoUsage(t *testing.T) {
	r := start(t)
	r.reply("text/event-stream", "data: {\"choices\":[]}\n\ndata: [DONE]\n\n")
	r.ok("/s/demo"+chat.path, chat.request)
	r.ok("/s/demo"+chat.path, chat.request)
	r.stop()
	count(t, r.logged(), "include_usage", 1)
	equal(t, "skipped", r.awaitReports("demo", 2)[0].GetSkipped(), true)
}

func TestWatchPassesThroughWithNoNode(t *testing.T) {
	r := start(t)
	r.node.Stop()
	r.reply("application/json", chat.reply)
	for range 3 {
		equal(t, "reply", r.ok("/s/demo"+chat.path, chat.request), chat.reply)
	}
	r.stop()
	count(t, r.logged(), "usage is not being reported: no node answers", 1)
}

func TestAFrozenNodeDelaysNoRequestAndItsQueueIsBounded(t *testing.T) {
	thawed := make(chan struct{})
	r := start(t, func(o *Options) {
		o.Call = func(context.Context, time.Duration, func(context.Context, *client.Client) error) error {
			<-thawed
			return nil
		}
	})
	defer close(thawed)
	for range maxReports {
		r.ok("/s/demo"+chat.path, chat.request)
	}
	equal(t, "log", r.logged(), "")
	r.ok("/s/demo"+chat.path, chat.request)
	nodetest.Eventually(t, "a report is dropped", func() bool { return strings.Contains(r.logged(), "4096 reports are waiting") })
}

func TestAStreamGivesTheSameUsageHoweverItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rt := rapid.SampledFrom(routes).Draw(t, "route")
		var s eventStream
		for rest := rt.stream; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "piece")
			s.write([]byte(rest[:n]))
			rest = rest[n:]
		}
		if want, _ := readReply(rt.stream); !s.ended || s.outline() != want || !strings.Contains(want, "2000") {
			t.Fatalf("got %q, want %q", s.outline(), want)
		}
	})
}

func TestTheMonitorReadsAnOutlineAsItWouldTheWholeReply(t *testing.T) {
	const (
		openAI    = `"usage":{"input_tokens":900,"input_tokens_details":{"cached_tokens":0}}`
		anthropic = `"usage":{"input_tokens":900,"cache_read_input_tokens":0}`
		searched  = `{"output":[{"type":"web_search_call"},{"type":"message","content":[{"text":"private"}]}],` + openAI + "}"
		edits     = `"context_management":{"applied_edits":[{"cleared_input_tokens":70}]}`
	)
	for _, c := range []struct {
		format message.Format
		reply  string
		want   cachewatch.Usage
	}{
		{message.Responses, searched, cachewatch.Usage{Input: 900, Summed: true}},
		{message.Responses, `data: {"type":"response.completed","response":` + searched + "}", cachewatch.Usage{Input: 900, Summed: true}},
		{message.Anthropic, `{"content":[{"type":"text","text":"private"}],` + anthropic + "," + edits + "}", cachewatch.Usage{Input: 900, Cleared: 70}},
		{
			message.Anthropic,
			`data: {"type":"content_block_start","content_block":{"type":"mcp_tool_use","name":"private"}}` + "\n\n" +
				`data: {"type":"message_delta",` + anthropic + "," + edits + "}",
			cachewatch.Usage{Input: 900, Summed: true, Cleared: 70},
		},
		{message.Chat, `data: {"choices":[],"timings":{"cache_n":800,"prompt_n":100}}`, cachewatch.Usage{Input: 100, Read: 800}},
	} {
		outline, _ := readReply(c.reply)
		if got, _, err := cachewatch.ParseUsage(c.format, outline); err != nil || got != c.want || strings.Contains(outline, "private") {
			t.Errorf("%s gives %+v, %v; want %+v", outline, got, err, c.want)
		}
	}
}

func TestAnOversizedEventIsSkippedWithoutBeingHeld(t *testing.T) {
	var s eventStream
	s.write([]byte("data: "))
	for piece := bytes.Repeat([]byte("x"), maxBody/4); len(s.line) > 1; {
		s.write(piece)
		if len(s.line) > maxBody {
			t.Fatal("the line is held")
		}
	}
	s.write([]byte("\n\n" + chat.stream))
	count(t, s.finish(), "2000", 1)
}

func TestSpoolsKeepWithinTheirRoomAndGiveItBack(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	rapid.Check(t, func(t *rapid.T) {
		const memory, disk = 100, 300
		room := newSpooler(memory, disk)
		var spools []*spool
		total, inMemory := 0, 0
		for _, pieces := range rapid.SliceOfN(rapid.SliceOfN(rapid.StringN(0, 40, 40), 0, 5), 1, 6).Draw(t, "bodies") {
			want := strings.Join(pieces, "")
			s := room.open(rapid.SampledFrom([]int64{-1, int64(len(want))}).Draw(t, "length"), nil)
			for _, piece := range pieces {
				_, _ = s.Write([]byte(piece))
			}
			got, err := s.text()
			if err == nil && got != want || err != nil && total+len(want) <= disk {
				t.Fatalf("got %q, %v; want %q", got, err, want)
			}
			spools, total, inMemory = append(spools, s), total+len(got), inMemory+s.memory.Len()
		}
		if inMemory > memory || total-inMemory > disk {
			t.Fatalf("%d bytes are held, %d of them in memory", total, inMemory)
		}
		for _, s := range spools {
			s.close()
		}
		if !room.memory.TryAcquire(memory) || !room.disk.TryAcquire(disk) || len(must(os.ReadDir(dir))) > 0 {
			t.Fatal("something is still held")
		}
	})
}
