package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/testing/greedy"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// greedyRow times an ordinary caller while others try to take all of a node's memory.
func (l *lab) greedyRow() ([]figure, error) {
	n, err := l.startNode("sledd", "alpha", "--max-memory", "1GiB")
	if err != nil {
		return nil, err
	}
	requests, err := greedy.WorstRequests(l.shrink)
	if err != nil {
		return nil, err
	}
	ctx, hangUp := context.WithCancel(l.ctx)
	defer hangUp()
	target := greedy.Target{GRPC: n.address, HTTP: l.firstHTTP}
	watchers := l.count(5000)
	if err := target.StallWatchers(ctx, watchers); err != nil {
		return nil, err
	}
	if err := l.pause(5 * l.round); err != nil { // the watchers' sockets are still filling
		return nil, err
	}
	var refusals int
	flooded := make(chan error, 1)
	start := time.Now()
	go func() {
		var err error
		refusals, err = target.Flood(ctx, requests, 20)
		flooded <- err
	}()
	times, err := l.timeOrdinaryCalls(n, func() bool { return len(flooded) > 0 })
	if err != nil {
		return nil, err
	}
	peak, err := n.megabytes(residentPeak)
	return []figure{
		{
			Name: "p99", Ours: times.quantile(0.99), Unit: "ms", goal: "100 ms",
			detail: fmt.Sprintf("%d calls; median %s ms, slowest %s ms",
				len(times), number(times.median()), number(slices.Max(times))),
		},
		{
			Name: "resident", Ours: peak, Unit: "MB", goal: "1,074 MB",
			detail: fmt.Sprintf("at its peak, with %d stalled watchers; 20 requests took %v and %d refusals",
				watchers, time.Since(start).Round(time.Second), refusals),
		},
	}, errors.Join(err, <-flooded)
}

// timeOrdinaryCalls appends an event and reads it through a session, every 10 ms until done. It
// returns each call's time in milliseconds.
func (l *lab) timeOrdinaryCalls(n *node, done func() bool) (times samples, err error) {
	session := n.Session("ordinary")
	news := &pb.AssemblePromptContextRequest{Scope: "all; story:ordinary", Start: pb.Start_START_NOW}
	if _, err := session.Next(l.ctx, news); err != nil {
		return nil, err
	}
	event := &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "ordinary", ToStage: "qa"}}}
	for len(times) == 0 || !done() {
		start := time.Now()
		if _, err := n.Append(l.ctx, event); err != nil {
			return nil, err
		}
		appended := time.Now()
		told, err := session.Next(l.ctx, news)
		if err != nil {
			return nil, err
		}
		if len(told.GetLines()) != 1 {
			return nil, fmt.Errorf("the session was told of %d events, not 1", len(told.GetLines()))
		}
		times = append(times, milliseconds(appended.Sub(start)), milliseconds(time.Since(appended)))
		if err := l.pause(10 * time.Millisecond); err != nil {
			return nil, err
		}
	}
	return times, nil
}
