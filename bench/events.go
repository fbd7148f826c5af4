package main

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	eventBytes = 200
	stories    = 1000
	// poolSize events are made beforehand and used in turn, so that making them is not measured.
	poolSize = 1 << 14
	// perRead is how many events a context call reads.
	perRead = 10
)

// events and payloads are the same 200 bytes of text: in fields for sledmesh, and in one piece for the peers.
var events, payloads = makePool()

func makePool() ([]*pb.Event, []string) {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 ."
	stages := []string{"backlog", "coding", "review", "merged"}
	random := rand.New(rand.NewPCG(1, 2))
	events, payloads := make([]*pb.Event, poolSize), make([]string, poolSize)
	for i := range events {
		e := &pb.Event{
			Project: "web", Story: fmt.Sprintf("%04d_story", random.IntN(stories)),
			FromStage: stages[i%len(stages)], ToStage: stages[(i+1)%len(stages)], Label: "DepsMet",
		}
		note := make([]byte, eventBytes-len(payloadOf(e))) // random, so that compression flatters nobody
		for j := range note {
			note[j] = letters[random.IntN(len(letters))]
		}
		e.Note = string(note)
		events[i], payloads[i] = e, payloadOf(e)
	}
	return events, payloads
}

func payloadOf(e *pb.Event) string {
	return e.GetProject() + e.GetStory() + e.GetFromStage() + e.GetToStage() + e.GetLabel() + e.GetNote()
}

// eventsFrom returns n events, starting with the one numbered first.
func eventsFrom(first, n int) []*pb.Event {
	if at := first % poolSize; at+n <= poolSize {
		return events[at : at+n]
	}
	batch := make([]*pb.Event, n)
	for i := range batch {
		batch[i] = events[(first+i)%poolSize]
	}
	return batch
}

// tally is equal for two sets of payloads if they are the same, in any order.
type tally struct {
	count int
	sum   uint64
}

var tallySeed = maphash.MakeSeed()

func (t *tally) add(payload string) {
	t.count++
	t.sum += maphash.String(tallySeed, payload)
}

func (t *tally) addFrom(first, n int) {
	for i := range n {
		t.add(payloads[(first+i)%poolSize])
	}
}

func (t tally) mustBe(written tally) error {
	if t != written {
		return fmt.Errorf("the %d events read back are not the %d written", t.count, written.count)
	}
	return nil
}

// checkRead compares what a reader got with the perRead events from first on.
func checkRead(first, got int, matches func(i, number int) bool) error {
	if got != perRead {
		return fmt.Errorf("a read gave %d events, not %d", got, perRead)
	}
	for i := range perRead {
		if !matches(i, (first+i)%poolSize) {
			return fmt.Errorf("a read gave another event in place of number %d", first+i)
		}
	}
	return nil
}
