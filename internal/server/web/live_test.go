package web_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/disktest"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func logEvents(t testing.TB, n *nodetest.Node, events ...*pb.Event) {
	t.Helper()
	for batch := range slices.Chunk(events, 10_000) {
		must(n.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: batch}))(t)
	}
}

// viewer reads a stream as the page does.
type viewer struct {
	t      testing.TB
	body   io.Closer
	lines  *bufio.Reader
	panels map[string]json.RawMessage
	size   int // of the last message
}

func get(t testing.TB, n *nodetest.Node, path string) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.HTTPAddress+path, nil))(t))
}

func watch(t testing.TB, n *nodetest.Node, query string) *viewer {
	t.Helper()
	resp := must(get(t, n, "/dashboard/live?"+query))(t) //nolint:bodyclose // its context ends with the test
	if resp.StatusCode != http.StatusOK || resp.Header.Get("Content-Type") != "text/event-stream" {
		t.Fatalf("got %s: %s", resp.Status, must(io.ReadAll(resp.Body))(t))
	}
	v := &viewer{t: t, body: resp.Body, lines: bufio.NewReader(resp.Body), panels: map[string]json.RawMessage{}}
	must(v.next())(t)
	return v
}

func (v *viewer) next() (changed map[string]json.RawMessage, err error) {
	line, err := v.lines.ReadString('\n')
	if err == nil {
		_, err = v.lines.Discard(1)
	}
	if err == nil {
		err = json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &changed)
	}
	v.size = len(line)
	maps.Copy(v.panels, changed)
	return changed, err
}

func (v *viewer) get(path string) string {
	return gjson.GetBytes(must(json.Marshal(v.panels))(v.t), path).Raw
}

// until reads on until the JSON at a gjson path is want.
func (v *viewer) until(path, want string) {
	v.t.Helper()
	for v.get(path) != want {
		if _, err := v.next(); err != nil {
			v.t.Fatalf("%s is %.500s, not %s: %v", path, v.get(path), want, err)
		}
	}
}

func TestTheBoardIsInPipelineOrderAndFollowsMoves(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	for i, move := range [][2]string{{"bake", "Done"}, {"mix", "bake"}, {"weigh", "mix"}, {"backlog", "weigh"}, {"", "backlog"}} {
		logEvents(t, n, &pb.Event{Story: fmt.Sprint(i), FromStage: move[0], ToStage: move[1], Label: "Moved"})
	}
	all, moved := watch(t, n, "view=fleet"), watch(t, n, "view=fleet&scope=label:Moved")
	all.until("board.columns.#.stage", `["backlog","weigh","mix","bake","Done"]`)
	if changed := must(all.next())(t); len(changed) > 0 {
		t.Errorf("sent again with nothing new: %s", changed)
	}
	logEvents(t, n, &pb.Event{Story: "1", FromStage: "bake", ToStage: "Done", Label: "Baked"})
	all.until(`board.columns.#(stage=="Done").cards.#.story`, `["1","0"]`)
	moved.until("board.stories", "4")
}

func TestAFloodReachesThePageAsItsLatestEventsAndCounts(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	n.Log("old")
	v := watch(t, n, "view=fleet")
	var events []*pb.Event
	for i := range 12_000 {
		events = append(events, &pb.Event{Story: fmt.Sprint(i), ToStage: fmt.Sprint("stage", i%30)})
	}
	logEvents(t, n, events...)
	v.until("[events.#,events.0.story,events.199.story]", `[200,"11800","11999"]`)
	v.until("board.[stories,columns.#,hidden_stages,columns.0.count,columns.0.cards.#]", "[12001,24,7,400,25]")
	watch(t, n, "view=fleet&cards=100000").until("board.[can_grow,columns.0.cards.#]", "[false,400]")
	watch(t, n, "view=fleet&scope=story:old").until("events.#.story", `["old"]`)
}

func TestThePageIsToldWhatItsScopeMayLack(t *testing.T) {
	cluster := nodetest.New(t, "a", "b")
	v := watch(t, cluster.Node("a"), "view=fleet&scope=sleds:b,c")
	v.until("coverage.[down,unknown]", `[[],["c"]]`)
	cluster.Add("c")
	cluster.Converge()
	cluster.Node("b").Stop()
	v.until("coverage.[down,unknown]", `[["b"],[]]`)
}

