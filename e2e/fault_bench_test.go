package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// timings is how long each round's measured part took.
type timings []time.Duration

func (ts timings) report(b *testing.B, name string) {
	slices.Sort(ts)
	b.ReportMetric(ts[len(ts)/2].Seconds()*1000, name+"median-ms")
	b.ReportMetric(ts[len(ts)*99/100].Seconds()*1000, name+"p99-ms")
	b.ReportMetric(ts[len(ts)-1].Seconds()*1000, name+"max-ms")
	b.ReportMetric(0, "ns/op")
}

// timeCall reads the session's next event.
func (ts *timings) timeCall(b *testing.B, d direct, flagged bool) {
	start := time.Now()
	resp, err := d.AssemblePromptContext(b.Context(), &pb.AssemblePromptContextRequest{Session: "s", MaxEvents: 1})
	*ts = append(*ts, time.Since(start))
	if err != nil || len(resp.GetEvents()) != 1 || resp.GetMayRepeat() != flagged {
		b.Fatalf("got %v (%v)", resp, err)
	}
}

// backlogged returns two real processes with events for so many calls.
func backlogged(b *testing.B, calls int) (alpha, beta *harness.Node) {
	nodes := harness.Cluster(b, "alpha", "beta")
	for stories := range slices.Chunk(numbered("e", 1, calls), 10_000) {
		appendStories(b, nodes[0], stories...)
	}
	harness.Converge(b, nodes...)
	return nodes[0], nodes[1]
}

// Each round is a call that has to fetch the session, and then one that has not.
func BenchmarkFaultHandOver(b *testing.B) {
	alpha, beta := backlogged(b, 2*b.N)
	nodes := []direct{dialDirect(b, beta), dialDirect(b, alpha)}
	var moving, staying timings
	for i := range b.N {
		moving.timeCall(b, nodes[i%2], false)
		staying.timeCall(b, nodes[i%2], false)
	}
	moving.report(b, "hand-over-")
	staying.report(b, "at-home-")
}

// Each round is the first call after the home was killed, or frozen with its connections open.
func BenchmarkFaultCallWithoutTheHome(b *testing.B) {
	for name, fault := range map[string]struct{ begin, end func(*harness.Node) }{
		"down": {func(n *harness.Node) { n.Kill() }, (*harness.Node).Start},
		"silent": {func(n *harness.Node) {
			n.Pause()
			time.Sleep(20 * time.Millisecond) // a signal takes a moment to stop every thread
		}, func(n *harness.Node) { n.Resume() }},
	} {
		b.Run(name, func(b *testing.B) {
			alpha, beta := backlogged(b, 2*b.N)
			d := dialDirect(b, beta)
			var took timings
			for range b.N {
				new(timings).timeCall(b, dialDirect(b, alpha), false) // which brings it home
				harness.Converge(b, alpha, beta)
				fault.begin(alpha)
				took.timeCall(b, d, true)
				fault.end(alpha)
				harness.Converge(b, alpha, beta)
			}
			took.report(b, "")
		})
	}
}

// Four nodes in this process are split in two for long enough that redialling is
// at its slowest. Each logs 1,000 events, and serves 100 sessions, meanwhile.
func BenchmarkFaultHealing(b *testing.B) {
	names := numbered("sled", 1, 4)
	c := nodetest.New(b, names...)
	var took timings
	for round := range b.N {
		c.Cut(names[:2]...)
		for _, name := range names {
			n := c.Node(name)
			n.Log(numbered("e", 1, 1000)...)
			for i := range 100 {
				if _, err := n.Sessions.Context(b.Context(), &pb.AssemblePromptContextRequest{Session: fmt.Sprint(i), MaxEvents: 10}); err != nil {
					b.Fatal(err)
				}
			}
		}
		time.Sleep(3*time.Second + time.Duration(round%10)*100*time.Millisecond)
		start := time.Now()
		c.Heal()
		c.Converge()
		took = append(took, time.Since(start))
	}
	took.report(b, "")
}
