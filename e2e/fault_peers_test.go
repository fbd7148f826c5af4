package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/mesh/peer"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestOneSessionThroughTwoGatewaysGetsDisjointBlocks(t *testing.T) {
	t.Parallel()
	nodes := harness.Cluster(t, "gateway1", "gateway2", "alpha")
	want := numbered("e", 1, 600)
	appendStories(t, nodes[2], want...)
	comesToHold(t, want, nodes...)
	var mu sync.Mutex
	var got []string
	var callers sync.WaitGroup
	for i := range 4 {
		d := dialDirect(t, nodes[i%2])
		callers.Go(func() {
			for deadline := time.Now().Add(harness.Patience); time.Now().Before(deadline); {
				resp, err := d.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "s", MaxEvents: 3, Strict: true})
				if status.Code(err) == codes.Unavailable {
					continue // a loaded machine can keep the home silent
				}
				if err != nil {
					t.Error(err)
				}
				if resp.GetText() == "" {
					return
				}
				mu.Lock()
				got = append(got, storyNames(resp.GetEvents())...)
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	if err := differ(got, want); err != nil {
		t.Error(err)
	}
}

func TestEventsThatOnePeerGotOutliveTheirWriter(t *testing.T) {
	gateway, alpha, beta := faultCluster(t)
	beta.Kill()
	req := batchOf("last1", "last2")
	req.Copies = 2
	appendBatch(t, alpha, req)
	alpha.Kill()
	beta.Start()
	comesToHold(t, []string{"last1", "last2"}, beta, gateway)
}

// largestBatch has every field at its limit, and does not compress much.
func largestBatch(stories []string) *pb.AppendEventsRequest {
	text := func(size int) string {
		var b strings.Builder
		for b.Len() < size {
			b.WriteString(rand.Text())
		}
		return b.String()[:size]
	}
	req, field := batchOf(stories...), text(model.MaxField)
	for _, e := range req.GetEvents() {
		e.Project, e.FromStage, e.ToStage, e.Label, e.Session = field, field, field, field, field
		e.IdempotencyKey, e.Note = text(model.MaxField), text(model.MaxNote)
	}
	return req
}

func TestANewcomerGetsAHistoryOfTheLargestEvents(t *testing.T) {
	t.Parallel()
	alpha := harness.Start(t, harness.Options{Name: "alpha"})
	stories := numbered(strings.Repeat("s", model.MaxField-4), 1000, 4999) // 23 MiB
	appendBatch(t, alpha, largestBatch(stories))
	beta := harness.Start(t, harness.Options{Name: "beta", Join: alpha.Invite()})
	harness.Converge(t, alpha, beta)
	want, errAlpha := heldEvents(t, dialDirect(t, alpha))
	got, errBeta := heldEvents(t, dialDirect(t, beta))
	if len(got) != len(stories) || !slices.EqualFunc(got, want, func(a, b *pb.Event) bool { return proto.Equal(a, b) }) {
		t.Errorf("beta's %d events are not alpha's %d (%v, %v)", len(got), len(want), errBeta, errAlpha)
	}
}

func TestAWatcherAndAPeerThatStopReadingCostNoMemoryAndMissNothing(t *testing.T) {
	gateway, alpha, beta := faultCluster(t)
	alpha.Stop()
	alpha.Args = []string{"--pprof"}
	alpha.Start()
	harness.Converge(t, gateway, alpha, beta)
	ctx, cancel := context.WithTimeout(t.Context(), 3*harness.Patience)
	defer cancel()
	watch, err := dialDirect(t, alpha).WatchEvents(ctx, &pb.WatchEventsRequest{})
	if err != nil {
		t.Fatal(err)
	}
	beta.Pause()
	alive := func() float64 {
		collected, err := http.Get("http://" + alpha.HTTP + "/debug/pprof/heap?gc=1")
		if err != nil || collected.Body.Close() != nil || collected.StatusCode != http.StatusOK {
			t.Fatalf("no garbage collection: %v, %v", collected, err)
		}
		return metricAt(t, alpha.HTTP, "go_memstats_next_gc_bytes") / 2 // the goal is twice what it found alive
	}
	before := alive()

	const batches, size = 300, 64 // 75 MiB
	d, note := dialDirect(t, alpha), strings.Repeat("n", model.MaxNote)
	req := &pb.AppendEventsRequest{Events: slices.Repeat([]*pb.Event{{Story: "x", Note: note}}, size)}
	for range batches {
		if _, err := d.AppendEvents(ctx, req); err != nil {
			t.Fatal(err)
		}
	}
	holdsAll := func(s *pb.Sled) bool { return s.GetEvents() == batches*size }
	comesToList(t, gateway, "alpha", "whole", holdsAll)
	if more := alive() - before; more > batches*size*model.MaxNote/5 {
		t.Errorf("alpha keeps %.0f MiB more alive", more/(1<<20))
	}

	beta.Resume()
	for next := uint64(1); next <= batches*size; {
		resp, err := watch.Recv()
		if err != nil {
			t.Fatal(err)
		}
		for _, e := range resp.GetEvents() {
			if e.GetSeq() != next {
				t.Fatalf("the watcher got event %d in place of %d", e.GetSeq(), next)
			}
			next++
		}
	}
	comesToList(t, beta, "alpha", "whole", holdsAll)
}

// The tests below need a hand on a node's clock or key, or many nodes. Theirs run in this process.

func TestSixteenNodesThatAllMoveFindEachOtherThroughOneSeed(t *testing.T) {
	t.Parallel()
	names := numbered("sled", 1, 16)
	c := nodetest.New(t, names...)
	for _, name := range names {
		c.Cut(name)
		c.Node(name).Stop()
	}
	c.Heal()
	var seeds []string
	for _, name := range names {
		n := c.Node(name)
		n.Config.Port, n.Config.Seeds, n.Config.Join = harness.FreePort(t), seeds, ""
		n.Start()
		n.Log(name)
		seeds = []string{c.Node(names[0]).Roster.View().Self.PeerAddress}
	}
	c.Converge()
	if logs := len(c.Node("sled16").Store.Heads()); logs != len(names) {
		t.Errorf("sled16 holds %d logs", logs)
	}
}

func TestAChangeMadeAfterAClockReturnsWinsAndDeliveryGoesOn(t *testing.T) {
	t.Parallel()
	var skew atomic.Int64
	c := nodetest.New(t, "gateway")
	alpha := c.Add("alpha", func(config *node.Config) {
		config.Now = func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
	})
	for i, scope := range []string{"sleds:gateway", "sleds:alpha"} {
		skew.Store(int64(1-i) * int64(365*24*time.Hour))
		alpha.Log(fmt.Sprint("e", i))
		if _, err := alpha.Sessions.Update(t.Context(), &pb.UpdateSessionRequest{Session: "s", Settings: &pb.SessionSettings{Scope: scope}}); err != nil {
			t.Fatal(err)
		}
		c.Converge()
	}
	resp, err := c.Node("gateway").Sessions.Context(t.Context(), &pb.AssemblePromptContextRequest{Session: "s"})
	if got := storyNames(resp.GetEvents()); err != nil || !slices.Equal(got, []string{"e0", "e1"}) {
		t.Errorf("the session was told of %q (%v)", got, err)
	}
}

func TestAPeersMalformedRecordsAreRefusedAndCounted(t *testing.T) {
	t.Parallel()
	c := nodetest.New(t, "gateway", "alpha")
	gateway, alpha := c.Node("gateway"), c.Node("alpha")
	client, err := peer.NewClient(alpha.Roster.Key())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	damaged := alpha.Roster.View().Doc.Encode()
	damaged[len(damaged)/2] ^= 1
	pushes := []*wire.Push{
		{Segment: &wire.Segment{Log: &wire.Log{Sled: "alpha"}, Run: 1, First: 1, Records: []byte("\x03bad")}},
		{Segment: &wire.Segment{Log: &wire.Log{Sled: "Not a name"}, Run: 1, First: 1, Records: []byte("\x03bad")}},
		{Entities: []*wire.Entity{{Key: "ss", Session: &wire.SessionState{Exists: true, Marks: []byte("bad")}}}},
		{Entities: []*wire.Entity{{Key: "ss", Session: &wire.SessionState{Exists: true}, Doc: damaged}}},
		{Entities: []*wire.Entity{{Key: "r", Doc: damaged}}},
	}
	for _, push := range pushes {
		resp, err := client.Call(t.Context(), gateway.Roster.View().Self, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Push{Push: push}})
		if err != nil || !strings.Contains(string(resp.GetError()), "malformed") {
			t.Errorf("%v was answered with %v (%v)", push, resp, err)
		}
	}
	if refused := metricAt(t, gateway.HTTPAddress, "sledmesh_peer_records_refused_total"); int(refused) != len(pushes) {
		t.Errorf("%v of %d were counted", refused, len(pushes))
	}
	gateway.Stop()
	gateway.Start()
	alpha.Log("good")
	c.Converge()
	resp, err := gateway.Sessions.Context(t.Context(), &pb.AssemblePromptContextRequest{Session: "s"})
	if got := storyNames(resp.GetEvents()); err != nil || !slices.Equal(got, []string{"good"}) {
		t.Errorf("the session was told of %q (%v)", got, err)
	}
}