// withFullDisk returns two members. The disk of the first, a, is full.
func withFullDisk(t *testing.T) []*nodetest.Node {
	cluster, disk := nodetest.New(t), disktest.New(256<<20)
	a := cluster.Add("a", func(c *node.Config) { c.FS, c.MinFree = disk, 16<<20 })
	b := cluster.Add("b")
	cluster.Converge()
	disk.Fill(8 << 20)
	return []*nodetest.Node{a, b}
}

func TestEveryMembersPageIsToldOfAFullDisk(t *testing.T) {
	for _, n := range withFullDisk(t) {
		v := watch(t, n, "view=fleet")
		v.until("sleds.#.disk_full", "[true,false]")
		if notices := v.get("sleds.0.notices"); !strings.Contains(notices, "is full") {
			t.Errorf("%s shows the notices %s", n.Name, notices)
		}
	}
}

func TestLookingAtASessionChangesNothing(t *testing.T) {
	cluster := nodetest.New(t, "a", "b")
	a, b, id := cluster.Node("a"), cluster.Node("b"), "!room:example.org/1 #&"
	v := watch(t, b, "view=session&id="+url.QueryEscape(id))
	v.until("session", "null")
	a.Log("told")
	told := must(a.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: id}))(t)
	logEvents(t, a, &pb.Event{Story: "own", Session: id}, &pb.Event{Story: "waits"})
	v.until("session.[waiting_lines.#,session.last_told_lines.#,remaining]", "[1,1,0]")
	shown := v.get("session.[session.last_told_lines.0,waiting_lines.0]")

	if home := must(b.Sessions.Get(t.Context(), id))(t).GetHome(); home != "a" {
		t.Errorf("its home has moved to %q", home)
	}
	next := must(a.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: id}))(t)
	if want := must(json.Marshal(append(told.GetLines(), next.GetLines()...)))(t); shown != string(want) {
		t.Errorf("it showed %s, and the session was told %s", shown, want)
	}
	v.until("session.waiting_lines", "[]")
	must(a.SessionClient.DeleteSession(t.Context(), &pb.DeleteSessionRequest{Session: id}))(t)
	v.until("session", "null")
}

func TestEachAnswerHasItsStatusAndThePolicy(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	for _, c := range []struct {
		path   string
		status int
		text   string
	}{
		{"/", http.StatusOK, "<title>sledmesh"},
		{"/dashboard/app.js", http.StatusOK, "import"},
		{"/dashboard/nothing.js", http.StatusNotFound, ""},
		{"/dashboard/live", http.StatusBadRequest, "view"},
		{"/dashboard/live?view=fleet&scope=what", http.StatusBadRequest, "cannot read"},
		{"/dashboard/live?view=fleet&scope=%ff", http.StatusBadRequest, "UTF-8"},
		{"/dashboard/live?view=fleet&idle=soon", http.StatusBadRequest, "such as 2h"},
		{"/dashboard/live?view=fleet&within=-1h", http.StatusBadRequest, "within"},
		{"/dashboard/live?view=story", http.StatusBadRequest, "name a story"},
		{"/dashboard/live?view=session", http.StatusBadRequest, "session"},
		{"/dashboard/live?view=sessions&page=x", http.StatusBadRequest, "page_token"},
	} {
		resp, err := get(t, n, c.path)
		if err != nil {
			t.Fatal(err)
		}
		body := string(must(io.ReadAll(resp.Body))(t))
		resp.Body.Close()
		if policy := resp.Header.Get("Content-Security-Policy"); resp.StatusCode != c.status || !strings.Contains(body, c.text) || !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("%s: got %s, %.200q, policy %q", c.path, resp.Status, body, policy)
		}
	}
}

func TestAStreamEndsCleanlyWhenTheNodeStops(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	v := watch(t, n, "view=sessions")
	n.Stop()
	if _, err := io.ReadAll(v.lines); err != nil {
		t.Errorf("the stream was cut: %v", err)
	}
}
