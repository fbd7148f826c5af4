package retention

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// idle is a session or a brief, and when it was last used, as far as this replica knows.
type idle struct {
	key  entity.Key
	used time.Time
	// home is a session's home, once the entity is in a plan.
	home  string
	bytes uint64
}

// deleteGroup is how many entities are deleted with one sync.
const deleteGroup = 256

// findIdle adds the sessions and briefs that are too old. A brief stays while its story is kept or claimed.
func (p *planner) findIdle() error {
	sessionAge, briefAge := time.Duration(p.policy.GetSessionsNanos()), time.Duration(p.policy.GetStoriesNanos())
	bySize := p.policy.GetMaxBytes() > 0 && p.usage.Data() > trigger(p.policy.GetMaxBytes())
	if sessionAge == 0 && briefAge == 0 && !bySize {
		return nil
	}
	var due []idle
	err := p.store.EachUse(p.ctx, func(key entity.Key, used time.Time) {
		age, mayWait := sessionAge, bySize
		if _, _, isBrief := key.Story(); isBrief {
			age, mayWait = briefAge, bySize && p.storiesTakeTooMuch()
		} else if !key.IsSession() {
			return
		}
		if age > 0 && p.now.Sub(used) >= age {
			due = append(due, idle{key: key, used: used})
		} else if mayWait {
			p.waiting = append(p.waiting, idle{key: key, used: used})
		}
	})
	for _, x := range due {
		err = cmp.Or(err, p.ctx.Err())
		if err == nil {
			err = p.takeIdle(x)
		}
	}
	return err
}

// takeIdle adds a session or a brief that is due, unless it has to stay.
func (p *planner) takeIdle(x idle) (err error) {
	if project, story, isBrief := x.key.Story(); isBrief {
		if stays, err := p.storyStays(project, story); stays || err != nil {
			return err
		}
	}
	st, err := p.store.Peek(x.key)
	if err != nil || !st.Exists {
		return err
	}
	x.bytes, err = p.store.EntityBytes(x.key)
	if x.key.IsSession() {
		x.home = st.HomeAmong(p.roster)
	}
	if x.home != "" && x.home != p.roster.Self.Name && !p.peers.Reaches(x.home) {
		p.unreached[x.home]++
		p.bytesUnreached += x.bytes
		return err
	}
	p.idle, p.bytes = append(p.idle, x), p.bytes+x.bytes
	return err
}

func (p *planner) storyStays(project, story string) (bool, error) {
	table, err := p.store.Peek(entity.StoryClaimsKey(project))
	isHeld := func(c *wire.Claim) bool {
		return c.GetStory() == story && c.GetEnd() == wire.ClaimEnd_CLAIM_END_UNSPECIFIED
	}
	if err != nil || slices.ContainsFunc(table.Claims.GetClaims(), isHeld) {
		return true, err
	}
	if p.storyView == nil {
		view, err := p.store.Stories()
		if err != nil {
			return false, err
		}
		p.storyView = view
	}
	st, err := p.storyView.Find(scope.Scope{}, project, story)
	if st == nil {
		return false, err
	}
	pos := st.Latest.Pos
	latest := events{st.Latest.Sled: {{Run: pos.Run, First: pos.Seq, Last: pos.Seq}}}
	return len(p.logs.within(latest, p.storyFloors)) == 0, nil
}

