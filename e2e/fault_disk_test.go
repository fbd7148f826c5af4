package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/e2e/harness"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestANearlyFullDiskIsAnErrorThatMovesNoMarks(t *testing.T) {
	t.Parallel()
	alpha := harness.Start(t, harness.Options{Name: "alpha"})
	appendStories(t, alpha, "kept")
	alpha.Args = []string{"--min-free-mib", "4000000000"}
	alpha.Restart()
	d := dialDirect(t, alpha)
	_, appendErr := d.AppendEvents(t.Context(), batchOf("refused"))
	_, readErr := d.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "s"})
	if status.Code(appendErr) != codes.ResourceExhausted || status.Code(readErr) != codes.ResourceExhausted {
		t.Fatalf("the append got %v, and the read %v", appendErr, readErr)
	}
	comesToHold(t, []string{"kept"}, alpha)
	alpha.Args = nil
	alpha.Restart()
	isToldOf(t, alpha, "s", "kept")
}

// A limit on the size of files makes the kernel fail a write part-way, as a full disk does.
func TestAFailedWriteIsAnErrorAndAllThatWasAcknowledgedSurvives(t *testing.T) {
	for name, call := range map[string]func(*testing.T, direct) ([]string, error){
		"append": func(t *testing.T, d direct) ([]string, error) {
			story := fmt.Sprint(rand.Uint64())
			_, err := d.AppendEvents(t.Context(), batchOf(story))
			return []string{story}, err
		},
		"read": func(t *testing.T, d direct) ([]string, error) {
			resp, err := d.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "s", MaxEvents: 1})
			return storyNames(resp.GetEvents()), err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			alpha := harness.Start(t, harness.Options{Name: "alpha", Port: harness.FreePort(t)})
			unread := numbered("e", 1, 1000)
			appendStories(t, alpha, unread...)
			alpha.Restart() // which moves them out of Pebble's log
			alpha.Stop()
			limited := alpha.Command()
			limited.Args = append([]string{"sh", "-c", `ulimit -f 32 && exec "$@"`, "sh"}, limited.Args...)
			alpha.Process = limited.Start(t)
			alpha.WaitLog(`"msg":"ready"`)

			d := dialDirect(t, alpha)
			for calls := 0; ; calls++ {
				stories, err := call(t, d)
				if err != nil && calls > 0 && strings.Contains(err.Error(), "a write to the disk") {
					break
				}
				if err != nil || calls == 1000 {
					t.Fatalf("call %d: %v", calls, err)
				}
				if name == "append" {
					unread = append(unread, stories...)
				} else {
					unread = slices.DeleteFunc(unread, func(s string) bool { return slices.Contains(stories, s) })
				}
			}
			if code := alpha.Wait(); code != 1 || !strings.Contains(alpha.Logs(), "fix the disk and restart") {
				t.Fatalf("the node ended with status %d", code)
			}
			alpha.Start()
			isToldOf(t, alpha, "s", unread...)
		})
	}
}

