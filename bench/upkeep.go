package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// churnRow changes settings on a sled, which a gateway merges, and follows the memory of both.
func (l *lab) churnRow() ([]figure, error) {
	const sessions, steps = 20, 10
	nodes, err := l.cluster(2)
	if err != nil {
		return nil, err
	}
	each := l.count(100_000 / sessions / steps)
	persona := func(step, i int) string { return fmt.Sprintf("persona-%d-%d", step, i) }
	resident, start := make([]samples, len(nodes)), time.Now()
	for step := range steps {
		err := together(sessions, func(session int) (err error) {
			for i := 0; i < each && err == nil; i++ {
				_, err = nodes[0].Sessions().UpdateSession(l.ctx, &pb.UpdateSessionRequest{
					Session: sessionName(session), Settings: &pb.SessionSettings{Persona: persona(step, i)},
				})
			}
			return err
		})
		for i, n := range nodes {
			megabytes, readErr := n.megabytes(residentNow)
			resident[i], err = append(resident[i], megabytes), errors.Join(err, readErr)
		}
		if err != nil {
			return nil, err
		}
	}
	changes := sessions * steps * each
	rate := float64(changes) / time.Since(start).Seconds()
	details := []string{fmt.Sprintf("%d changes at %s a second", changes, number(rate))}
	for i, n := range nodes {
		if err := l.awaitSessions(n, sessions, persona(steps-1, each-1)); err != nil {
			return nil, err
		}
		details = append(details, fmt.Sprintf("%s after each tenth: %.0f MB", n.program, []float64(resident[i])))
	}
	return []figure{{
		Name: "resident", Ours: slices.Max(resident[0]), Unit: "MB", goal: "levels off",
		detail: strings.Join(details, "; "),
	}}, nil
}

// awaitSessions waits until a node lists this many sessions with a persona, or with none.
func (l *lab) awaitSessions(n *node, want int, persona string) error {
	return l.await("sessions to reach "+n.name, 500*time.Millisecond, func() error {
		held := 0
		for req := (&pb.ListSessionsRequest{PageSize: 1000}); ; {
			page, err := n.Sessions().ListSessions(l.ctx, req)
			if err != nil {
				return err
			}
			for _, s := range page.GetSessions() {
				if s.GetSettings().GetPersona() == persona {
					held++
				}
			}
			req.PageToken = page.GetNextPageToken()
			if req.GetPageToken() == "" {
				break
			}
		}
		if held != want {
			return fmt.Errorf("it holds %d of %d", held, want)
		}
		return nil
	})
}

// idleRow counts all that crosses the loopback interface, headers and other programs' traffic included.
func (l *lab) idleRow() ([]figure, error) {
	nodes, err := l.cluster(l.nodes)
	if err != nil {
		return nil, err
	}
	sessions, start := l.count(100_000), time.Now()
	if err := errors.Join(l.sledmesh(nodes[0]).load(0, perRead), l.makeSessions(nodes[0], sessions)); err != nil {
		return nil, err
	}
	var servers []*process
	for _, n := range nodes {
		if err := l.awaitSessions(n, sessions, ""); err != nil {
			return nil, err
		}
		n.Close()
		servers = append(servers, n.process)
	}
	setUp := time.Since(start)
	if err := l.pause(5 * l.round); err != nil {
		return nil, err
	}
	read := func() (time.Duration, float64, error) {
		used, cpuErr := cpuOf(servers)
		sent, err := procNumber("/proc/net/dev", " lo:")
		return used, sent, errors.Join(cpuErr, err)
	}
	window := 30 * l.round
	usedBefore, sentBefore, err := read()
	if err := errors.Join(err, l.pause(window)); err != nil {
		return nil, err
	}
	used, sent, err := read()
	nodeSeconds := window.Seconds() * float64(len(nodes))
	detail := fmt.Sprintf("the mean of %d nodes with %d sessions, over %v", len(nodes), sessions, window)
	return []figure{
		{
			Name: "processor", Ours: 100 * (used - usedBefore).Seconds() / nodeSeconds, Unit: "% of a core",
			goal: "1%", detail: detail,
		},
		{
			Name: "network", Ours: (sent - sentBefore) / 1000 / nodeSeconds, Unit: "KB/s", goal: "5 KB/s",
			detail: fmt.Sprintf("sent; the sessions were made, copied and read back in %v", setUp.Round(time.Second)),
		},
	}, err
}
