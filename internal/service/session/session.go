// Package session tells each session what is new, once.
//
// Read positions can be merged, but no merge can stop two members from reading the same events
// at once. So one member at a time, the home, serves a session, and only the home can give it
// away. A node that cannot get the session answers all the same, and says that the answer may
// repeat. It never takes the session over.
package session

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Store holds the sessions.
type Store interface {
	Lock(context.Context, entity.Key) (*store.Entity, error)
	LockForPeer(context.Context, entity.Key) (*store.Entity, error)
	TryLock(entity.Key) (*store.Entity, error)
	CommitAll(...*store.Entity) error
	Peek(entity.Key) (entity.State, error)
	Export(key entity.Key, withDoc bool) (*wire.Entity, error)
	Each(ctx context.Context, after entity.Key, visit func(entity.Key, entity.State) bool) error
	Full() error
	Heads() crdt.Marks
	MergeMarks(a, b crdt.Marks) crdt.Marks
	Edited(entity.Key) (edited <-chan struct{}, release func())
}

// Events reads the cluster's events. A *feed.Feed does.
type Events interface {
	Backlog(context.Context, scope.Scope, crdt.Marks) *feed.Backlog
	AddMail(ctx context.Context, to *feed.Backlog, recipient string, marks crdt.Marks) error
	PreferOwnNames(scope.Scope) (scope.Scope, error)
	Snapshot(context.Context, scope.Scope, assemble.Options) (assemble.Block, error)
	Wait(context.Context, feed.Filter, crdt.Marks, *feed.Backlog, <-chan struct{}) (crdt.Marks, error)
	Told(ctx context.Context, r *wire.Receipt, most int) (events []crdt.Event, expired uint64, err error)
	Unread(scope.Scope, crdt.Marks) uint64
	KnowsRuns(crdt.Marks) bool
	Coverage(scope.Scope, *feed.Backlog) *pb.Coverage
}

// Roster says who is in the cluster.
type Roster interface{ View() *roster.View }

// Peers is the other members.
type Peers interface {
	HandOver(ctx context.Context, home string, ask *wire.HandOver) (*wire.Entity, wire.Kept, error)
	HubsCopy(entity.Key) *wire.Entity
	ExchangeRosters(ctx context.Context, name string) error
	CatchingUp() *wire.Progress
	Heads() crdt.Marks
	Snapshot(context.Context, *wire.Snapshot) (*wire.Block, error)
	PullTranscript(ctx context.Context, session, first string)
}

// Options configures New. Only Metrics may be nil.
type Options struct {
	Store   Store
	Events  Events
	Roster  Roster
	Peers   Peers
	Now     func() time.Time
	Metrics prometheus.Registerer
}

// Service serves the calls of SessionService. It is safe for concurrent use.
type Service struct {
	store  Store
	events Events
	roster Roster
	peers  Peers
	now    func() time.Time
	// peeks holds what the latest peeks showed, by cursor, so that a Commit can record it.
	peeks *lru.Cache[string, *wire.Receipt]
	// longReaders has, for each session that a call is reading for without the lock, a channel that its end closes.
	longReaders sync.Map
	// firstHome keeps a move of the first home apart from its work: see firstHomeUnits.
	firstHome *semaphore.Weighted

	delivered, flagged, handedOver prometheus.Counter
}

// New returns a Service.
func New(opts Options) *Service {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(opts.Metrics).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	peeks, _ := lru.New[string, *wire.Receipt](1024) // fails only for a size below 1
	return &Service{
		store:      opts.Store,
		events:     opts.Events,
		roster:     opts.Roster,
		peers:      opts.Peers,
		now:        opts.Now,
		peeks:      peeks,
		firstHome:  semaphore.NewWeighted(firstHomeUnits),
		delivered:  counter("sledmesh_events_delivered_total", "Events that this node put in sessions' blocks."),
		flagged:    counter("sledmesh_replies_flagged_total", "Blocks that this node gave with may_repeat."),
		handedOver: counter("sledmesh_sessions_handed_over_total", "Sessions that this node gave to another."),
	}
}

// CheckID fails unless id can be a session's id.
func CheckID(id string) error {
	if id == "" {
		return fault.Invalid("session", "is empty; every call needs a session's id")
	}
	return fault.Text("session", id, model.MaxField)
}

// NotFound is the error for a session that does not exist.
func NotFound(id string) error { return fault.New(codes.NotFound, "there is no session %q", id) }
