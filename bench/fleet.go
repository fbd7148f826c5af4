package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// smallFleet is how many sleds the fleet has when a context call is first measured.
	smallFleet = 2
	// fleetPace is the time between two events.
	fleetPace = 100 * time.Millisecond
	// callPace is longer than the pause between two pushes of a session, so each call is sent by itself.
	callPace = 25 * time.Millisecond
)

// fleet is two gateways, and sleds that only dial out.
type fleet struct {
	*lab
	hubs, sleds []*node
	invite      string
	// backlog counts the events that the first sled has logged for callBytes.
	backlog int
	// cursor is the size of the last one that callBytes was given.
	cursor int
}

// fleetRow measures one fleet, since it takes minutes to start.
func (l *lab) fleetRow() (figures []figure, err error) {
	f, err := l.startFleet()
	if err != nil {
		return nil, err
	}
	small, err := f.callBytes("small")
	if err != nil {
		return nil, err
	}
	began := time.Now()
	if err := f.grow(l.sleds); err != nil {
		return nil, err
	}
	fmt.Fprintf(l.log, "%d sleds joined in %v\n", l.sleds, time.Since(began).Round(time.Second))
	bytes := func() ([]figure, error) {
		large, err := f.callBytes("large")
		return []figure{{
			Name: "context call", Ours: large, Unit: "bytes", goal: "does not grow",
			detail: fmt.Sprintf("%s with %d sleds; one has logged events", number(small), smallFleet),
		}}, err
	}
	bytesWithMarks := func() ([]figure, error) {
		all, err := f.callBytes("marked")
		return []figure{{
			Name: "context call, having read every sled", Ours: all, Unit: "bytes",
			detail: fmt.Sprintf("the cursor takes %d more on the local socket, there and back", 2*f.cursor),
		}}, err
	}
	// Watchers cost more than the events do, and all of them share this machine's cores.
	spreadToSome := func() ([]figure, error) { return f.spread("some", f.sleds[:max(len(f.sleds)/10, 1)]) }
	spreadToAll := func() ([]figure, error) { return f.spread("all", f.sleds) }
	steps := []func() ([]figure, error){f.idle, bytes, spreadToSome, spreadToAll, bytesWithMarks, f.reconnect}
	for _, step := range steps {
		measured, err := step()
		if err != nil {
			return nil, err
		}
		figures = append(figures, measured...)
	}
	return figures, nil
}

func (l *lab) startFleet() (*fleet, error) {
	first, err := l.startNode("gateway", "hub-1")
	if err != nil {
		return nil, err
	}
	second, err := l.join(first, "gateway", "hub-2")
	if err != nil {
		return nil, err
	}
	invite, err := first.Cluster().CreateInvite(l.ctx, &pb.CreateInviteRequest{Uses: int32(l.sleds)})
	if err != nil {
		return nil, err
	}
	f := &fleet{lab: l, hubs: []*node{first, second}, invite: invite.GetToken()}
	return f, f.grow(smallFleet)
}

// grow joins sleds, and waits until each member sees every other up.
func (f *fleet) grow(sleds int) error {
	for i := len(f.sleds); i < sleds; i++ {
		n, err := f.startNode("sledd", fmt.Sprintf("sled-%03d", i), "--outbound-only", "--join", f.invite)
		if err != nil {
			return err
		}
		f.sleds = append(f.sleds, n)
	}
	for _, n := range slices.Concat(f.hubs, f.sleds) {
		if err := f.awaitAllUp(n); err != nil {
			return err
		}
	}
	return nil
}

func (f *fleet) awaitAllUp(n *node) error {
	return f.await("the members to meet", 100*time.Millisecond, func() error {
		list, err := n.Cluster().ListSleds(f.ctx, &pb.ListSledsRequest{})
		up := slices.DeleteFunc(list.GetSleds(), func(s *pb.Sled) bool {
			return s.GetState() != pb.SledState_SLED_STATE_UP || len(s.GetNotices()) > 0
		})
		if all := len(f.hubs) + len(f.sleds); err == nil && len(up) < all {
			err = fmt.Errorf("%s sees %d of %d", n.name, len(up), all)
		}
		return err
	})
}

