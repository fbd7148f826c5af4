// Package load keeps a cluster busy while a test restarts its nodes, and then checks that every
// reader got every event exactly once.
package load

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/e2e/harness"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Load is a set of clients. Each node is the first choice of one, which appends to that node
// and to the next, follows a session, and watches. Every event has a story of its own.
type Load struct {
	t     *testing.T
	nodes []*harness.Node

	stopWriting, stopAll context.CancelFunc
	writers, readers     sync.WaitGroup

	lastStory    atomic.Int64
	acknowledged tally
	// received has a tally for each reader, by its description.
	received map[string]*tally
}

// Start starts the clients of a cluster that holds no events yet, and returns once events are flowing.
func Start(t *testing.T, nodes []*harness.Node) *Load {
	t.Helper()
	l := &Load{t: t, nodes: nodes, received: map[string]*tally{}}
	running, stopAll := context.WithCancel(t.Context())
	writing, stopWriting := context.WithCancel(running)
	l.stopAll = stopAll
	l.stopWriting = stopWriting
	for i, node := range nodes {
		c := harness.Client(t, slices.Concat(nodes[i:], nodes[:i])...)
		for _, sled := range []string{"", nodes[(i+1)%len(nodes)].Name} {
			l.writers.Go(func() { l.write(running, writing.Done(), c, sled) })
		}
		session := c.Session(node.Name)
		told := l.newReader("the session that began on " + node.Name)
		l.readers.Go(func() { l.follow(running, session, told) })
		watched := l.newReader("the watch that began on " + node.Name)
		l.readers.Go(func() { l.watch(running, c, watched) })
	}
	t.Cleanup(l.stop)
	l.Flow()
	return l
}

func (l *Load) newReader(description string) *tally {
	l.received[description] = &tally{}
	return l.received[description]
}

// write appends until stop closes. It finishes the append that it has begun, so that the count is exact.
func (l *Load) write(ctx context.Context, stop <-chan struct{}, c *client.Client, sled string) {
	for pace := time.Tick(5 * time.Millisecond); ; {
		select {
		case <-stop:
			return
		case <-pace:
		}
		event := &pb.Event{Story: fmt.Sprint("story-", l.lastStory.Add(1)), ToStage: "coding"}
		if _, err := c.Append(ctx, &pb.AppendEventsRequest{Sled: sled, Events: []*pb.Event{event}}); err != nil {
			l.t.Errorf("append to %q: %v", sled, err)
			return
		}
		l.acknowledged.add(event)
	}
}

func (l *Load) follow(ctx context.Context, session *client.Session, told *tally) {
	for ctx.Err() == nil {
		news, err := session.Next(ctx, &pb.AssemblePromptContextRequest{Wait: durationpb.New(time.Second)})
		if err != nil && ctx.Err() == nil {
			l.t.Errorf("next: %v", err)
			return
		}
		told.add(news.GetEvents()...)
	}
}

func (l *Load) watch(ctx context.Context, c *client.Client, watched *tally) {
	for news, err := range c.Watch(ctx, &pb.WatchEventsRequest{}) {
		if err != nil && ctx.Err() == nil {
			l.t.Errorf("watch: %v", err)
		}
		watched.add(news.GetEvents()...)
	}
}

// Flow waits until every reader has caught up, and has had a hundred more events.
func (l *Load) Flow() {
	l.t.Helper()
	l.waitForReaders(l.acknowledged.size() + 100)
}

func (l *Load) waitForReaders(events int) {
	l.t.Helper()
	for reader, got := range l.received {
		harness.Eventually(l.t, reader, func() error {
			if n := got.size(); n < events {
				return fmt.Errorf("it has %d events of %d", n, events)
			}
			return nil
		})
	}
}

func (l *Load) stop() {
	l.stopAll()
	l.writers.Wait()
	l.readers.Wait()
}

// Finish stops the clients. It fails the test unless each acknowledged event was stored once,
// and reached each reader once.
func (l *Load) Finish() {
	l.t.Helper()
	l.stopWriting()
	l.writers.Wait()
	harness.Converge(l.t, l.nodes...)
	l.waitForReaders(l.acknowledged.size())
	l.stop()

	for reader, got := range l.received {
		for story := range l.acknowledged.seen {
			if got.seen[story] != 1 {
				l.t.Fatalf("%s got %s %d times", reader, story, got.seen[story])
			}
		}
	}
	var reply pb.ListSledsResponse
	l.nodes[0].CtlJSON(&reply, "sleds")
	stored := 0
	for _, sled := range reply.GetSleds() {
		stored += int(sled.GetEvents())
	}
	if stored != l.acknowledged.size() {
		l.t.Errorf("%d appends stored %d events", l.acknowledged.size(), stored)
	}
	l.t.Logf("%d readers each got %d events once", len(l.received), stored)
}

// tally counts how often each story was seen.
type tally struct {
	mu   sync.Mutex
	seen map[string]int
}

func (y *tally) add(events ...*pb.Event) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.seen == nil {
		y.seen = map[string]int{}
	}
	for _, e := range events {
		y.seen[e.GetStory()]++
	}
}

func (y *tally) size() int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return len(y.seen)
}
