package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The rows in this file measure what some callers cost the others.

// waitersRow compares appends on a node that has many waiting calls and watches with those on one that has none.
func (l *lab) waitersRow() ([]figure, error) {
	crowded, crowdedErr := l.startNode("sledd", "alpha")
	quiet, err := l.startNode("sledd", "alpha")
	if err := errors.Join(crowdedErr, err); err != nil {
		return nil, err
	}
	pairs := l.count(5000)
	ended, err := l.startWaiters(crowded, pairs)
	if err != nil {
		return nil, err
	}
	with, without := l.sledmesh(crowded), l.sledmesh(quiet)
	with.name, without.name = fmt.Sprintf("beside %d waiters", 2*pairs), "alone"
	var figures []figure
	for _, callers := range []int{1, 64} {
		both := []contender{with.appending(callers, 1), without.appending(callers, 1)}
		raced, err := l.race("0.9 x", callers, 1, both)
		if err != nil {
			return nil, err
		}
		if _, err := with.readBack(); err != nil { // The next race must not count what -profile has logged.
			return nil, err
		}
		raced[0].Name = fmt.Sprint("append-", callers)
		figures = append(figures, raced...)
	}
	if n := ended.Load(); n > 0 {
		return nil, fmt.Errorf("%d waiters ended early", n)
	}
	// Each session was written when its call began. One that was written again would have a mark.
	for i := range min(pairs, 100) {
		at, err := l.position(crowded, sessionName(i))
		if err != nil || at != 0 {
			return nil, errors.Join(err, fmt.Errorf("a waiting session was advanced over %d events", at))
		}
	}
	return figures, nil
}

// startWaiters starts pairs of a waiting call and a watch, each pair for a story that gets no events.
// The result counts those that have ended.
func (l *lab) startWaiters(n *node, pairs int) (*atomic.Int64, error) {
	ctx, cancel := context.WithCancel(l.ctx)
	var ended atomic.Int64
	var running sync.WaitGroup
	l.atEnd(func() {
		cancel()
		running.Wait()
	})
	for i := range pairs {
		scope := fmt.Sprintf("story:elsewhere-%d", i)
		watch, err := n.Events().WatchEvents(ctx, &pb.WatchEventsRequest{Scope: scope})
		if err == nil {
			_, err = watch.Recv()
		}
		if err != nil {
			return nil, err
		}
		running.Go(func() {
			_, _ = watch.Recv() // any outcome is counted
			ended.Add(1)
		})
		running.Go(func() {
			_, _ = n.Sessions().AssemblePromptContext(ctx, &pb.AssemblePromptContextRequest{
				Session: sessionName(i), Scope: scope, Wait: durationpb.New(10 * time.Minute),
			})
			ended.Add(1)
		})
	}
	return &ended, l.awaitSessions(n, pairs, "")
}

// busyRow keeps one session busy through two members, and meanwhile hands other sessions back and forth.
func (l *lab) busyRow() ([]figure, error) {
	nodes, err := l.cluster(2)
	if err != nil {
		return nil, err
	}
	events, callers := l.count(2_000_000), l.count(3000)
	if err := errors.Join(l.sledmesh(nodes[0]).load(0, events), l.awaitEvents(nodes[1], events)); err != nil {
		return nil, err
	}
	var told atomic.Int64
	busy := make(chan error, 1)
	go func() {
		busy <- together(callers, func(caller int) error {
			resp, err := nodes[caller%2].Sessions().AssemblePromptContext(l.ctx, &pb.AssemblePromptContextRequest{
				Session: "busy", Digest: true, Strict: true,
			})
			told.Add(int64(len(resp.GetEvents())) + int64(resp.GetOmitted()))
			return errors.Join(err, noneDown(resp))
		})
	}()
	var times samples
	for i := 0; i < 2 || len(busy) == 0; i++ {
		start := time.Now()
		resp, err := nodes[i%2].Sessions().AssemblePromptContext(l.ctx, &pb.AssemblePromptContextRequest{
			Session: "other", Strict: true, MaxEvents: 1,
		})
		if err := errors.Join(err, noneDown(resp)); err != nil {
			return nil, fmt.Errorf("another session's strict call: %w", errors.Join(err, <-busy))
		}
		times = append(times, milliseconds(time.Since(start)))
	}
	if err := <-busy; err != nil || told.Load() != int64(events) {
		return nil, errors.Join(err, fmt.Errorf("the busy session was told of %d of %d events", told.Load(), events))
	}
	return []figure{{
		Name: "other session p99", Ours: times.quantile(0.99), Unit: "ms", goal: "none refused, none down",
		detail: fmt.Sprintf("%d strict calls, each a hand-over, beside %d callers and a digest of %d events",
			len(times), callers, events),
	}}, nil
}

func noneDown(resp *pb.AssemblePromptContextResponse) error {
	if down := resp.GetCoverage().GetDown(); len(down) > 0 {
		return fmt.Errorf("%v was called down", down)
	}
	return nil
}
