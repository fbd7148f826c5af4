package work

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// release is one call that gives claims up.
type release struct {
	session string
	force   bool
	matches func(*entry) bool
	// keys are the tables still to visit. A story's claim can name one more, for its paths.
	keys     []entity.Key
	released map[string]*listed
}

// Release answers ReleaseClaims.
func (s *Service) Release(ctx context.Context, req *pb.ReleaseClaimsRequest) (*pb.ReleaseClaimsResponse, error) {
	r := &release{session: req.GetSession(), force: req.GetForce(), released: map[string]*listed{}}
	if named := req.GetStory() != "" || req.GetId() != ""; r.session != "" || !r.force || !named {
		if err := session.CheckID(r.session); err != nil {
			return nil, err
		}
	}
	ifNone, err := s.chooseClaims(ctx, req, r)
	if err := cmp.Or(s.checkSession(ctx, r.session), err); err != nil {
		return nil, err
	}
	r.keys = append(r.keys, s.tablesWith(r.matches)...)
	visited := map[entity.Key]bool{}
	for len(r.keys) > 0 {
		key := r.keys[0]
		r.keys = r.keys[1:]
		if !visited[key] {
			visited[key] = true
			if err := s.releaseIn(ctx, key, r); err != nil {
				return nil, err
			}
		}
	}
	if len(r.released) == 0 {
		return &pb.ReleaseClaimsResponse{}, ifNone
	}
	resp := &pb.ReleaseClaimsResponse{}
	for _, id := range slices.Sorted(maps.Keys(r.released)) {
		l := r.released[id]
		resp.Claims = append(resp.Claims, s.join(l))
		if e := l.first(); e.GetSession() != r.session && l.state == pb.ClaimState_CLAIM_STATE_HELD {
			by := cmp.Or(s.opts.Agents.NameOf(r.session), r.session, "an operator")
			s.tellHolder(e, true, "Your claim on %s was released by %q.", describe(e.Claim), by)
		}
	}
	return resp, nil
}

// chooseClaims sets which claims r is for. ifNone is the call's error if it finds none.
func (s *Service) chooseClaims(ctx context.Context, req *pb.ReleaseClaimsRequest, r *release) (ifNone, err error) {
	switch {
	case req.GetStory() != "" && req.GetId() != "":
		return nil, fault.Invalid("id", "cannot be given together with a story")
	case req.GetId() != "":
		r.matches = func(e *entry) bool { return claimID(e.Claim) == req.GetId() }
		return fault.New(codes.NotFound, "there is no claim %.80q", req.GetId()), nil
	case req.GetStory() == "":
		r.matches = func(e *entry) bool { return e.GetSession() == r.session }
		return nil, nil
	}
	story, known, err := s.resolve(ctx, "story", req.GetProject(), req.GetStory())
	r.matches = func(e *entry) bool { return e.name == story.String() }
	if slices.Contains(s.opts.Roster.View().FeaturesInUse, feature.Work) { // its home may know of a newer claim
		r.keys = append(r.keys, entity.StoryClaimsKey(story.Project))
	}
	if !known {
		ifNone = noSuchStory(story)
	}
	return ifNone, err
}

// tablesWith returns the tables with an entry that passes a test and has not been released.
func (s *Service) tablesWith(test func(*entry) bool) (keys []entity.Key) {
	for _, t := range s.tables.all() {
		if slices.ContainsFunc(t.entries, func(e *entry) bool { return !e.released() && test(e) }) {
			keys = append(keys, t.key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (e *entry) released() bool { return e.GetEnd() == wire.ClaimEnd_CLAIM_END_RELEASED }

func (s *Service) releaseIn(ctx context.Context, key entity.Key, r *release) error {
	x, err := s.open(session.IfExists(ctx), key)
	if err != nil {
		return err
	}
	defer x.unlock()
	limit, losers := grant.LimitOf(ctx), x.losers(x.now)
	found := x.find(func(e *entry) bool { return !e.released() && r.matches(e) })
	mine := func(e *entry) bool { return limit.Has(e.GetSled()) && (r.force || e.GetSession() == r.session) }
	if at := slices.IndexFunc(found, x.holds); at >= 0 && !slices.ContainsFunc(found, mine) && len(r.released) == 0 {
		return s.heldError(found[at])
	}
	for _, e := range found {
		if !mine(e) {
			continue
		}
		if err := s.remove(ctx, x, e); err != nil {
			return err
		}
		id := claimID(e.Claim)
		r.released[id] = cmp.Or(r.released[id], &listed{state: stateOf(e, losers[e], x.now)})
		r.released[id].add(e)
		if e.GetRepository() != "" {
			r.keys = append(r.keys, entity.PathClaimsKey(e.GetRepository()))
		}
	}
	return s.commit(x)
}

// remove takes a claim out of its table. For a story that has events it leaves the story's revision
// behind, so that ClaimNext on a node that lacks the holder's last move does not give the story out again.
func (s *Service) remove(ctx context.Context, x *edit, e *entry) error {
	x.removed = append(x.removed, e)
	if e.globs != nil {
		return nil
	}
	state, err := s.opts.Events.Story(ctx, feed.StoryName{Project: e.GetProject(), Story: e.GetStory()})
	if state != nil {
		x.added = append(x.added, &wire.Claim{
			Story: e.GetStory(), End: wire.ClaimEnd_CLAIM_END_RELEASED, Revision: state.Latest.Revision,
		})
	}
	return err
}

// renew restarts the time of a session's claims. It leaves those that this process renewed within the
// last tenth of that time, so that most heartbeats write nothing. Of any other it cannot tell the age.
func (s *Service) renew(ctx context.Context, id string) error {
	limit := grant.LimitOf(ctx)
	due := func(e *entry) bool {
		return e.GetSession() == id && e.renewable() && limit.Has(e.GetSled()) && !e.tooOld(time.Now()) &&
			(e.GetWriter() != s.writer || time.Until(e.deadline) <= time.Duration(e.GetTtlNanos())/10*9)
	}
	for _, key := range s.tablesWith(due) {
		x, err := s.open(ctx, key)
		if err != nil {
			return err
		}
		losers := x.losers(x.now)
		for _, e := range x.find(due) {
			// A claim that lapsed here may have been granted to another, in a partition.
			if losers[e] == nil && (e.live(x.now) || !x.taken(e)) {
				next := x.replace(e)
				next.End, next.Renewal = wire.ClaimEnd_CLAIM_END_UNSPECIFIED, rand.Uint64()
				x.setStanding(next, e)
			}
		}
		err = s.commit(x)
		x.unlock()
		if err != nil {
			return fmt.Errorf("renew the session's claims: %w", err)
		}
	}
	return nil
}

// taken reports whether another session holds any of what e covers.
func (x *edit) taken(e *entry) bool {
	return slices.ContainsFunc(x.entries, func(other *entry) bool {
		return other.GetSession() != e.GetSession() && x.holds(other) && e.overlaps(other)
	})
}
