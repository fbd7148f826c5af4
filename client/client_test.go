package client_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"iter"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(bothWays{m}) }

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnAppendWhoseReplyIsLostIsLoggedOnceInTheSameLog(t *testing.T) {
	for name, copies := range map[string]uint32{"on the stream": 1, "alone": 2} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, "a", "b")
			req := batch("x")
			req.Copies = copies
			sent := proto.CloneOf(req)
			done := f.loseReply("a", func() error { _, err := f.Append(f.ctx, req); return err }, func() bool { return len(f.stored("a")) > 0 })
			if err := <-done; err != nil {
				t.Fatal(err)
			}
			f.cluster.Converge()
			expect(t, f.stored("b"), "a:x")
			if !proto.Equal(req, sent) {
				t.Errorf("Append changed its request to %v", req)
			}
		})
	}
}

func TestAnAppendWaitsForTheSledThatMayHoldItWhileNewOnesMoveOn(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.cluster.Cut("a")
	done := f.loseReply("a", func() error { _, err := f.Append(f.ctx, batch("x")); return err }, func() bool { return len(f.stored("a")) > 0 })
	f.via["a"].stop()
	nodetest.Eventually(t, "the append has been retried", func() bool { return f.retries.Load() > 3 })
	must(f.Append(f.ctx, batch("y")))
	expect(t, f.stored("b"), "b:y")

	f.cluster.Heal()
	f.via["a"].start()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	f.cluster.Converge()
	expect(t, f.stored("b"), "a:x", "b:y")
}

func TestAnAppendThatGivesUpSaysItsOutcomeIsUnknown(t *testing.T) {
	f := newFleet(t, "a")
	ctx, cancel := context.WithCancel(f.ctx)
	done := f.loseReply("a", func() error { _, err := f.Append(ctx, batch("x")); return err }, func() bool { return len(f.stored("a")) > 0 })
	cancel()
	if err := <-done; status.Code(err) != codes.Canceled || !strings.Contains(err.Error(), `sled "a" may or may not have logged`) {
		t.Errorf("got %v", err)
	}
}

func TestAnotherNodeOnTheSameAddressGetsTheNextAppend(t *testing.T) {
	f := newFleet(t, "a")
	must(f.Append(f.ctx, batch("x")))
	other := f.cluster.Alone("other")
	f.via["a"].stop()
	f.via["a"].point(other.GRPCAddress)
	nodetest.Eventually(t, "the client sees the other node", func() bool {
		node, _ := f.Node(f.ctx)
		return node.GetName() == "other"
	})
	if sled := must(f.Append(f.ctx, batch("y"))).GetSled(); sled != "other" {
		t.Errorf("logged on %q", sled)
	}
}

func TestConcurrentAppendsEachGetTheirOwnOutcome(t *testing.T) {
	f := newFleet(t, "a", "b")
	var wg sync.WaitGroup
	var seqs [40]uint64
	for i := range seqs {
		wg.Go(func() {
			// Together these are more than one frame holds.
			resp, err := f.Append(f.ctx, batch(slices.Repeat([]string{fmt.Sprint(i)}, 400)...))
			if err != nil {
				t.Error(err)
				return
			}
			seqs[i] = resp.GetResults()[0].GetSeq()
		})
		wg.Go(func() {
			_, err := f.Append(f.ctx, batch("fine", ""))
			if details := status.Convert(err).Details(); len(details) != 1 || details[0].(*errdetails.BadRequest).GetFieldViolations()[0].GetField() != "events[1].story" {
				t.Errorf("an empty story: %v, %v", err, details)
			}
			for _, bad := range []*pb.AppendEventsRequest{batch("\xff"), batch(), nil, batch(slices.Repeat([]string{"x"}, 10_001)...)}[:3+i/39] {
				if _, err := f.Append(f.ctx, bad); status.Code(err) != codes.InvalidArgument {
					t.Errorf("%d events: %v", len(bad.GetEvents()), err)
				}
			}
		})
	}
	wg.Wait()
	stored := f.stored("a")
	if len(stored) != 400*len(seqs) {
		t.Fatalf("%d events are stored", len(stored))
	}
	for i, seq := range seqs {
		expect(t, stored[seq-1:seq], fmt.Sprint("a:", i))
	}
}

func TestFramesTakeTheLocalSocketIfThereIsOneAndItIsWanted(t *testing.T) {
	f := newFleet(t, "a")
	plain := must(client.New([]string{f.via["a"].addr}, client.Options{NoSocket: true}))
	defer plain.Close()
	for _, c := range []*client.Client{plain, f.Client, f.Client} {
		must(c.Append(f.ctx, batch("x")))
		must(c.Session("s").Next(f.ctx, nil))
	}
	if got, want := f.via["a"].socketDials.Load(), map[bool]int64{true: 2}[withSockets]; got != want {
		t.Errorf("the socket was dialled %d times, want %d", got, want)
	}
}

