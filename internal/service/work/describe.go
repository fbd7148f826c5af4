package work

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/claim"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	maxPage         = 1000
	pageBytes       = 1 << 20
	maxCheckedPaths = 1000
	maxPathBytes    = 4096
)

func claimID(c *wire.Claim) string { return fmt.Sprintf("%016x", c.GetId()) }

// holder names a claim's session in a sentence.
func holder(c *wire.Claim) string {
	if c.GetAgent() == "" {
		return fmt.Sprintf("session %q", c.GetSession())
	}
	return fmt.Sprintf("%s (session %q)", c.GetAgent(), c.GetSession())
}

// describe names what a claim covers in a sentence.
func describe(c *wire.Claim) string {
	story := strconv.Quote(model.PrintedName(c.GetProject(), c.GetStory()))
	if len(c.GetPaths()) == 0 {
		return story
	}
	text := strconv.Quote(c.GetPaths()[0])
	if more := len(c.GetPaths()) - 1; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	if c.GetStory() != "" {
		text += " for " + story
	}
	return text
}

// expiry is an entry's deadline by this node's wall clock.
func (s *Service) expiry(e *entry) time.Time { return s.opts.Now().Add(time.Until(e.deadline)) }

func (s *Service) toProto(e *entry, state pb.ClaimState) *pb.Claim {
	c := &pb.Claim{
		Id: claimID(e.Claim), Project: e.GetProject(), Story: e.GetStory(), Paths: e.GetPaths(),
		Session: e.GetSession(), Agent: cmp.Or(s.opts.Agents.NameOf(e.GetSession()), e.GetAgent()), Sled: e.GetSled(),
		Fence: e.GetFence(), Provisional: e.GetCertainty() != wire.Certainty_CERTAINTY_UNSPECIFIED, State: state,
		CreateTime: timestamppb.New(time.Unix(0, e.GetUnixNanos())), ExpireTime: timestamppb.New(s.expiry(e)),
	}
	if e.globs != nil {
		c.Repository = e.GetRepository()
	}
	return c
}

// listed is a claim in one state, with its entries from the project's table and the repository's.
type listed struct {
	state pb.ClaimState
	story *entry
	parts []*entry
}

func (l *listed) add(e *entry) {
	if e.globs == nil {
		l.story = e
	} else {
		l.parts = append(l.parts, e)
	}
}

func (l *listed) first() *entry {
	if l.story != nil {
		return l.story
	}
	return l.parts[0]
}

func (s *Service) join(l *listed) *pb.Claim {
	c := s.toProto(l.first(), l.state)
	for _, e := range l.parts {
		c.Repository = e.GetRepository()
		c.Paths = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.GetPaths(), e.GetPaths()))))
		c.Provisional = c.GetProvisional() || e.GetCertainty() != wire.Certainty_CERTAINTY_UNSPECIFIED
	}
	if l.story == nil && l.state == pb.ClaimState_CLAIM_STATE_HELD { // it has kept its paths, and lost any story
		c.Project, c.Story = "", ""
	}
	return c
}

// stateOf returns CLAIM_STATE_UNSPECIFIED for an entry that is not worth showing.
func stateOf(e, lostTo *entry, now time.Time) pb.ClaimState {
	switch {
	case e.released() || e.tooOld(now) || lostTo != nil && e.duplicates(lostTo):
		return pb.ClaimState_CLAIM_STATE_UNSPECIFIED
	case e.GetEnd() == wire.ClaimEnd_CLAIM_END_LOST || lostTo != nil:
		return pb.ClaimState_CLAIM_STATE_CONTESTED
	case e.live(now):
		return pb.ClaimState_CLAIM_STATE_HELD
	default:
		return pb.ClaimState_CLAIM_STATE_LAPSED
	}
}

// eachClaim visits the entries that the caller may see.
func (s *Service) eachClaim(ctx context.Context, visit func(*entry, pb.ClaimState)) {
	limit, now := grant.LimitOf(ctx), time.Now()
	for _, t := range s.tables.all() {
		losers := t.losers(now)
		for _, e := range t.entries {
			if state := stateOf(e, losers[e], now); state != 0 && limit.Has(e.GetSled()) {
				visit(e, state)
			}
		}
	}
}

