package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The rows in this file start from a long log.

func (l *lab) withHistory(count int) (*node, error) {
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return nil, err
	}
	return n, l.sledmesh(n).load(0, count)
}

func (l *lab) checkHistory(n *node, count int) error {
	var written tally
	written.addFrom(0, count)
	return l.sledmesh(n).holds(written)
}

func (l *lab) catchUpRow() ([]figure, error) {
	count := l.count(1_000_000)
	first, err := l.withHistory(count)
	if err != nil {
		return nil, err
	}
	var rates samples
	for round := range min(l.rounds, 3) {
		start := time.Now()
		n, err := l.join(first, "sledd", fmt.Sprint("late-", round))
		if err == nil {
			err = l.awaitEvents(n, count)
		}
		rates = append(rates, float64(count)/time.Since(start).Seconds())
		if err == nil {
			err = l.checkHistory(n, count)
		}
		if err != nil {
			return nil, err
		}
		n.kill()
		if _, err := first.Cluster().RetireSled(l.ctx, &pb.RetireSledRequest{Name: n.name}); err != nil {
			return nil, err
		}
	}
	detail := fmt.Sprintf("%d events, from the start of the process: %v", count, rates)
	return []figure{{Ours: rates.median(), goal: "300000", detail: detail}}, nil
}

func (l *lab) selectiveRow() ([]figure, error) {
	count := l.count(1_000_000)
	n, err := l.withHistory(count)
	if err != nil {
		return nil, err
	}
	// The story's only event is the last, so the reply needs the whole log.
	if _, err := n.Append(l.ctx, &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "needle"}}}); err != nil {
		return nil, err
	}
	var replies, others samples
	for round := range l.rounds {
		other, err := l.sledmesh(n).reader(fmt.Sprint("other-", round))
		if err != nil {
			return nil, err
		}
		done := make(chan error, 1)
		go func() {
			start := time.Now()
			resp, err := n.Session(fmt.Sprint("narrow-", round)).Next(l.ctx,
				&pb.AssemblePromptContextRequest{Scope: "all; story:needle"})
			replies = append(replies, milliseconds(time.Since(start)))
			if err == nil && (len(resp.GetLines()) != 1 || !strings.HasSuffix(resp.GetLines()[0], " needle")) {
				err = fmt.Errorf("the filtered session was told %q", resp.GetText())
			}
			done <- err
		}()
		for first := 0; err == nil && (first == 0 || len(done) == 0 && first+perRead <= count); first += perRead {
			start := time.Now()
			err = other.next(first)
			others = append(others, milliseconds(time.Since(start)))
		}
		if err := errors.Join(err, <-done); err != nil {
			return nil, err
		}
	}
	return []figure{
		{
			Name: "first reply", Ours: replies.median(), Unit: "ms", goal: "1000 ms",
			detail: fmt.Sprintf("%d events behind: %v ms", count, replies),
		},
		{
			Name: "other calls' p99", Ours: others.quantile(0.99), Unit: "ms", goal: "not stalled",
			detail: fmt.Sprintf("%d calls meanwhile: %v ms", len(others), others),
		},
	}, nil
}

func sessionName(i int) string { return fmt.Sprint("session-", i) }

// makeSessions makes sessions that have no unread events.
func (l *lab) makeSessions(n *node, count int) error {
	const callers = 64
	return together(callers, func(caller int) (err error) {
		for i := caller; i < count && err == nil; i += callers {
			_, err = n.Session(sessionName(i)).Next(l.ctx, &pb.AssemblePromptContextRequest{Start: pb.Start_START_NOW})
		}
		return err
	})
}

// scaleSled is one of the scale row's sleds, which differ in their numbers of events and sessions.
type scaleSled struct {
	*node
	history, news, sessions int
	calls                   int
	// The median call of each round, in microseconds.
	medians samples
}