func TestACrowdOfSessionsOfWhichSomeGiveUpEachGetTheirOwnEventsOnce(t *testing.T) {
	f := newFleet(t, "a")
	const events = 20
	var wg sync.WaitGroup
	for i := range 100 {
		wg.Go(func() {
			story := fmt.Sprint("story-", i)
			must(f.Append(f.ctx, batch(slices.Repeat([]string{story}, events)...)))
			session := f.Session(story)
			req := &pb.AssemblePromptContextRequest{Scope: "all; story:" + story, MaxEvents: 1}
			var seqs []uint64
			for try := 0; len(seqs) < events && f.ctx.Err() == nil; try++ {
				ctx, cancel := context.WithTimeout(f.ctx, []time.Duration{time.Duration(i) * 20 * time.Microsecond, time.Minute}[try%2])
				resp, _ := session.Next(ctx, req)
				cancel()
				for _, e := range resp.GetEvents() {
					if e.GetStory() != story || len(seqs) > 0 && e.GetSeq() != seqs[len(seqs)-1]+1 {
						t.Errorf("after %v, %s is told %v", seqs, story, e)
					}
					seqs = append(seqs, e.GetSeq())
				}
			}
			if len(seqs) != events {
				t.Errorf("%s was told %v", story, seqs)
			}
		})
	}
	wg.Wait()
}

func TestARollingRestartUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	f := newFleet(t, "a", "b", "c")
	var mu sync.Mutex
	seen := map[string]map[string]int{"acknowledged": {}, "watched": {}, "told": {}, "stored": {}}
	note := func(how string, events ...string) (total int) {
		mu.Lock()
		defer mu.Unlock()
		for _, e := range events {
			seen[how][e]++
		}
		return len(seen[how])
	}

	var writers, readers sync.WaitGroup
	var finished atomic.Bool
	reading, stopReading := context.WithCancel(f.ctx)
	defer func() { finished.Store(true); writers.Wait(); stopReading(); readers.Wait() }()
	for w := range 8 {
		writers.Go(func() {
			for i := 0; !finished.Load(); i++ {
				story := fmt.Sprint(w, "-", i)
				resp, err := f.Append(f.ctx, batch(story))
				if err != nil {
					t.Error(err)
					return
				}
				note("acknowledged", resp.GetSled()+":"+story)
			}
		})
	}
	readers.Go(func() {
		for resp, err := range f.Watch(reading, nil) {
			if err != nil && reading.Err() == nil {
				t.Error(err)
			}
			note("watched", names(resp.GetEvents())...)
		}
	})
	readers.Go(func() {
		session, req := f.Session("s"), &pb.AssemblePromptContextRequest{Wait: durationpb.New(time.Minute), MaxBytes: 200_000}
		for resp, err := session.Next(reading, req); err == nil; resp, err = session.Next(reading, req) {
			note("told", names(resp.GetEvents())...)
		}
	})

	progress := func() {
		before := note("told")
		nodetest.Eventually(t, "more events flow", func() bool { return note("told") > before+50 })
	}
	for i, name := range []string{"a", "b", "c", "a"} {
		progress()
		if i%2 == 1 {
			f.via[name].cut() // abruptly, with calls in flight
		}
		f.via[name].stop()
		f.via[name].start()
	}
	progress()
	finished.Store(true)
	writers.Wait()
	f.cluster.Converge()
	total := note("stored", f.stored("a")...)
	nodetest.Eventually(t, "the readers catch up", func() bool { return note("watched") >= total && note("told") >= total })
	stopReading()
	readers.Wait()

	for how, times := range seen {
		for e := range seen["stored"] {
			if times[e] != 1 || len(times) != total {
				t.Fatalf("%s was %s %d times; %d of %d events in all", e, how, times[e], len(times), total)
			}
		}
	}
	if f.retries.Load() == 0 {
		t.Error("no call met a restart")
	}
}

func TestASessionWhoseRepliesAreLostIsToldEachEventOnce(t *testing.T) {
	f := newFleet(t, "a", "b")
	session := f.Session("s")
	// The first call relies on its request id, the second on its cursor.
	for _, step := range []struct{ from, to, story string }{{"a", "b", "x"}, {"b", "a", "y"}} {
		f.via[step.to].heal()
		f.via["a"].node.Log(step.story)
		f.cluster.Converge()
		var resp *pb.AssemblePromptContextResponse
		done := f.loseReply(step.from, func() (err error) { resp, err = session.Next(f.ctx, nil); return err }, func() bool {
			got, err := f.via[step.from].node.SessionClient.GetSession(f.ctx, &pb.GetSessionRequest{Session: "s"})
			return err == nil && got.GetSession().GetWaiting() == 0
		})
		if err := <-done; err != nil {
			t.Fatal(err)
		}
		expect(t, names(resp.GetEvents()), "a:"+step.story)
	}
	expect(t, names(must(session.Next(f.ctx, nil)).GetEvents()))

	f.via["a"].node.Log("z")
	f.cluster.Converge()
	expect(t, names(must(f.Session("s").Next(f.ctx, nil)).GetEvents()), "a:z")
}