func processesOf(nodes []*node) (processes []*process) {
	for _, n := range nodes {
		processes = append(processes, n.process)
	}
	return processes
}

// usage is the cores that the mean sled and the mean hub use, and the bytes a second that cross loopback.
type usage struct{ sled, hub, bytes float64 }

// usageDuring runs work, and returns what was used meanwhile.
func (f *fleet) usageDuring(work func() error) (usage, error) {
	read := func() (usage, error) {
		sleds, sledErr := cpuOf(processesOf(f.sleds))
		hubs, hubErr := cpuOf(processesOf(f.hubs))
		sent, err := procNumber("/proc/net/dev", " lo:")
		total := usage{sleds.Seconds() / float64(len(f.sleds)), hubs.Seconds() / float64(len(f.hubs)), sent}
		return total, errors.Join(sledErr, hubErr, err)
	}
	began := time.Now()
	before, err := read()
	if err := errors.Join(err, work()); err != nil {
		return usage{}, err
	}
	after, err := read()
	s := time.Since(began).Seconds()
	return usage{(after.sled - before.sled) / s, (after.hub - before.hub) / s, (after.bytes - before.bytes) / s}, err
}

func resident(nodes []*node, kind string) (megabytes samples, err error) {
	for _, n := range nodes {
		used, readErr := n.megabytes(kind)
		megabytes, err = append(megabytes, used), errors.Join(err, readErr)
	}
	return megabytes, err
}

func (f *fleet) idle() ([]figure, error) {
	if err := f.pause(15 * f.round); err != nil {
		return nil, err
	}
	used, err := f.usageDuring(func() error { return f.pause(30 * f.round) })
	sleds, sledErr := resident(f.sleds, residentNow)
	own, ownErr := resident(f.sleds, residentOwn)
	hubs, hubErr := resident(f.hubs, residentNow)
	return []figure{
		{
			Name: "idle, processor", Ours: 100 * used.sled, Unit: "% of a core", goal: "0.2%",
			detail: fmt.Sprintf("the mean of %d sleds; each hub %s%%; %s bytes a second for each sled",
				len(f.sleds), number(100*used.hub), number(used.bytes/float64(len(f.sleds)))),
		},
		{
			Name: "idle, resident", Ours: slices.Max(sleds), Unit: "MB", goal: "60 MB",
			detail: fmt.Sprintf("the largest sled; sleds %v, of which %v is not shared; hubs %v", sleds, own, hubs),
		},
	}, errors.Join(err, sledErr, ownErr, hubErr)
}

// callBytes returns what crosses loopback for each context call on a sled, beyond what does while idle.
// That is the call, its reply, and all that members then send each other.
func (f *fleet) callBytes(session string) (float64, error) {
	n, calls := f.sleds[0], max(int(10*f.round/callPace), 1)
	_, err := n.Sessions().AssemblePromptContext(f.ctx, &pb.AssemblePromptContextRequest{
		Session: session, Start: pb.Start_START_NOW,
	})
	if err := errors.Join(err, f.sledmesh(n).load(f.backlog, calls*perRead)); err != nil {
		return 0, err
	}
	first := f.backlog
	f.backlog += calls * perRead
	held, err := f.eventsHeld(n)
	for _, other := range f.sleds {
		err = errors.Join(err, f.awaitEvents(other, held))
	}
	if err := errors.Join(err, f.pause(10*f.round)); err != nil {
		return 0, err
	}
	idle, err := f.usageDuring(func() error { return f.pause(10 * f.round) })
	if err != nil {
		return 0, err
	}
	began, reader := time.Now(), n.Session(session)
	busy, err := f.usageDuring(func() error {
		for i := range calls {
			resp, err := reader.Next(f.ctx, nextBlock)
			if err := errors.Join(checkBlock(first+i*perRead, resp, err), f.pause(callPace)); err != nil {
				return err
			}
			f.cursor = len(resp.GetCursor())
		}
		return nil
	})
	return (busy.bytes - idle.bytes) * time.Since(began).Seconds() / float64(calls), err
}

