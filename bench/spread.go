package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// spreadPace is the time between two events.
const spreadPace = time.Millisecond

func (l *lab) spreadRow() ([]figure, error) {
	var figures []figure
	for i, size := range []int{3, l.nodes} {
		delays, cores, err := l.spreadOurs(size)
		if err != nil {
			return nil, err
		}
		l.clear()
		f := figure{
			Name: fmt.Sprintf("p99, %d nodes", size), Ours: delays.quantile(0.99), Unit: "ms",
			goal:   []string{"10 ms", "50 ms"}[i],
			detail: fmt.Sprintf("sledmesh %v ms, servers %s cores", delays, number(cores)),
		}
		if i == 0 && slices.Contains(l.peers, "jetstream") {
			delays, cores, err = l.spreadJetStream(size)
			if err != nil {
				return nil, fmt.Errorf("JetStream: %w", err)
			}
			l.clear()
			f.Peer = delays.quantile(0.99)
			f.detail += fmt.Sprintf("; JetStream %v ms, servers %s cores", delays, number(cores))
		}
		figures = append(figures, f)
	}
	return figures, nil
}

func (l *lab) spreadOurs(size int) (samples, float64, error) {
	nodes, err := l.cluster(size)
	if err != nil {
		return nil, 0, err
	}
	s := l.sledmesh(nodes[0])
	for _, n := range nodes[1:] {
		s.servers = append(s.servers, n.process)
	}
	return l.spread(s, func(ctx context.Context, saw func(string) bool) error {
		for resp, err := range nodes[size-1].Watch(ctx, &pb.WatchEventsRequest{}) {
			if err != nil {
				return err
			}
			for _, e := range resp.GetEvents() {
				if !saw(payloadOf(e)) {
					return nil
				}
			}
		}
		return nil
	})
}

func (l *lab) spreadJetStream(size int) (samples, float64, error) {
	servers, clients, err := l.natsCluster(size)
	if err != nil {
		return nil, 0, err
	}
	consumer, err := clients[size-1].OrderedConsumer(l.ctx, subject, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return nil, 0, err
	}
	s := system{servers: servers, append: func(first, _ int) error {
		_, err := clients[0].Publish(l.ctx, subject, []byte(payloads[first%poolSize]))
		return err
	}}
	return l.spread(s, func(ctx context.Context, saw func(string) bool) error {
		messages, err := consumer.Messages()
		if err != nil {
			return err
		}
		defer messages.Stop()
		defer context.AfterFunc(ctx, messages.Stop)()
		for {
			if m, err := messages.Next(); err != nil || !saw(string(m.Data())) {
				return err
			}
		}
	})
}

// spread appends on a schedule, whether or not earlier appends have returned. It returns the
// milliseconds from the start of each append until the watcher saw it, leaving out a round of
// warm-up, and the cores that the servers used. watch must run until saw returns false.
func (l *lab) spread(
	s system, watch func(ctx context.Context, saw func(payload string) bool) error,
) (delays samples, cores float64, err error) {
	perRound := max(int(l.round/spreadPace), 1)
	total := min(perRound*(2*l.rounds+1), poolSize) // so that no two events share a payload
	warmUp := min(perRound, total/2)
	awaited := make(map[string]int, total)
	for i, payload := range payloads[:total] {
		awaited[payload] = i
	}
	sent, seen, errs := make([]time.Time, total), make([]time.Time, total), make([]error, total+2)
	ctx, cancel := context.WithTimeout(l.ctx, patience)
	defer cancel()
	before, err := cpuOf(s.servers)
	if err != nil {
		return nil, 0, err
	}

	var wg sync.WaitGroup
	wg.Go(func() {
		errs[total] = watch(ctx, func(payload string) bool {
			i, ok := awaited[payload]
			if !ok {
				errs[total+1] = errors.New("the watcher got an event twice, or one that was not written")
				return false
			}
			seen[i] = time.Now()
			delete(awaited, payload)
			return len(awaited) > 0
		})
	})
	start := time.Now()
	for i := 0; i < total && ctx.Err() == nil; i++ {
		time.Sleep(time.Until(start.Add(time.Duration(i) * spreadPace)))
		sent[i] = time.Now()
		wg.Go(func() {
			errs[i] = s.append(i, 1)
			if errs[i] != nil {
				cancel()
			}
		})
	}
	wg.Wait()
	after, err := cpuOf(s.servers)
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return nil, 0, errs[i]
	}
	for i := warmUp; i < total; i++ {
		delays = append(delays, milliseconds(seen[i].Sub(sent[i])))
	}
	return delays, float64(after-before) / float64(time.Since(start)), err
}
