// Package feed presents the cluster's logs as one stream of events. It logs events on the right
// sled, and reads them under a scope. Every answer names the sleds whose news it may lack.
package feed

import (
	"context"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/store"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Logs is this node's replica of every sled's log.
type Logs interface {
	Name() string
	Append(...*store.Append)
	View(func(map[string]*crdt.Log))
	Holds(sled string, at crdt.Pos) bool
	MergeMarks(a, b crdt.Marks) crdt.Marks
	Events(sled string, spans []crdt.Span) func() (*crdt.Event, error)
	Stories() (*store.Stories, error)
	Changed() <-chan struct{}
}

// Roster says who is in the cluster.
type Roster interface{ View() *roster.View }

// Peers is the other members.
type Peers interface {
	Forward(ctx context.Context, sled string, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error)
	WaitCopies(ctx context.Context, tips []crdt.Pos, n int) int
	RunLost(ctx context.Context, sled string, run uint64) bool
	Down() []string
	Ahead() []string
	Changed() <-chan struct{}
}

// Feed serves the calls of EventService. It is safe for concurrent use.
type Feed struct {
	logs   Logs
	roster Roster
	peers  Peers
	now    func() time.Time
}

// New returns a Feed. now dates the events that come without a time.
func New(logs Logs, members Roster, peers Peers, now func() time.Time) *Feed {
	return &Feed{logs: logs, roster: members, peers: peers, now: now}
}

// Coverage names the sleds in sc whose news an answer may lack. backlog may be nil.
func (f *Feed) Coverage(sc scope.Scope, backlog *Backlog) *pb.Coverage {
	v := f.roster.View()
	down, ahead := f.peers.Down(), f.peers.Ahead()
	if backlog != nil {
		ahead = append(ahead, backlog.heldBack...)
	}
	if !v.Self.Active() { // a retired node hears from nobody
		for _, m := range v.Members {
			if m.Active() {
				down = append(down, m.Name)
			}
		}
	}
	unknown := slices.DeleteFunc(sc.Sleds(), func(sled string) bool {
		_, known := v.Named(sled)
		return known || v.Gone(sled)
	})
	return &pb.Coverage{Down: inScope(sc, down), Ahead: inScope(sc, ahead), Unknown: unknown}
}

// inScope returns those of sleds that are in sc, sorted and without repeats.
func inScope(sc scope.Scope, sleds []string) []string {
	sleds = slices.DeleteFunc(sleds, func(sled string) bool { return !sc.HasSled(sled) })
	slices.Sort(sleds)
	return slices.Compact(sleds)
}