func TestAFirstCallThatFailedCanBeMadeAgain(t *testing.T) {
	f := newFleet(t, "a")
	f.via["a"].node.Log("x")
	session := f.Session("s")
	ctx, cancel := context.WithCancel(f.ctx)
	done := f.loseReply("a", func() error { _, err := session.Next(ctx, nil); return err }, func() bool {
		_, err := f.via["a"].node.SessionClient.GetSession(f.ctx, &pb.GetSessionRequest{Session: "s"})
		return err == nil
	})
	cancel()
	if err := <-done; status.Code(err) != codes.Canceled {
		t.Fatalf("got %v", err)
	}
	f.via["a"].heal()
	expect(t, names(must(session.Next(f.ctx, nil)).GetEvents()), "a:x")
}

func TestAPeekMovesNothingUntilItIsCommitted(t *testing.T) {
	f := newFleet(t, "a")
	session, peek := f.Session("s"), &pb.AssemblePromptContextRequest{Peek: true}
	must(session.Next(f.ctx, nil))
	f.via["a"].node.Log("x")
	must(session.Next(f.ctx, peek))
	resp := must(session.Next(f.ctx, peek))
	expect(t, names(resp.GetEvents()), "a:x")
	if err := session.Commit(f.ctx, resp.GetCursor()); err != nil {
		t.Fatal(err)
	}
	expect(t, names(must(f.Session("s").Next(f.ctx, nil)).GetEvents()))
	expect(t, names(must(session.Next(f.ctx, nil)).GetEvents()))
}

func TestASessionResumedAwayFromItsHomeFlagsEveryRepeat(t *testing.T) {
	f := newFleet(t, "home", "away")
	must(f.Append(f.ctx, batch("1", "2", "3", "4")))
	f.cluster.Converge()
	f.cluster.Cut("home")
	expect(t, names(must(f.Session("s").Next(f.ctx, nil)).GetEvents()), "home:1", "home:2", "home:3", "home:4")
	f.via["home"].stop()

	resumed, one := f.Session("s"), &pb.AssemblePromptContextRequest{MaxEvents: 1}
	for _, want := range []string{"home:1", "home:2"} {
		resp := must(resumed.Next(f.ctx, one))
		expect(t, names(resp.GetEvents()), want)
		if !resp.GetMayRepeat() {
			t.Errorf("%s came again without may_repeat", want)
		}
	}
	f.via["home"].start()
	f.cluster.Heal()
	f.cluster.Converge()
	expect(t, names(must(resumed.Next(f.ctx, one)).GetEvents()))
}

func TestEveryCallLeavesANodeThatIsRetiredAndStillRuns(t *testing.T) {
	f := newFleet(t, "old", "new")
	connect := func() *client.Client {
		c := must(client.New([]string{f.via["old"].addr, f.via["new"].addr}, client.Options{}))
		t.Cleanup(func() { c.Close() })
		must(c.Node(f.ctx))
		return c
	}
	session := connect().Session("s")
	must(session.Next(f.ctx, nil))
	watch, stop := iter.Pull2(connect().Watch(f.ctx, nil))
	defer stop()
	opened, err, _ := watch()
	must(opened, err)
	must(f.cluster.Node("new").ClusterClient.RetireSled(f.ctx, &pb.RetireSledRequest{Name: "old"}))
	nodetest.Eventually(t, "old to hear", func() bool { return !f.cluster.Node("old").Roster.View().Self.Active() })

	if sled := must(f.Append(f.ctx, batch("x"))).GetSled(); sled != "new" {
		t.Errorf("logged on %q", sled)
	}
	first, second := must(session.Next(f.ctx, nil)), must(session.Next(f.ctx, nil))
	expect(t, names(append(first.GetEvents(), second.GetEvents()...)), "new:x")
	var watched []*pb.Event
	for len(watched) == 0 {
		resp, err, _ := watch()
		watched = must(resp, err).GetEvents()
	}
	expect(t, names(watched), "new:x")
}

func TestAStrictRefusalIsReturnedAndNotRetried(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.cluster.Cut("a")
	f.via["a"].stop()
	if _, err := f.Session("s").Next(f.ctx, &pb.AssemblePromptContextRequest{Strict: true}); status.Code(err) != codes.Unavailable {
		t.Errorf("got %v", err)
	}
}

