package work

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/claim"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	defaultClaimTTL = 15 * time.Minute
	longestClaimTTL = 30 * 24 * time.Hour
	maxGlobs        = 64
	// maxTableItems bounds the stories or globs in one table, because each change writes the whole table.
	maxTableItems = 1 << 14
)

// wish is a checked request for a claim.
type wish struct {
	session    string
	story      feed.StoryName
	repository string
	globs      []string
	ttl        time.Duration
	strict     bool
	requestID  string
	// check, if set, can refuse the story once its table is locked.
	check func(stories *edit) error
}

// Claim answers CreateClaim.
func (s *Service) Claim(ctx context.Context, req *pb.CreateClaimRequest) (*pb.CreateClaimResponse, error) {
	w := wish{session: req.GetSession(), strict: req.GetStrict()}
	ttl, ttlErr := checkTTL(req.GetTtl(), defaultClaimTTL, longestClaimTTL)
	globs, err := cleanGlobs(req.GetRepository(), req.GetPaths())
	if err := cmp.Or(session.CheckID(w.session), ttlErr, err, s.checkSession(ctx, w.session)); err != nil {
		return nil, err
	}
	for i, glob := range globs {
		globs[i] = s.name(glob)
	}
	w.ttl, w.globs = ttl, slices.Compact(slices.Sorted(slices.Values(globs)))
	if globs != nil {
		w.repository = s.name(req.GetRepository())
	}
	if req.GetStory() == "" && globs == nil {
		return nil, fault.Invalid("story", "is empty, and there are no paths: claim a story, some paths, or both")
	}
	if req.GetStory() != "" {
		w.story, _, err = s.resolve(ctx, "story", req.GetProject(), req.GetStory())
		if err != nil {
			return nil, err
		}
	}
	granted, err := s.grant(ctx, w)
	if err != nil {
		return nil, err
	}
	brief, err := s.briefFor(ctx, w.story)
	return &pb.CreateClaimResponse{Claim: granted, Brief: brief}, err
}

func cleanGlobs(repository string, texts []string) (globs []string, err error) {
	switch {
	case len(texts) > maxGlobs:
		return nil, fault.Invalid("paths", "are %d; the limit is %d", len(texts), maxGlobs)
	case len(texts) > 0 && repository == "":
		return nil, fault.Invalid("repository", "is empty; paths need the repository that they are in")
	}
	for _, text := range texts {
		if err := fault.Text("paths", text, model.MaxField); err != nil {
			return nil, err
		}
		glob, err := claim.CleanGlob(text)
		if err != nil {
			return nil, fault.Invalid("paths", "%q %v", text, err)
		}
		globs = append(globs, glob)
	}
	slices.Sort(globs)
	return slices.Compact(globs), fault.Text("repository", repository, model.MaxField)
}

// decision is a wish, with its locked tables and what its session has in them. Each may be nil.
type decision struct {
	wish
	stories, paths *edit
	// The best ranked comes first. There are several only after a partition.
	ownStory, ownPaths []*entry
}

// grant decides on a wish. It locks the project's table before the repository's, as every call must.
func (s *Service) grant(ctx context.Context, w wish) (*pb.Claim, error) {
	if err := s.allowWrite(ctx); err != nil {
		return nil, err
	}
	d := &decision{wish: w}
	defer func() {
		d.stories.unlock()
		d.paths.unlock()
	}()
	if err := cmp.Or(s.openStories(ctx, d), ctx.Err()); err != nil {
		return nil, err
	}
	if err := s.openPaths(ctx, d); err != nil {
		return nil, err
	}
	for _, x := range []*edit{d.stories, d.paths} {
		if x.away() && d.strict {
			return nil, &fault.Error{Code: codes.Unavailable, Reason: fault.HomeUnreachable, Message: fmt.Sprintf(
				"cannot rule out another holder: %v; try again, or claim without strict", x.turn.HomeErr)}
		}
	}
	next, err := s.nextVersion(d)
	if err != nil {
		return nil, err
	}
	onStory := proto.CloneOf(next)
	onStory.Paths = nil
	lapsedStory, storyErr := s.put(ctx, d.stories, onStory, d.ownStory)
	lapsedPaths, pathsErr := s.put(ctx, d.paths, next, d.ownPaths)
	if err := cmp.Or(storyErr, pathsErr); err != nil {
		s.metrics.refused.Inc()
		return nil, err
	}
	if err := s.commit(d.stories, d.paths); err != nil {
		return nil, err
	}
	s.countGrant(next)
	for _, e := range slices.Concat(lapsedStory, lapsedPaths) {
		s.tellHolder(e, false, "Your claim on %s lapsed, and %s has claimed it.", describe(e.Claim), holder(next))
	}
	return s.toProto(newEntry(next, time.Now()), pb.ClaimState_CLAIM_STATE_HELD), nil
}