// flipBytes damages a data directory's files of a kind, a third of the way in: each
// that is over half the size of the largest.
func flipBytes(t *testing.T, dir, pattern string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "db", pattern))
	files, largest := map[string][]byte{}, 0
	for _, path := range paths {
		b, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files[path], largest = b, max(largest, len(b))
	}
	if largest == 0 {
		t.Fatalf("%s has no %s", dir, pattern)
	}
	for path, b := range files {
		if len(b) <= largest/2 {
			continue
		}
		b[len(b)/3] ^= 0x10
		if err := os.WriteFile(path, b, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAFlippedByteIsReportedAndNotPassedOnAndTheNodeIsRebuiltFromPeers(t *testing.T) {
	gateway, alpha, beta := faultCluster(t)
	beta.Stop()
	stories := numbered("e", 1, 200)
	req := largestBatch(stories)
	req.Copies = 2
	appendBatch(t, alpha, req)
	alpha.Ctl("stories") // with the stories indexed, a start reads no event
	gateway.Stop()
	alpha.Restart()
	alpha.Stop()
	flipBytes(t, alpha.Dir, "*.sst") // the events, and the index of stories, which is as large

	alpha.Start()
	d := dialDirect(t, alpha)
	_, eventsErr := heldEvents(t, d)
	_, storiesErr := d.ListStories(t.Context(), &pb.ListStoriesRequest{PageSize: 200})
	for what, err := range map[string]error{"events": eventsErr, "stories": storiesErr} {
		if status.Code(err) != codes.DataLoss || !strings.Contains(err.Error(), "join it again") {
			t.Fatalf("listing the damaged %s: %v", what, err)
		}
	}
	if metricAt(t, alpha.HTTP, "sledmesh_disk_corruptions_total") == 0 {
		t.Error("the damage was not counted")
	}
	comesToList(t, alpha, "alpha", "damaged", withNotice("damaged data"))
	beta.Start()
	comesToList(t, beta, "alpha", "damaged", withNotice("damaged data"))
	gateway.Start()
	comesToHold(t, stories, beta)

	alpha.Stop()
	flipBytes(t, alpha.Dir, "MANIFEST-*")
	refusesToStart(t, alpha, "damaged data on disk", "join it again")

	alpha.Dir, alpha.Join = t.TempDir(), gateway.Invite()
	alpha.Start()
	comesToHold(t, stories, alpha)
	for _, n := range []*harness.Node{alpha, beta} {
		events, err := heldEvents(t, dialDirect(t, n))
		if err != nil || !slices.EqualFunc(events, req.GetEvents(), func(a, b *pb.Event) bool { return a.GetNote() == b.GetNote() }) {
			t.Errorf("%s does not hold the notes that were logged (%v)", n.Name, err)
		}
	}
}

var killRounds = flag.Int("kills", 4, "rounds of kill -9 under load")

// load is callers of the Go client that write and read without a pause.
type load struct {
	mu                 sync.Mutex
	acknowledged, told []string
	writes             atomic.Int64
}

func (l *load) write(ctx context.Context, t *testing.T, stop *atomic.Bool, name string, nodes []*harness.Node, sled string) func() {
	c := harness.Client(t, nodes...)
	return func() {
		for i := 0; !stop.Load(); i++ {
			stories := numbered(fmt.Sprint(name, "-", i, "-"), 1, 1+i%4)
			req := batchOf(stories...)
			req.Sled, req.RequestId = sled, stories[0]
			_, err := c.Append(ctx, req)
			for status.Code(err) == codes.Unavailable && ctx.Err() == nil {
				_, err = c.Append(ctx, req)
			}
			if err != nil {
				t.Errorf("append to %s: %v", sled, err)
				return
			}
			l.mu.Lock()
			l.acknowledged = append(l.acknowledged, stories...)
			l.mu.Unlock()
			l.writes.Add(1)
		}
	}
}

func (l *load) read(ctx context.Context, t *testing.T, nodes []*harness.Node) func() {
	session := harness.Client(t, nodes...).Session("s")
	return func() {
		req := &pb.AssemblePromptContextRequest{Cursor: "start", MaxBytes: 256 << 10, Wait: durationpb.New(time.Second)}
		for ; ; req.Cursor = "" {
			resp, err := session.Next(ctx, req)
			if ctx.Err() != nil {
				return
			}
			if err != nil || resp.GetMayRepeat() {
				t.Errorf("read: %v, with may_repeat %v", err, resp.GetMayRepeat())
				return
			}
			l.mu.Lock()
			l.told = append(l.told, storyNames(resp.GetEvents())...)
			l.mu.Unlock()
		}
	}
}

func TestKillingNodesUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	nodes := harness.Cluster(t, "gateway", "alpha", "beta")
	ctx, cancel := context.WithCancel(t.Context())
	var l load
	var stop atomic.Bool
	var writers, reader sync.WaitGroup
	defer func() {
		stop.Store(true)
		cancel()
		writers.Wait()
		reader.Wait()
	}()
	for i, n := range nodes {
		writers.Go(l.write(ctx, t, &stop, fmt.Sprint("direct", i), nodes[i:i+1], n.Name))
	}
	writers.Go(l.write(ctx, t, &stop, "forwarded", nodes, "beta"))
	reader.Go(l.read(ctx, t, nodes))

	for round := 0; round < *killRounds && !t.Failed(); round++ {
		goal := l.writes.Load() + 20 + rand.Int64N(100)
		harness.Eventually(t, "more appends", func() error {
			if writes := l.writes.Load(); writes < goal {
				return fmt.Errorf("%d of %d", writes, goal)
			}
			return nil
		})
		victims := nodes[round%4%3:][:1]
		if round%4 == 3 {
			victims = nodes
		}
		for _, n := range victims {
			n.Kill()
		}
		for _, n := range victims {
			n.Start()
		}
	}
	stop.Store(true)
	defer time.AfterFunc(2*harness.Patience, cancel).Stop()
	writers.Wait()
	comesToHold(t, l.acknowledged, nodes...)
	harness.Eventually(t, "the reader to be told of each event once", func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		return differ(l.told, l.acknowledged)
	})
	t.Logf("%d rounds, %d events", *killRounds, len(l.acknowledged))
}