func TestStubsRepeatReadsAndNeverOtherCalls(t *testing.T) {
	f := newFleet(t, "a", "b")
	done := f.loseReply("a", func() error { _, err := f.Events().AppendEvents(f.ctx, batch("x")); return err }, func() bool { return len(f.stored("b")) > 0 })
	if err := <-done; status.Code(err) != codes.Unavailable {
		t.Errorf("a write whose reply was lost: %v", err)
	}
	must(f.Events().AppendEvents(f.ctx, batch("y")))
	f.via["a"].heal()
	f.cluster.Converge()
	f.via["b"].cut()
	expect(t, names(must(f.Events().ListEvents(f.ctx, &pb.ListEventsRequest{})).GetEvents()), "a:x", "b:y")
}

func TestASilentNodeIsPassedOver(t *testing.T) {
	f := newFleet(t, "a", "b")
	f.via["a"].mute.Store(true)
	c := must(client.New([]string{f.via["a"].addr, f.via["b"].addr}, client.Options{}))
	defer c.Close()
	if sled := must(c.Append(f.ctx, batch("x"))).GetSled(); sled != "b" {
		t.Errorf("logged on %q", sled)
	}
}

func TestWithNoNodeErrorsNameTheAddressAndCloseEndsCalls(t *testing.T) {
	f := newFleet(t, "a")
	f.via["a"].stop()
	nodetest.Eventually(t, "Node fails", func() bool {
		_, err := f.Node(f.ctx)
		return status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), f.via["a"].addr)
	})
	short, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
	defer cancel()
	if _, err := f.Append(short, batch("x")); status.Code(err) != codes.DeadlineExceeded || !strings.Contains(err.Error(), "no node answers") || strings.Contains(err.Error(), "may or") {
		t.Errorf("at the deadline: %v", err)
	}
	done, before := make(chan error), f.retries.Load()
	go func() { _, err := f.Append(f.ctx, batch("x")); done <- err }()
	nodetest.Eventually(t, "the call is retrying", func() bool { return f.retries.Load() > before })
	f.Close()
	if err := <-done; status.Code(err) != codes.Canceled {
		t.Errorf("after Close: %v", err)
	}
}

func TestAWatchEndsWithARefusal(t *testing.T) {
	f := newFleet(t, "a")
	var got []string
	for _, err := range f.Watch(f.ctx, &pb.WatchEventsRequest{Scope: "nonsense"}) {
		got = append(got, status.Code(err).String())
	}
	expect(t, got, "InvalidArgument")
}

type tokenEcho struct {
	pb.UnimplementedClusterServiceServer
}

func (tokenEcho) GetNode(ctx context.Context, _ *pb.GetNodeRequest) (*pb.GetNodeResponse, error) {
	return &pb.GetNodeResponse{Name: strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")}, nil
}

func TestTheTokenIsSentOverTLS(t *testing.T) {
	g := grpc.NewServer()
	pb.RegisterClusterServiceServer(g, tokenEcho{})
	server := httptest.NewUnstartedServer(g)
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	c := must(client.New([]string{server.Listener.Addr().String()}, client.Options{Token: "s3cret", TLS: &tls.Config{RootCAs: roots}}))
	defer c.Close()
	expect(t, []string{must(c.Node(t.Context())).GetName()}, "Bearer s3cret")
}

func TestBadAddressesAndTokensAreRefused(t *testing.T) {
	for _, addrs := range [][]string{nil, {"host"}, {"host:"}, {"http://host:1"}, {"host:1", ""}} {
		if _, err := client.New(addrs, client.Options{}); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%q: %v", addrs, err)
		}
	}
	if _, err := client.New([]string{"host:1"}, client.Options{Token: "a\nb"}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a token with a line break: %v", err)
	}
}

func TestTheClientAndSledctlLinkNoStorageEngine(t *testing.T) {
	deps := string(must(exec.Command("go", "list", "-deps", ".", "../cmd/sledctl").Output()))
	for _, heavy := range []string{"automerge", "pebble", "sledmesh/crdt", "sledmesh/assemble", "tiktoken", "openai-go", "anthropic-sdk"} {
		if strings.Contains(deps, heavy) {
			t.Errorf("they import %s", heavy)
		}
	}
}

// BenchmarkAppend times durable appends of one event each, with the node in this process.
func BenchmarkAppend(b *testing.B) {
	for _, callers := range []int{1, 64} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			c := must(client.New([]string{nodetest.New(b, "a").Node("a").GRPCAddress}, client.Options{}))
			defer c.Close()
			var wg sync.WaitGroup
			var made atomic.Int64
			b.ResetTimer()
			for i := range callers {
				wg.Go(func() {
					for req := batch(fmt.Sprint(i)); made.Add(1) <= int64(b.N); {
						must(c.Append(b.Context(), req))
					}
				})
			}
			wg.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "appends/s")
		})
	}
}