func TestClientsOfTheLocalSocketLeaveAFrozenNodeWhateverTheirDeadlines(t *testing.T) {
	t.Parallel()
	nodes := harness.Cluster(t, "alpha", "beta")
	appendStories(t, nodes[0], "before")
	var sessions []*client.Session
	for _, name := range []string{"hasty", "patient"} {
		session := harness.Client(t, nodes[1], nodes[0]).Session(name)
		if _, err := session.Next(t.Context(), &pb.AssemblePromptContextRequest{Cursor: "start"}); err != nil {
			t.Fatal(err)
		}
		sessions = append(sessions, session)
	}
	if open := metricAt(t, nodes[1].HTTP, `sledmesh_connections{port="socket"}`); open < 2 {
		t.Fatalf("the socket has %v connections", open)
	}
	nodes[1].Pause()
	defer nodes[1].Resume()
	appendStories(t, nodes[0], "after")
	var wg sync.WaitGroup
	for i, deadline := range []time.Duration{300 * time.Millisecond, time.Minute} {
		wg.Go(func() {
			var resp *pb.AssemblePromptContextResponse
			for start := time.Now(); resp == nil && time.Since(start) < time.Minute; {
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				resp, _ = sessions[i].Next(ctx, nil)
				cancel()
			}
			if got := storyNames(resp.GetEvents()); len(got) == 0 || got[len(got)-1] != "after" {
				t.Errorf("a caller that waits %v is told %v", deadline, got)
			}
		})
	}
	wg.Wait()
}