func (l *lab) scaleRow() ([]figure, error) {
	perRound := l.count(2000)
	var sleds []*scaleSled
	for _, part := range []int{100, 10, 1} {
		s := &scaleSled{history: l.count(10_000_000 / part), sessions: l.count(100_000 / part)}
		s.news = perRead * max(100, perRound*(l.rounds+1)/s.sessions+1)
		var err error
		s.node, err = l.withHistory(s.history)
		if err != nil {
			return nil, err
		}
		err = errors.Join(l.makeSessions(s.node, s.sessions), l.sledmesh(s.node).load(s.history, s.news))
		if err != nil {
			return nil, err
		}
		sleds = append(sleds, s)
	}
	large := sleds[2]
	if err := l.checkHistory(large.node, large.history+large.news); err != nil {
		return nil, err
	}
	for round := range l.rounds + 1 {
		for _, s := range sleds {
			if err := l.callAround(s, perRound, round > 0); err != nil {
				return nil, err
			}
		}
	}
	peak, peakErr := large.megabytes(residentPeak)
	now, nowErr := large.megabytes(residentNow)
	large.kill()
	disk, diskErr := diskBytes(large.dir)
	if err := errors.Join(peakErr, nowErr, diskErr); err != nil {
		return nil, err
	}
	starts, err := l.timeRestarts(large)
	if err != nil {
		return nil, err
	}
	return []figure{
		contextCallFigure(sleds),
		{
			Name: "peak resident", Ours: peak, Unit: "MB", goal: "256 MB",
			detail: fmt.Sprintf("through loading and reading back; %s MB at the end", number(now)),
		},
		{
			Name: "ready", Ours: slices.Max(starts), Unit: "ms", goal: "1000 ms",
			detail: fmt.Sprintf("the slowest of three starts after kill -9: %v ms", starts),
		},
		{Name: "disk", Ours: disk / float64(large.history), Unit: "bytes", detail: "for each event, sessions included"},
	}, nil
}

// timeRestarts starts and kills a sled three times, and returns the milliseconds that each start took.
func (l *lab) timeRestarts(s *scaleSled) (starts samples, err error) {
	want := s.history + s.news
	for range 3 {
		if err := l.boot(s.node); err != nil {
			return nil, err
		}
		starts = append(starts, milliseconds(s.startup))
		held, err := l.eventsHeld(s.node)
		if err != nil || held != want {
			return nil, errors.Join(err, fmt.Errorf("after a restart the sled holds %d events of %d", held, want))
		}
		s.kill()
	}
	return starts, nil
}

// contextCallFigure compares a call on the largest of three sleds with one on the faster of the others.
func contextCallFigure(sleds []*scaleSled) figure {
	var details []string
	for _, s := range sleds {
		details = append(details, fmt.Sprintf("%d events, %d sessions: %v µs", s.history, s.sessions, s.medians))
	}
	ratio := sleds[2].medians.median() / min(sleds[0].medians.median(), sleds[1].medians.median())
	return figure{Name: "context call", Ours: ratio, Unit: "x", goal: "1.2 x", detail: strings.Join(details, "; ")}
}

// callAround makes context calls one at a time, and visits the sessions in a scattered order.
func (l *lab) callAround(s *scaleSled, calls int, record bool) error {
	const stride = 7919 // a prime, so that every session has its turn before any has a second
	var times samples
	for range calls {
		session, turn := s.Session(sessionName(s.calls*stride%s.sessions)), s.calls/s.sessions
		start := time.Now()
		resp, err := session.Next(l.ctx, nextBlock)
		times = append(times, 1000*milliseconds(time.Since(start)))
		if err := checkBlock(s.history+turn*perRead, resp, err); err != nil {
			return err
		}
		s.calls++
	}
	if record {
		s.medians = append(s.medians, times.median())
	}
	return nil
}

func diskBytes(dir string) (sum float64, err error) {
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			sum += float64(info.Size())
		} else if errors.Is(err, fs.ErrNotExist) { // a compaction has just removed it
			return nil
		}
		return err
	})
	return sum, err
}
