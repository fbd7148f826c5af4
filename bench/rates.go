package main

import (
	"fmt"
	"slices"
)

// system is a server with one log, and one way to call it.
type system struct {
	name    string
	servers []*process
	// append logs n events, from the one numbered first on, and returns when they are on disk.
	append func(first, n int) error
	// readBack tallies the events logged since it was last called.
	readBack func() (tally, error)
	// reader makes a session at the start of the log.
	reader func(name string) (reader, error)
}

type reader struct {
	// next reads and advances over perRead events, which must be those from first on.
	next func(first int) error
	// position asks the server how many events the session has advanced over.
	position func() (int, error)
}

// overTCP returns the same rows, but nobody in them uses a Unix socket.
func overTCP(rows []row) (same []row) {
	for _, r := range rows {
		same = append(same, row{"tcp-" + r.name, func(l *lab) ([]figure, error) {
			l.noSocket = true
			figures, err := r.measure(l)
			for i := range figures {
				figures[i].goal = ""
			}
			return figures, err
		}})
	}
	return same
}

// systems starts sledmesh and the peers.
func (l *lab) systems(callers int) ([]system, error) {
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return nil, err
	}
	all := []system{l.sledmesh(n)}
	if slices.Contains(l.peers, "redis") {
		ways, err := l.redis(callers)
		if err != nil {
			return nil, err
		}
		all = append(all, ways...)
	}
	if slices.Contains(l.peers, "jetstream") {
		js, err := l.jetStream()
		if err != nil {
			return nil, err
		}
		all = append(all, js)
	}
	return all, nil
}

func (l *lab) appendRow(callers, size int, goal string) ([]figure, error) {
	systems, err := l.systems(callers)
	if err != nil {
		return nil, err
	}
	var contenders []contender
	for _, s := range systems {
		contenders = append(contenders, s.appending(callers, size))
	}
	return l.race(goal, callers, size, contenders)
}

func (s system) appending(callers, size int) contender {
	first := func(caller, n int) int { return (n*callers + caller) * size }
	w := work{
		call: func(caller, n int) error { return s.append(first(caller, n), size) },
		check: func(calls []int) error {
			var written tally
			for caller, made := range calls {
				for n := range made {
					written.addFrom(first(caller, n), size)
				}
			}
			return s.holds(written)
		},
	}
	return contender{s.name, s.servers, func(int) (work, error) { return w, nil }}
}

func (s system) holds(written tally) error {
	read, err := s.readBack()
	if err != nil {
		return fmt.Errorf("read back: %w", err)
	}
	return read.mustBe(written)
}

// load logs the events numbered first to first+n-1, in order.
func (s system) load(first, n int) error {
	const batch = 1000
	for done := 0; done < n; done += batch {
		if err := s.append(first+done, min(batch, n-done)); err != nil {
			return fmt.Errorf("%s: load: %w", s.name, err)
		}
	}
	return nil
}

func (l *lab) contextRow(callers int, goal string) ([]figure, error) {
	systems, err := l.systems(callers)
	if err != nil {
		return nil, err
	}
	var contenders []contender
	for _, s := range systems {
		c, err := l.reading(s, callers)
		if err != nil {
			return nil, err
		}
		contenders = append(contenders, c)
	}
	return l.race(goal, callers, 1, contenders)
}

// reading loads a backlog. In each round new sessions read it from its start.
func (l *lab) reading(s system, callers int) (contender, error) {
	most := l.count(10_000)
	return contender{s.name, s.servers, func(round int) (work, error) {
		readers := make([]reader, callers)
		err := together(callers, func(caller int) (err error) {
			readers[caller], err = s.reader(fmt.Sprintf("session-%d-%d", round, caller))
			return err
		})
		return work{
			most: most,
			call: func(caller, n int) error { return readers[caller].next(n * perRead) },
			check: func(calls []int) error {
				return together(callers, func(caller int) error {
					at, err := readers[caller].position()
					if err == nil && at != calls[caller]*perRead {
						err = fmt.Errorf("a session that read %d events is recorded at %d", calls[caller]*perRead, at)
					}
					return err
				})
			},
		}, err
	}}, s.load(0, most*perRead)
}

// replicatedRow is append-64 on a sled that a gateway copies. The events are read back from the gateway.
func (l *lab) replicatedRow() ([]figure, error) {
	nodes, err := l.cluster(2)
	if err != nil {
		return nil, err
	}
	sled, gateway := nodes[0], nodes[1]
	s, copied := l.sledmesh(sled), l.sledmesh(gateway)
	s.servers = append(s.servers, gateway.process)
	s.readBack = func() (tally, error) {
		logged, err := l.eventsHeld(sled)
		if err == nil {
			err = l.awaitEvents(gateway, logged)
		}
		if err != nil {
			return tally{}, err
		}
		return copied.readBack()
	}
	return l.race("", 64, 1, []contender{s.appending(64, 1)})
}
