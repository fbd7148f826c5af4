// Package retention removes data from the cluster: by age, by size, or because it is secret.
//
// One member at a time runs the passes. A pass decides what is due, and then only raises the logs'
// floors and deletes sessions. Both replicate like any other change, and each store frees its own disk.
package retention

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/presence"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Store is this node's replica. A *store.Store is one.
type Store interface {
	View(func(map[string]*crdt.Log))
	ViewAll(func(map[string]*crdt.Log))
	Event(sled string, at crdt.Pos) (*crdt.Event, error)
	ExpiredEvents(wanted func(string, crdt.Pos) bool, step func() error) ([]crdt.Event, error)
	Stories() (*store.Stories, error)
	Peek(entity.Key) (entity.State, error)
	TryLock(entity.Key) (*store.Entity, error)
	CommitAll(...*store.Entity) error
	MergeMarks(a, b crdt.Marks) crdt.Marks

	Arrivals(context.Context, func(store.Arrival) bool) error
	EachUse(context.Context, func(entity.Key, time.Time)) error
	Usage(context.Context) (store.Usage, error)
	TableBytes() uint64
	SetSizeLimit(bytes uint64)
	EventBytes(sled string, spans []crdt.Span) (uint64, error)
	EntityBytes(entity.Key) (uint64, error)
	StoryFloors() crdt.Marks
	ExpiringStories(context.Context, crdt.Marks) (expiring, all uint64, err error)
	SledsWithExpiredMail() (map[string]bool, error)
	DropMail(ctx context.Context, isOver func(*crdt.Event) bool) error
	ForgottenSleds() *forgotten.List
	Expire(events, stories crdt.Marks) error

	Search(context.Context, store.Redactor) (store.Found, error)
	LastFound() store.Found
	Erased() uint64
	Tidy(context.Context) error
}

// Roster holds the policy and the redactions.
type Roster interface {
	View() *roster.View
	Changed() <-chan struct{}
	Edit(func(*roster.View, roster.Edits) error) error
}

// Peers is the other members. A *replicate.Replicator is.
type Peers interface {
	UseFeature(context.Context, feature.Name) error
	SpreadRoster(context.Context) (unreached []string)
	Refresh(context.Context)
	CatchingUp() *wire.Progress
	OutOfTouch() bool
	AskForPass(context.Context, *wire.Pass) (*pb.Removal, error)
	Reaches(name string) bool
	Copies() crdt.Marks
	ClockAhead() time.Duration
	PullLatest(ctx context.Context, keys []entity.Key, homes []string) (answered []string)
	UsedWithin(context.Context, time.Duration) (used map[entity.Key]bool, silent []string)
	DropToldMail(context.Context) error
	Unerased(digest uint64) (up, others []string)
}

// Sessions deletes sessions one by one. A *session.Service does.
type Sessions interface {
	Delete(ctx context.Context, id string) error
	ReadWithin(limit grant.Limit, id string, read func() error) error
}

// Options configures New. Only Metrics may be nil.
type Options struct {
	Store    Store
	Roster   Roster
	Peers    Peers
	Sessions Sessions
	Agents   *presence.Registry
	Now      func() time.Time
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Service serves the calls of RetentionService. It is safe for concurrent use.
type Service struct {
	Options
	// These are full while a plan is made or carried out, and while a text is looked for. Both read a lot.
	planning, redacting turn
	removed             *prometheus.CounterVec
}

// turn lets one caller at a time through.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }

// New returns a Service, which needs Run.
func New(opts Options) *Service {
	s := &Service{
		Options: opts, planning: make(turn, 1), redacting: make(turn, 1),
		removed: promauto.With(opts.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "sledmesh_retention_removed_total", Help: "What this node's retention passes have removed, by kind.",
		}, []string{"kind"}),
	}
	s.countRemoved(nil) // so that a rate can start from zero
	return s
}

func (s *Service) countRemoved(removal *pb.Removal) {
	for kind, n := range map[string]uint64{
		"event": removal.GetEvents(), "story": removal.GetStories(),
		"brief": removal.GetBriefs(), "session": removal.GetSessions(),
	} {
		s.removed.WithLabelValues(kind).Add(float64(n))
	}
}

const (
	// A pass runs ten times within the policy's shortest age, but within these bounds. The size is
	// looked at more often, and starts a pass early.
	shortestPause = time.Second
	longestPause  = time.Minute
)

// Run makes the passes while it is this member's turn, until stop is closed.
func (s *Service) Run(stop <-chan struct{}) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		<-stop
		cancel()
	}()
	last, stuck := time.Now(), false
	for ctx.Err() == nil {
		changed := s.Roster.Changed()
		policy := s.Roster.View().Policy()
		s.Store.SetSizeLimit(policy.GetMaxBytes())
		if isEmpty(policy) {
			select {
			case <-changed:
			case <-stop:
				return
			}
			last = time.Now()
			continue
		}
		select {
		case <-time.After(shortestPause):
		case <-stop:
			return
		}
		tooLarge := s.tooLarge(policy)
		if time.Since(last) >= pause(policy) || tooLarge && !stuck {
			freed := s.takeTurn(ctx)
			last, stuck = time.Now(), tooLarge && !freed
		}
	}
}

// tooLarge reports whether the tables are so near the size limit that a pass is due.
func (s *Service) tooLarge(policy *wire.Policy) bool {
	return policy.GetMaxBytes() > 0 && s.Store.TableBytes() > trigger(policy.GetMaxBytes())
}

// takeTurn does this member's part of a pass, and reports whether that has freed anything.
func (s *Service) takeTurn(ctx context.Context) bool {
	var removal *pb.Removal
	var err error
	switch {
	case s.Roster.View().Self.OutboundOnly():
		err = s.Peers.DropToldMail(ctx)
	case s.decides():
		removal, err = s.pass(ctx)
	case !s.Peers.OutOfTouch():
		err = s.tidy(ctx)
	}
	if err != nil && ctx.Err() == nil {
		s.Logger.Warn("a retention pass failed", "error", err)
	}
	return removal.GetBytes() > 0
}

func pause(policy *wire.Policy) time.Duration {
	shortest := longestPause
	for _, age := range []int64{policy.GetEventsNanos(), policy.GetStoriesNanos(), policy.GetSessionsNanos()} {
		if age > 0 {
			shortest = min(shortest, time.Duration(age)/10)
		}
	}
	return shortest
}

// decides reports whether this is the longest-adopted hub that it knows to be up. That one has seen the
// most data arrive, so it knows best how old each part is.
func (s *Service) decides() bool {
	v := s.Roster.View()
	hubs := v.Hubs()
	i := slices.IndexFunc(hubs, func(m roster.Member) bool { return m.ID == v.Self.ID || s.Peers.Reaches(m.Name) })
	return i >= 0 && hubs[i].ID == v.Self.ID && s.Peers.CatchingUp() == nil
}