// ListClaims answers ListClaims.
func (s *Service) ListClaims(ctx context.Context, req *pb.ListClaimsRequest) (*pb.ListClaimsResponse, error) {
	if err := s.checkSession(ctx, req.GetSession()); err != nil {
		return nil, err
	}
	name := ""
	if req.GetStory() != "" {
		story, _, err := s.resolve(ctx, "story", req.GetProject(), req.GetStory())
		if err != nil {
			return nil, err
		}
		name = story.String()
	}
	claims := map[string]*listed{}
	s.eachClaim(ctx, func(e *entry, state pb.ClaimState) {
		wanted := cmp.Or(req.GetSession(), e.GetSession()) == e.GetSession() && cmp.Or(name, e.name) == e.name
		if wanted && (req.GetIncludeEnded() || state == pb.ClaimState_CLAIM_STATE_HELD) {
			key := claimID(e.Claim) + strconv.Itoa(int(state))
			claims[key] = cmp.Or(claims[key], &listed{state: state})
			claims[key].add(e)
		}
	})
	page, next, err := pageOf(ctx, req, claims, s.join)
	coverage, coverageErr := s.coverage(ctx)
	return &pb.ListClaimsResponse{Claims: page, NextPageToken: next, Coverage: coverage}, cmp.Or(err, coverageErr)
}

type pageRequest interface {
	GetPageSize() int32
	GetPageToken() string
}

// pageOf returns the page of items that a request asks for, in the order of their keys, and the next page's token.
func pageOf[T any, M proto.Message](
	ctx context.Context, req pageRequest, items map[string]T, convert func(T) M,
) (page []M, next string, err error) {
	size, sizeErr := paging.Size(req.GetPageSize(), maxPage)
	after, err := paging.ParseToken(req.GetPageToken(), 1)
	if err := cmp.Or(sizeErr, err); err != nil {
		return nil, "", err
	}
	maps.DeleteFunc(items, func(key string, _ T) bool { return key <= after[0] })
	keys := slices.Sorted(maps.Keys(items))
	room := newPageRoom(ctx, size)
	for i, key := range keys {
		m := convert(items[key])
		if !room.take(m) {
			return page, paging.Token(keys[i-1]), nil
		}
		page = append(page, m)
	}
	return page, "", nil
}

// pageRoom bounds a page in items, in bytes, and by the node's memory.
type pageRoom struct {
	account            *budget.Account
	most, items, bytes int
}

func newPageRoom(ctx context.Context, most int) *pageRoom {
	return &pageRoom{account: budget.From(ctx), most: most}
}

// take reports whether there is room for m. There always is for the first.
func (r *pageRoom) take(m proto.Message) bool {
	size := proto.Size(m)
	r.items++
	r.bytes += size
	return r.items == 1 || r.items <= r.most && r.bytes <= pageBytes && r.account.Grow(4*size+512)
}

// CheckPaths answers CheckPaths.
func (s *Service) CheckPaths(ctx context.Context, req *pb.CheckPathsRequest) (*pb.CheckPathsResponse, error) {
	switch n := len(req.GetPaths()); {
	case req.GetRepository() == "":
		return nil, fault.Invalid("repository", "is empty; paths need the repository that they are in")
	case n > maxCheckedPaths:
		return nil, fault.Invalid("paths", "are %d; the limit is %d", n, maxCheckedPaths)
	}
	if err := s.checkSession(ctx, req.GetSession()); err != nil {
		return nil, err
	}
	t := s.tables.get(entity.PathClaimsKey(s.name(req.GetRepository())))
	holds := t.holding(time.Now())
	resp := &pb.CheckPathsResponse{}
	for _, text := range req.GetPaths() {
		if err := cmp.Or(fault.Text("paths", text, maxPathBytes), ctx.Err()); err != nil {
			return nil, err
		}
		file, err := claim.CleanPath(text)
		if err != nil {
			return nil, fault.Invalid("paths", "%q %v", text, err)
		}
		for _, e := range t.entries {
			at := slices.IndexFunc(e.globs, func(g claim.Glob) bool { return g.Matches(file) })
			if at >= 0 && e.GetSession() != req.GetSession() && holds(e) {
				c := s.toProto(e, pb.ClaimState_CLAIM_STATE_HELD)
				c.Paths = e.GetPaths()[at : at+1]
				resp.Held = append(resp.Held, &pb.HeldPath{Path: file, Claim: c})
				break
			}
		}
	}
	return resp, nil
}