// spread has the sleds log events in turn. An event's delay runs from the start of its append until
// the last of the watched sleds has given it to its watcher.
func (f *fleet) spread(project string, watched []*node) ([]figure, error) {
	total := max(int(40*f.round/fleetPace), len(f.sleds))
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	sent, seen := make([]time.Time, total), make([][]time.Time, len(watched))
	errs := make([]error, total+len(watched))
	var wg, watching sync.WaitGroup
	for i, n := range watched {
		watching.Add(1)
		wg.Go(func() { seen[i], errs[total+i] = watchFleet(ctx, n, project, total, sync.OnceFunc(watching.Done)) })
	}
	watching.Wait()
	used, err := f.usageDuring(func() error {
		for i, start := 0, time.Now(); i < total && ctx.Err() == nil; i++ {
			time.Sleep(time.Until(start.Add(time.Duration(i) * fleetPace)))
			event := eventsFrom(i, 1)[0]
			event = &pb.Event{Project: project, Story: fmt.Sprint(i), ToStage: "coding", Note: event.GetNote()}
			sent[i] = time.Now()
			wg.Go(func() {
				_, errs[i] = f.sleds[i%len(f.sleds)].Append(ctx, &pb.AppendEventsRequest{Events: []*pb.Event{event}})
			})
		}
		wg.Wait()
		return errors.Join(errs...)
	})
	if err != nil {
		return nil, err
	}
	delays := make(samples, total)
	for _, times := range seen {
		for i, at := range times {
			delays[i] = max(delays[i], milliseconds(at.Sub(sent[i])))
		}
	}
	sleds, err := resident(f.sleds, residentNow)
	return []figure{{
		Name: fmt.Sprintf("spread, p99 with %d watched", len(watched)),
		Ours: delays.quantile(0.99), Unit: "ms", goal: "500 ms",
		detail: fmt.Sprintf("%d events, %v ms; a sled %s%% of a core, %v MB and %s bytes a second; a hub %s%%",
			total, delays, number(100*used.sled), sleds, number(used.bytes/float64(len(f.sleds))),
			number(100*used.hub)),
	}}, err
}

// watchFleet returns when n saw each of the events of spread. It calls ready once the watch has begun, or has failed.
func watchFleet(ctx context.Context, n *node, project string, total int, ready func()) ([]time.Time, error) {
	defer ready()
	seen := make([]time.Time, total)
	for resp, err := range n.Watch(ctx, &pb.WatchEventsRequest{Scope: "project:" + project}) {
		if err != nil {
			return nil, err
		}
		ready()
		for _, e := range resp.GetEvents() {
			var i int
			if _, err := fmt.Sscan(e.GetStory(), &i); err != nil || i >= len(seen) || !seen[i].IsZero() {
				return nil, fmt.Errorf("%s got the event %q twice, or one that was not written", n.name, e.GetStory())
			}
			seen[i] = time.Now()
			total--
		}
		if total == 0 {
			return seen, nil
		}
	}
	return nil, errors.New("a watch ended early")
}

// reconnect kills both hubs, and measures from their start until each sees every sled up.
func (f *fleet) reconnect() ([]figure, error) {
	for _, hub := range f.hubs {
		hub.kill()
	}
	if err := f.pause(5 * f.round); err != nil { // so that the sleds' pauses between tries are at their longest
		return nil, err
	}
	began := time.Now()
	for _, hub := range f.hubs {
		if err := f.boot(hub); err != nil {
			return nil, err
		}
	}
	for _, hub := range f.hubs {
		if err := f.awaitAllUp(hub); err != nil {
			return nil, err
		}
	}
	return []figure{{Name: "reconnect", Ours: time.Since(began).Seconds(), Unit: "s", goal: "30 s"}}, nil
}