// deleteIdle deletes those of a plan's sessions and briefs that no member in reach has used since,
// and leaves only those in the plan.
func (s *Service) deleteIdle(ctx context.Context, p *plan) error {
	planned, self := p.idle, s.Roster.View().Self.Name
	p.idle = nil
	for group := range slices.Chunk(planned, deleteGroup) {
		var keys []entity.Key
		var homes []string
		for _, x := range group {
			keys, homes = append(keys, x.key), append(homes, x.home)
		}
		answered := append(s.Peers.PullLatest(ctx, keys, homes), self, "")
		var locked []*store.Entity
		for _, x := range group {
			if e := s.lockIfIdle(x); e != nil && slices.Contains(answered, x.home) {
				e.Delete()
				locked, p.idle = append(locked, e), append(p.idle, x)
				continue
			} else if e != nil {
				e.Unlock()
				p.unreached[x.home]++
			}
			p.bytes -= x.bytes
		}
		err := ctx.Err()
		if err == nil {
			err = s.Store.CommitAll(locked...)
		}
		for _, e := range locked {
			e.Unlock()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lockIfIdle returns nil if the entity is in use, has changed, or cannot be read.
func (s *Service) lockIfIdle(x idle) *store.Entity {
	e, _ := s.Store.TryLock(x.key)
	if e == nil {
		return nil
	}
	if used, err := e.LastUse(); err != nil || !e.Exists || !used.Equal(x.used) {
		e.Unlock()
		return nil
	}
	return e
}

// maxListed bounds DeleteSessionsResponse.Sessions.
const maxListed = 1000

// DeleteSessions answers DeleteSessions.
func (s *Service) DeleteSessions(
	ctx context.Context, req *pb.DeleteSessionsRequest,
) (*pb.DeleteSessionsResponse, error) {
	switch age := req.GetIdle().AsDuration(); {
	case req.GetPrefix() == "" && req.GetIdle() == nil:
		return nil, fault.Invalid("prefix", "is empty, and idle is not set; give at least one of them")
	case req.GetIdle() != nil && age < shortestAge:
		return nil, fault.Invalid("idle", "is %v; use at least %v", age, shortestAge)
	}
	err := cmp.Or(fault.Text("prefix", req.GetPrefix(), model.MaxField), s.Roster.View().CheckActive())
	if err == nil {
		err = s.planning.take(ctx)
	}
	if err != nil {
		return nil, err
	}
	defer s.planning.give()
	p, err := s.matching(ctx, req)
	switch {
	case err != nil || req.GetDryRun():
	case req.GetIdle() != nil:
		err = s.deleteIdle(ctx, p)
	default:
		err = s.deleteEach(ctx, p.idle)
	}
	if err != nil {
		return nil, err
	}
	resp := &pb.DeleteSessionsResponse{Deleted: uint64(len(p.idle)), Bytes: p.bytes, Notices: p.removal().GetNotices()}
	for _, x := range p.idle[:min(len(p.idle), maxListed)] {
		resp.Sessions = append(resp.Sessions, x.key.ID())
	}
	return resp, nil
}

// matching returns a plan with the sessions that a request picks, and that its caller may use.
func (s *Service) matching(ctx context.Context, req *pb.DeleteSessionsRequest) (*plan, error) {
	p := s.newPlanner(ctx, nil)
	var usedElsewhere map[entity.Key]bool
	if req.GetIdle() == nil {
		p.peers = everyHome{p.peers}
	} else {
		var silent []string
		usedElsewhere, silent = s.Peers.UsedWithin(ctx, req.GetIdle().AsDuration())
		p.peers = withoutHomes{p.peers, silent}
	}
	if p.roster.Self.OutboundOnly() {
		p.notices = []string{"This member holds only the sessions that it has served. A hub holds them all."}
	}
	var found []idle
	err := s.Store.EachUse(ctx, func(key entity.Key, used time.Time) {
		if key.IsSession() && strings.HasPrefix(key.ID(), req.GetPrefix()) && !usedElsewhere[key] &&
			(req.GetIdle() == nil || p.now.Sub(used) >= req.GetIdle().AsDuration()) {
			found = append(found, idle{key: key, used: used})
		}
	})
	slices.SortFunc(found, func(a, b idle) int { return cmp.Compare(a.key, b.key) })
	for _, x := range found {
		if err == nil && s.Sessions.ReadWithin(grant.LimitOf(ctx), x.key.ID(), ctx.Err) == nil {
			err = p.takeIdle(x)
		}
	}
	return &p.plan, cmp.Or(err, ctx.Err())
}

// everyHome is for a deletion that does not depend on what a session's home knows.
type everyHome struct{ Peers }

func (everyHome) Reaches(string) bool { return true }

// withoutHomes counts some members as out of reach.
type withoutHomes struct {
	Peers
	names []string
}

func (p withoutHomes) Reaches(name string) bool {
	return !slices.Contains(p.names, name) && p.Peers.Reaches(name)
}

func (s *Service) deleteEach(ctx context.Context, sessions []idle) error {
	for _, x := range sessions {
		if err := s.Sessions.Delete(ctx, x.key.ID()); err != nil && fault.From(err).Code != codes.NotFound {
			return err
		}
	}
	return nil
}
