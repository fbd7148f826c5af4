// Package work lets agents share out work. It serves their presence, claims, mail and briefs.
//
// It has no replication of its own. A table of claims is an entity with a home, like a session.
// Mail is a record in its sender's sled's log, which the recipient reads by marks. A brief is an
// entity that any member edits.
package work

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/presence"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Store holds the logs and the entities.
type Store interface {
	Name() string
	Append(...*store.Append)
	View(func(map[string]*crdt.Log))
	Event(sled string, at crdt.Pos) (*crdt.Event, error)
	EachMail(ctx context.Context, after string, visit func(e *crdt.Event, position string) bool) error
	MailArrived(recipient string) (arrived <-chan struct{}, release func())
	MergeMarks(a, b crdt.Marks) crdt.Marks
	Lock(context.Context, entity.Key) (*store.Entity, error)
	CommitAll(...*store.Entity) error
	Peek(entity.Key) (entity.State, error)
	Each(ctx context.Context, after entity.Key, visit func(entity.Key, entity.State) bool) error
	OnClaims(func(entity.Key, *wire.Claims))
}

// Events reads and logs the cluster's events. A *feed.Feed does.
type Events interface {
	Append(context.Context, *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error)
	AddMail(ctx context.Context, to *feed.Backlog, recipient string, marks crdt.Marks) error
	Resolve(context.Context, *pb.ResolveStoryRequest) (*pb.ResolveStoryResponse, error)
	Story(context.Context, feed.StoryName) (*store.Story, error)
	EachStory(ctx context.Context, sc scope.Scope, afterProject, afterStory string, visit func(*store.Story) bool) error
	AwaitHistory(context.Context) error
	Coverage(scope.Scope, *feed.Backlog) *pb.Coverage
}

// Homes brings sessions and tables of claims to this node. A *session.Service does.
type Homes interface {
	OpenToEdit(ctx context.Context, id string) (*session.Turn, error)
	ReadWithin(limit grant.Limit, id string, read func() error) error
	OpenClaims(context.Context, entity.Key) (*session.Turn, error)
}

// Roster says who is in the cluster.
type Roster interface{ View() *roster.View }

// Features starts the use of a feature.
type Features interface {
	UseFeature(context.Context, feature.Name) error
}

// Options configures New. Only Metrics and Redactions may be nil.
type Options struct {
	Store      Store
	Events     Events
	Homes      Homes
	Agents     *presence.Registry
	Roster     Roster
	Features   Features
	Redactions redaction.Source
	// Now is the wall clock. It dates things, and never ends a claim.
	Now     func() time.Time
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Service serves the calls of WorkService. It is safe for concurrent use.
type Service struct {
	opts Options
	// writer names this process in the tables of claims.
	writer  uint64
	tables  tables
	metrics metrics
}

// New returns a Service, which needs Run.
func New(opts Options) (*Service, error) {
	s := &Service{opts: opts, writer: rand.Uint64()}
	s.tables.byKey = map[entity.Key]*table{}
	s.tables.redactions = opts.Redactions
	s.tables.sweepDue = make(chan struct{}, 1)
	s.instrument()
	opts.Store.OnClaims(s.tables.update)
	return s, opts.Store.Each(context.Background(), entity.AllClaims, func(key entity.Key, st entity.State) bool {
		s.tables.update(key, st.Claims)
		return true
	})
}

// name returns a name from a request as the store would keep it, so that it finds what is kept under it.
func (s *Service) name(text string) string { return s.opts.Redactions.Rules().Name(text) }

// checkSled refuses a caller whose token is limited to other sleds. What it writes would count as this sled's.
func (s *Service) checkSled(ctx context.Context) error {
	if limit, self := grant.LimitOf(ctx), s.opts.Store.Name(); !limit.Has(self) {
		return limit.Refuse("this call would write on %q: make it on one of its sleds", self)
	}
	return s.opts.Roster.View().CheckActive()
}

// checkSession keeps a caller that is limited to some sleds from acting as a session of another. id may be "".
func (s *Service) checkSession(ctx context.Context, id string) error {
	limit := grant.LimitOf(ctx)
	if limit == nil || id == "" {
		return nil
	}
	return s.opts.Homes.ReadWithin(limit, id, func() error {
		if a := s.opts.Agents.OfSession(id); a != nil && !limit.Has(a.Sled) {
			return limit.Refuse("the session %q is an agent on another: use another session id", id)
		}
		return nil
	})
}

// allowWrite must succeed before mail, a claim or a brief is written. Call it after checking the
// request, because its first success raises the cluster's format.
func (s *Service) allowWrite(ctx context.Context) error {
	if err := s.checkSled(ctx); err != nil {
		return err
	}
	return s.opts.Features.UseFeature(ctx, feature.Work)
}

func (s *Service) coverage(ctx context.Context) (*pb.Coverage, error) {
	sc, err := grant.LimitOf(ctx).Narrow(scope.Scope{})
	return s.opts.Events.Coverage(sc, nil), err
}

// checkTTL returns a request's time to live, or fallback if it has none.
func checkTTL(ttl *durationpb.Duration, fallback, longest time.Duration) (time.Duration, error) {
	if ttl == nil {
		return fallback, nil
	}
	if d := ttl.AsDuration(); d < time.Second || d > longest {
		return 0, fault.Invalid("ttl", "is %v; use 1s to %dh", d, int(longest.Hours()))
	}
	return ttl.AsDuration(), nil
}
