// Package session tells each session what is new, once.
//
// Marks merge, but no merge can make reading and advancing them exclusive. So
// one member at a time, the home, serves a session, and only the home gives it
// away. A node that cannot get a session serves it all the same, and says that
// the answer may repeat; it never takes a session over.
package session

import (
	"context"
	"errors"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// Service serves the calls of SessionService. It is safe for concurrent use.
type Service struct {
	feed *feed.Feed
	// peeks is what the latest peeks showed, by cursor, so that a Commit can record it.
	peeks *lru.Cache[string, *wire.Receipt]

	delivered, flagged, handedOver prometheus.Counter
}

// New returns a Service. metrics may be nil.
func New(f *feed.Feed, metrics prometheus.Registerer) *Service {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(metrics).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	peeks, _ := lru.New[string, *wire.Receipt](1024) // fails only for a size below 1
	return &Service{
		feed: f, peeks: peeks,
		delivered:  counter("sledmesh_events_delivered_total", "Events that this node put in sessions' blocks."),
		flagged:    counter("sledmesh_replies_flagged_total", "Blocks that this node gave with may_repeat."),
		handedOver: counter("sledmesh_sessions_handed_over_total", "Sessions that this node gave to another."),
	}
}

// CheckID refuses what is not a session's id.
func CheckID(id string) error {
	if id == "" {
		return fault.Invalid("session", "is empty; every call needs a session's id")
	}
	return fault.Text("session", id, store.MaxField)
}

// Turn is a locked session. Nothing that is done to it lasts without Commit, and it must be unlocked.
type Turn struct {
	*store.Entity
	// Away says why this node is not the session's home; it is nil if it is.
	Away error

	service *Service
	id      string
	limit   grant.Limit // the caller's
	from    string      // the member that handed it over in this turn, if any
	brought store.State // the session as it was handed over

	told, flagged int // events, and blocks with may_repeat, that the metrics do not have yet
}

// Unlock ends the turn. A hand-over lasts even without Commit: or this node and
// the former home would each ask the other for the session, and wait for it.
func (t *Turn) Unlock() {
	t.KeepTerm(t.brought)
	t.Entity.Unlock()
}

func (s *Service) lock(ctx context.Context, id string) (*Turn, error) {
	if err := CheckID(id); err != nil {
		return nil, err
	}
	x, err := s.feed.Store.Lock(ctx, store.SessionKey(id))
	if err != nil {
		return nil, err
	}
	return s.turn(ctx, id, x)
}

// turn takes over a locked session, and unlocks it if the caller may not use it.
func (s *Service) turn(ctx context.Context, id string, x *store.Entity) (*Turn, error) {
	t := &Turn{Entity: x, service: s, id: id, limit: grant.LimitOf(ctx)}
	if err := checkWithin(t.limit, id, &t.State); err != nil {
		t.Unlock()
		return nil, err
	}
	return t, nil
}

// Open locks a session and brings it home to this node, if its home can be reached.
func (s *Service) Open(ctx context.Context, id string) (*Turn, error) {
	t, err := s.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	if t.Away = t.bringHome(ctx); ctx.Err() != nil {
		t.Unlock()
		return nil, ctx.Err()
	}
	if err := checkWithin(t.limit, id, &t.State); err != nil { // the home may have known more
		defer t.Unlock()
		return nil, errors.Join(t.Entity.Commit(), err)
	}
	return t, nil
}

// OpenTranscript is Open, and also fetches what this replica lacks of the
// session's transcript. If no member that is up has it, Behind stays true.
func (s *Service) OpenTranscript(ctx context.Context, id string) (*Turn, error) {
	for tries := 0; ; tries++ {
		t, err := s.Open(ctx, id)
		if err != nil || !t.Behind() || tries == 2 {
			return t, err
		}
		err = t.Commit()
		t.Unlock()
		if err != nil {
			return nil, err
		}
		s.feed.Peers.PullTranscript(ctx, id, t.from)
	}
}

// Behind reports whether some node has written more of the transcript than this one holds.
func (t *Turn) Behind() bool {
	if branches := t.Branches(); len(branches) > 0 {
		return branches[0].Compare(t.TranscriptTip) < 0
	}
	return t.TranscriptTip.Seq > 0
}

// homeOf returns the member that serves a session, as far as st and the roster tell.
func (s *Service) homeOf(st *store.State) string {
	if v := s.feed.Roster.View(); st.Term == 0 || v.Gone(st.Home) {
		return v.FirstHome()
	}
	return st.Home
}

// maxHops bounds the chase of a session that others keep asking for too.
const maxHops = 256

// bringHome asks the home for the session, and then each successor that is named.
func (t *Turn) bringHome(ctx context.Context) error {
	f := t.service.feed
	self := f.Store.Name()
	if err := f.Roster.View().CheckActive(); err != nil {
		return err
	}
	for range maxHops {
		home, term := t.service.homeOf(&t.State), t.Term
		if home == self {
			if t.Home != self {
				t.Term, t.Home = t.Term+1, self
			}
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		// Once asked, the home gives the session away. So its answer is awaited even if the caller has gone.
		theirs, err := f.Peers.HandOver(context.WithoutCancel(ctx), home, t.Snapshot(false))
		if err == nil {
			err = t.Merge(theirs)
		}
		if err == nil && t.Term == term && t.service.homeOf(&t.State) == home {
			err = errors.New("its roster says otherwise")
		}
		if err != nil {
			return fmt.Errorf("the session's home is %q, and %w", home, err)
		}
		if t.from = home; t.Home == self {
			t.brought = t.State
		}
	}
	return fmt.Errorf("the session has moved %d times during this call", maxHops)
}

// HandOver answers another member's request for a session. If this node is the
// home, the asker is from now on, on disk; if not, the answer names the successor.
func (s *Service) HandOver(ctx context.Context, asker string, theirs *wire.Entity) (*wire.Entity, error) {
	key, err := store.CheckKey(theirs.GetKey())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*replicate.HomeTimeout) // by then nobody is waiting
	defer cancel()
	t, err := s.lock(ctx, key.ID())
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	if err := t.Merge(theirs); err != nil {
		return nil, err
	}
	giving := s.homeOf(&t.State) == s.feed.Store.Name()
	if giving {
		t.Term, t.Home = t.Term+1, asker
	}
	if err := t.Commit(); err != nil {
		return nil, err
	}
	if giving {
		s.handedOver.Inc()
	}
	return t.Snapshot(t.Doc.Hash() != theirs.GetSession().GetDocHash()), nil
}

// Unavailable is the error of a strict call that could not be exact.
func Unavailable(why error) error {
	return fault.New(codes.Unavailable, "cannot rule out a repeat: %v; try again, or call without strict", why)
}