func (s *Service) countGrant(c *wire.Claim) {
	if c.GetCertainty() == wire.Certainty_CERTAINTY_UNSPECIFIED {
		s.metrics.granted.Inc()
	} else {
		s.metrics.provisional.Inc()
	}
}

func (s *Service) openStories(ctx context.Context, d *decision) (err error) {
	if d.story.Story == "" {
		return nil
	}
	d.stories, err = s.open(ctx, entity.StoryClaimsKey(d.story.Project))
	if err != nil {
		return err
	}
	d.ownStory = d.own(ctx, d.stories, func(e *entry) bool { return e.GetStory() == d.story.Story })
	if d.check != nil {
		return d.check(d.stories)
	}
	return nil
}

// openPaths opens the table of the wish's paths, or of those that the session has claimed with the story before.
func (s *Service) openPaths(ctx context.Context, d *decision) (err error) {
	if at := slices.IndexFunc(d.ownStory, func(e *entry) bool { return e.GetRepository() != "" }); at >= 0 {
		own := d.ownStory[at]
		if earlier := own.GetRepository(); cmp.Or(d.repository, earlier) != earlier {
			return fault.Invalid("repository", "the claim on %s has paths in %q; claim these without the story",
				describe(own.Claim), earlier)
		}
		d.repository = own.GetRepository()
	}
	if d.repository == "" {
		return nil
	}
	d.paths, err = s.open(ctx, entity.PathClaimsKey(d.repository))
	d.ownPaths = d.own(ctx, d.paths, func(e *entry) bool {
		if d.story.Story == "" {
			return e.name == "" && slices.Equal(e.GetPaths(), d.globs)
		}
		return e.name == d.story.String()
	})
	return err
}

// own returns the session's claims in a table that pass a test and can be renewed, the best ranked first.
func (d *decision) own(ctx context.Context, x *edit, test func(*entry) bool) []*entry {
	found := x.find(func(e *entry) bool {
		return e.GetSession() == d.session && e.renewable() && grant.LimitOf(ctx).Has(e.GetSled()) && test(e)
	})
	slices.SortFunc(found, func(a, b *entry) int { return claim.CompareRanks(a.Claim, b.Claim) })
	return found
}

// nextVersion returns the claim that the session would hold. If that covers nothing new, it is a renewal.
func (s *Service) nextVersion(d *decision) (*wire.Claim, error) {
	next := &wire.Claim{
		Id: rand.Uint64(), Session: d.session, Agent: s.opts.Agents.NameOf(d.session), Sled: s.opts.Store.Name(),
		Project: d.story.Project, Story: d.story.Story, Repository: d.repository, Paths: d.globs,
		UnixNanos: s.opts.Now().UnixNano(), TtlNanos: int64(d.ttl), Renewal: rand.Uint64(), RequestId: d.requestID,
	}
	var held []string
	for _, e := range d.ownPaths {
		held = append(held, e.GetPaths()...)
	}
	next.Paths = slices.Compact(slices.Sorted(slices.Values(slices.Concat(held, d.globs))))
	if n := len(next.GetPaths()); n > maxGlobs {
		return nil, fault.Invalid("paths", "would be %d with those claimed before; the limit is %d", n, maxGlobs)
	} else if n == 0 { // the session has lost the story's paths
		d.paths.unlock()
		d.paths, next.Repository = nil, ""
	}
	own := slices.Concat(d.ownStory, d.ownPaths)
	if len(own) > 0 {
		next.Id, next.UnixNanos = own[0].GetId(), own[0].GetUnixNanos()
		next.RequestId = cmp.Or(d.requestID, own[0].GetRequestId())
	}
	for _, e := range own {
		next.Fence = max(next.GetFence(), e.GetFence())
	}
	coversMore := d.stories != nil && d.ownStory == nil || without(d.globs, held) != nil
	if coversMore || slices.ContainsFunc(d.ownStory, d.stories.needsFence) ||
		slices.ContainsFunc(d.ownPaths, d.paths.needsFence) {
		next.Fence = max(d.stories.fence(), d.paths.fence()) + 1
	}
	if d.stories.away() || d.paths.away() {
		next.Certainty = wire.Certainty_CERTAINTY_GRANTED_AWAY // for the reply: versionsOf decides for each table
	}
	return next, nil
}

