package main

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// searchRow times lists that must look at the whole of a long log. Each wants only its first or its last event.
func (l *lab) searchRow() ([]figure, error) {
	count := l.count(1_000_000)
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return nil, err
	}
	first := &pb.Event{Project: "web", Story: "9999_first", Note: "The cache is stale."}
	last := &pb.Event{Project: "web", Story: "9999_story", Note: "Connection refused."}
	last.Time = timestamppb.New(time.Now().Add(time.Hour))
	_, err = n.Append(l.ctx, &pb.AppendEventsRequest{Events: []*pb.Event{first}})
	if err == nil {
		err = l.sledmesh(n).load(0, count)
	}
	if err == nil {
		_, err = n.Append(l.ctx, &pb.AppendEventsRequest{Events: []*pb.Event{last}})
	}
	if err != nil {
		return nil, err
	}
	var figures []figure
	for _, list := range []struct {
		name string
		req  *pb.ListEventsRequest
		want *pb.Event
	}{
		{"text", &pb.ListEventsRequest{Search: "connection REFUSED"}, last},
		{"narrow filter", &pb.ListEventsRequest{Scope: "story:web/9999_story"}, last},
		{"since", &pb.ListEventsRequest{Since: last.GetTime()}, last},
		{"tail", &pb.ListEventsRequest{Search: "is stale", Tail: 20}, first},
	} {
		times, err := l.timeList(n, list.req, list.want)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", list.name, err)
		}
		figures = append(figures, figure{
			Name: list.name, Ours: times.median(), Unit: "ms", goal: "250 ms",
			detail: fmt.Sprintf("one of %d events: %v ms", count, times),
		})
	}
	return figures, nil
}

// timeList returns the milliseconds of each round's call, which must give just one event.
func (l *lab) timeList(n *node, req *pb.ListEventsRequest, want *pb.Event) (times samples, err error) {
	for range l.rounds {
		start := time.Now()
		resp, err := n.Events().ListEvents(l.ctx, req)
		times = append(times, milliseconds(time.Since(start)))
		if err != nil {
			return nil, err
		}
		if got := resp.GetEvents(); len(got) != 1 || payloadOf(got[0]) != payloadOf(want) {
			return nil, fmt.Errorf("the list has %d events, and not just that of %s", len(got), want.GetStory())
		}
	}
	return times, nil
}
