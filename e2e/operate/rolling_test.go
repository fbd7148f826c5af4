package operate

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/e2e/harness"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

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

func (y *tally) reach(t *testing.T, what string, size int) {
	t.Helper()
	harness.Eventually(t, what, func() error {
		if n := y.size(); n < size {
			return fmt.Errorf("it has %d events of %d", n, size)
		}
		return nil
	})
}

func TestARollingRestartUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	nodes := harness.Cluster(t, "gateway", "alpha", "beta")
	writing, stopWriting := context.WithCancel(t.Context())
	reading, stopReading := context.WithCancel(t.Context())
	var writers, readers sync.WaitGroup
	stop := func() {
		stopWriting()
		stopReading()
		writers.Wait()
		readers.Wait()
	}
	defer stop()

	// Each node is some client's first choice, for appends, a session and a watch.
	var logged tally
	var next atomic.Int64
	views := map[string]*tally{}
	for i, node := range nodes {
		c := harness.Client(t, slices.Concat(nodes[i:], nodes[:i])...)
		for _, sled := range []string{"", nodes[(i+1)%len(nodes)].Name} {
			writers.Go(func() {
				for pace := time.Tick(5 * time.Millisecond); writing.Err() == nil; <-pace {
					event := &pb.Event{Story: fmt.Sprint("story-", next.Add(1)), ToStage: "coding"}
					if _, err := c.Append(reading, &pb.AppendEventsRequest{Sled: sled, Events: []*pb.Event{event}}); err != nil {
						t.Errorf("append to %q: %v", sled, err)
						return
					}
					logged.add(event)
				}
			})
		}
		told, watched := &tally{}, &tally{}
		views["the session that began on "+node.Name], views["the watch that began on "+node.Name] = told, watched
		session := c.Session(node.Name)
		readers.Go(func() {
			for reading.Err() == nil {
				news, err := session.Next(reading, &pb.AssemblePromptContextRequest{Wait: durationpb.New(time.Second)})
				if err != nil && reading.Err() == nil {
					t.Errorf("next: %v", err)
					return
				}
				told.add(news.GetEvents()...)
			}
		})
		readers.Go(func() {
			for news, err := range c.Watch(reading, &pb.WatchEventsRequest{}) {
				if err != nil && reading.Err() == nil {
					t.Errorf("watch: %v", err)
				}
				watched.add(news.GetEvents()...)
			}
		})
	}
	flow := func() {
		size := logged.size() + 100
		for name, view := range views {
			view.reach(t, name, size)
		}
	}

	flow()
	for _, node := range nodes {
		node.Restart()
		flow()
	}
	stopWriting()
	writers.Wait()
	harness.Converge(t, nodes...)
	for name, view := range views {
		view.reach(t, name, logged.size())
	}
	stop()

	for name, view := range views {
		for story := range logged.seen {
			if view.seen[story] != 1 {
				t.Fatalf("%s got %s %d times", name, story, view.seen[story])
			}
		}
	}
	var reply pb.ListSledsResponse
	nodes[0].CtlJSON(&reply, "sleds")
	stored := 0
	for _, sled := range reply.GetSleds() {
		stored += int(sled.GetEvents())
	}
	if stored != logged.size() {
		t.Errorf("%d appends stored %d events", logged.size(), stored)
	}
}
