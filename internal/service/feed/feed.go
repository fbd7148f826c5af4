// Package feed presents the cluster's logs as one stream of events. It logs events on the right
// sled, and reads them under a scope. Every answer names the sleds whose news it may lack.
package feed

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Logs is this node's replica of every sled's log.
type Logs interface {
	Name() string
	Append(...*store.Append)
	View(func(map[string]*crdt.Log))
	ViewFor(marks crdt.Marks, wants func(sled string) bool, read func(map[string]*crdt.Log, store.Reader))
	Hold() *store.Hold
	Heads() crdt.Marks
	Floors() crdt.Marks
	ExpiredEvents(wanted func(sled string, at crdt.Pos) bool, step func() error) ([]crdt.Event, error)
	Holds(sled string, at crdt.Pos) bool
	MergeMarks(a, b crdt.Marks) crdt.Marks
	Events(sled string, spans []crdt.Span) func() (*crdt.Event, error)
	Sift(sled string, spans []crdt.Span, sieve store.Sieve, looked func(int) error) func() (*crdt.Event, error)
	Stories() (*store.Stories, error)
	UnreadMail(recipient string, most int, unread func(sled string) []crdt.Span) (map[string][]crdt.Span, error)
	MailArrived(recipient string) (arrived <-chan struct{}, release func())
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
	IsAway(sled string) bool
	Full() []string
	Ahead() []string
	CatchingUp() *wire.Progress
	Changed() <-chan struct{}
}

// Feed serves the calls of EventService. It is safe for concurrent use.
type Feed struct {
	// AgentName, if set, names the agent of a session, or returns "". Set it before the first call.
	AgentName func(session string) string

	logs   Logs
	roster Roster
	peers  Peers
	now    func() time.Time

	scanTurns chan struct{}
	waiters   *waiters

	notedMu     sync.Mutex
	noted       gaps
	gapsChanged wake.Signal
}

// New returns a Feed. now dates the events that come without a time. Waiting calls and watches need Run.
func New(logs Logs, members Roster, peers Peers, now func() time.Time) *Feed {
	return &Feed{
		logs: logs, roster: members, peers: peers, now: now,
		scanTurns: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		waiters:   newWaiters(),
	}
}