// without returns the globs that are not among others.
func without(globs, others []string) (rest []string) {
	for _, glob := range globs {
		if !slices.Contains(others, glob) {
			rest = append(rest, glob)
		}
	}
	return rest
}

func (x *edit) fence() uint64 {
	if x == nil {
		return 0
	}
	return x.turn.Claims.GetFence()
}

// needsFence reports whether the home, in agreeing to a provisional claim, must give it a new fencing
// number. It may have granted the same to others meanwhile.
func (x *edit) needsFence(e *entry) bool {
	return !x.away() && (e.GetCertainty() == wire.Certainty_CERTAINTY_GRANTED_AWAY ||
		e.GetCertainty() == wire.Certainty_CERTAINTY_RENEWED_AWAY && e.GetFence() < x.fence())
}

// setStanding sets the certainty and fencing number of next, which follows e and covers the same.
func (x *edit) setStanding(next *wire.Claim, e *entry) {
	next.Certainty, next.Fence = wire.Certainty_CERTAINTY_UNSPECIFIED, e.GetFence()
	if x.away() {
		next.Certainty = max(e.GetCertainty(), wire.Certainty_CERTAINTY_RENEWED_AWAY)
	} else if x.needsFence(e) {
		next.Fence = x.fence() + 1
	}
}

// versionsOf returns what to write for c, in place of the session's own entries. Away from the home, what the
// session held keeps its standing, and new paths are a part of their own. So asking for more never costs it the rest.
func (x *edit) versionsOf(c *wire.Claim, own []*entry) (versions []*wire.Claim) {
	part := func(globs []string, certainty wire.Certainty) *wire.Claim {
		version := proto.CloneOf(c)
		version.Paths, version.Certainty = globs, certainty
		versions = append(versions, version)
		return version
	}
	if !x.away() {
		part(c.GetPaths(), wire.Certainty_CERTAINTY_UNSPECIFIED)
		return versions
	}
	rest := c.GetPaths()
	for i, e := range own {
		if fewer := without(rest, e.GetPaths()); i == 0 || len(fewer) < len(rest) {
			x.setStanding(part(e.GetPaths(), e.GetCertainty()), e)
			rest = fewer
		}
	}
	if own == nil || rest != nil {
		part(rest, wire.Certainty_CERTAINTY_GRANTED_AWAY)
	}
	return versions
}

// put adds a claim to a table, which may be nil, unless another session holds any of it. It removes
// what the claim replaces, and returns the other sessions' lapsed claims among that.
func (s *Service) put(ctx context.Context, x *edit, c *wire.Claim, own []*entry) (lapsed []*entry, err error) {
	if x == nil {
		return nil, nil
	}
	wanted := newEntry(c, x.now)
	items := max(len(c.GetPaths()), 1)
	for _, e := range x.entries {
		others := e.GetSession() != c.GetSession() || !grant.LimitOf(ctx).Has(e.GetSled())
		switch {
		case e.GetId() == c.GetId():
			x.removed = append(x.removed, e)
		case e.live(x.now) && (!others || !x.holds(e)) || !wanted.overlaps(e):
			items += max(len(e.globs), 1)
		case e.live(x.now):
			return nil, s.heldError(e)
		default:
			x.removed = append(x.removed, e)
			if others && e.renewable() {
				lapsed = append(lapsed, e)
			}
		}
	}
	if items > maxTableItems && items > x.items() {
		return nil, fault.New(codes.ResourceExhausted,
			"the %s is full, at %d stories or globs: release some claims", x.key.Describe(), maxTableItems)
	}
	x.added = append(x.added, x.versionsOf(c, own)...)
	return lapsed, nil
}

func (t *table) items() (n int) {
	for _, e := range t.entries {
		n += max(len(e.globs), 1)
	}
	return n
}

// heldError says who holds a claim, and until when.
func (s *Service) heldError(e *entry) error {
	until := s.expiry(e).UTC().Format(time.RFC3339)
	return &fault.Error{
		Code:    codes.AlreadyExists,
		Message: fmt.Sprintf("%s holds %s until %s", holder(e.Claim), describe(e.Claim), until),
		Reason:  fault.Claimed,
		Metadata: map[string]string{
			"session": e.GetSession(), "agent": e.GetAgent(), "claim": claimID(e.Claim), "until": until,
		},
	}
}
