package retention

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	shortestAge = time.Second
	longestAge  = 100 * 365 * 24 * time.Hour
	// leastBytes is twice what the store writes to a table at once.
	leastBytes = 16 << 20
)

func isEmpty(policy *wire.Policy) bool { return proto.Size(policy) == 0 }

func policyToProto(policy *wire.Policy) *pb.RetentionPolicy {
	age := func(nanos int64) *durationpb.Duration {
		if nanos == 0 {
			return nil
		}
		return durationpb.New(time.Duration(nanos))
	}
	return &pb.RetentionPolicy{
		Events: age(policy.GetEventsNanos()), Stories: age(policy.GetStoriesNanos()),
		Sessions: age(policy.GetSessionsNanos()), MaxBytes: policy.GetMaxBytes(),
	}
}

// edited returns a policy with the changes of a request, unless the result makes no sense.
func edited(old *wire.Policy, req *pb.SetRetentionRequest) (*wire.Policy, error) {
	in, paths := req.GetPolicy(), req.GetUpdateMask().GetPaths()
	known := []string{"events", "stories", "sessions", "max_bytes"}
	for _, path := range paths {
		if path != "*" && !slices.Contains(known, path) {
			return nil, fault.Invalid("update_mask", "%.80q is not a limit (known: %v)", path, known)
		}
	}
	if len(paths) == 0 && proto.Size(in) == 0 {
		return nil, fault.Invalid("policy", "has no limit; set one, or name those to remove in update_mask")
	}
	changes := func(name string, set bool) bool {
		return len(paths) == 0 && set || slices.Contains(paths, name) || slices.Contains(paths, "*")
	}
	next := proto.CloneOf(old)
	for i, limit := range []struct {
		age   *durationpb.Duration
		nanos *int64
	}{
		{in.GetEvents(), &next.EventsNanos},
		{in.GetStories(), &next.StoriesNanos},
		{in.GetSessions(), &next.SessionsNanos},
	} {
		if !changes(known[i], limit.age != nil) {
			continue
		}
		if age := limit.age.AsDuration(); limit.age != nil && (age < shortestAge || age > longestAge) {
			return nil, fault.Invalid("policy."+known[i],
				"is %v; use at least %v, and at most 100 years", age, shortestAge)
		}
		*limit.nanos = int64(limit.age.AsDuration())
	}
	if changes("max_bytes", in.GetMaxBytes() > 0) {
		next.MaxBytes = in.GetMaxBytes()
	}
	return next, check(next)
}

func check(policy *wire.Policy) error {
	events, stories := time.Duration(policy.GetEventsNanos()), time.Duration(policy.GetStoriesNanos())
	switch bytes := policy.GetMaxBytes(); {
	case bytes > 0 && bytes < leastBytes:
		return fault.Invalid("policy.max_bytes", "is %d bytes; use at least %d MiB", bytes, leastBytes>>20)
	case stories > 0 && events == 0 && bytes == 0:
		return fault.Invalid("policy.stories",
			"would have no effect, since a story outlives its events and those are kept for ever; limit events too")
	case stories > 0 && stories < events:
		return fault.Invalid("policy.stories",
			"is %v, but a story outlives its events, which are kept for %v; use at least that", stories, events)
	}
	return nil
}

// Set answers SetRetention.
func (s *Service) Set(ctx context.Context, req *pb.SetRetentionRequest) (*pb.SetRetentionResponse, error) {
	v := s.Roster.View()
	policy, err := edited(v.Policy(), req)
	if err := cmp.Or(err, v.CheckActive()); err != nil {
		return nil, err
	}
	// This comes first, so that no pass under the new policy can take away from the answer.
	due, err := s.preview(ctx, policy)
	if err != nil {
		return nil, err
	}
	resp := &pb.SetRetentionResponse{Policy: policyToProto(policy), Due: due}
	if req.GetDryRun() || proto.Equal(policy, v.Policy()) {
		return resp, nil
	}
	if err := s.Peers.UseFeature(ctx, feature.Retention); err != nil {
		return nil, err
	}
	err = s.Roster.Edit(func(v *roster.View, edits roster.Edits) (err error) {
		policy, err = edited(v.Policy(), req)
		if err == nil {
			edits.SetPolicy(v, policy)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	resp.Policy = policyToProto(policy)
	s.Logger.Info("retention policy changed", "events", time.Duration(policy.GetEventsNanos()),
		"stories", time.Duration(policy.GetStoriesNanos()), "sessions", time.Duration(policy.GetSessionsNanos()),
		"max_bytes", policy.GetMaxBytes(), "by", caller(ctx))
	s.Peers.SpreadRoster(ctx)
	return resp, nil
}

// Get answers GetRetention.
func (s *Service) Get(ctx context.Context) (*pb.GetRetentionResponse, error) {
	v := s.Roster.View()
	due, err := s.preview(ctx, v.Policy())
	if err != nil && v.Self.OutboundOnly() { // the rest is worth showing while it is offline
		due, err = &pb.Removal{Notices: []string{"What is due is not known: " + fault.From(err).Message + "."}}, nil
	}
	u, usageErr := s.Store.Usage(ctx)
	if err := cmp.Or(err, usageErr); err != nil {
		return nil, err
	}
	disk := &pb.DiskUse{
		TotalBytes: u.Total, EventBytes: u.Events, RequestBytes: u.Requests, StoryBytes: u.Stories,
		SessionBytes: u.Sessions, WorkBytes: u.Work, OtherBytes: u.Total - u.Data(),
	}
	resp := &pb.GetRetentionResponse{Policy: policyToProto(v.Policy()), Disk: disk, Due: due, PendingSleds: s.pending()}
	for _, r := range v.Redactions() {
		resp.Redactions = append(resp.Redactions, redactionToProto(r))
	}
	return resp, nil
}

// preview returns what a pass under a policy would remove.
func (s *Service) preview(ctx context.Context, policy *wire.Policy) (*pb.Removal, error) {
	if isEmpty(policy) {
		return &pb.Removal{}, nil
	}
	if s.Roster.View().Self.OutboundOnly() {
		return s.Peers.AskForPass(ctx, &wire.Pass{Policy: policy})
	}
	if err := s.planning.take(ctx); err != nil {
		return nil, err
	}
	defer s.planning.give()
	s.Peers.Refresh(ctx)
	p, err := s.plan(ctx, policy)
	if err != nil {
		return nil, err
	}
	return p.removal(), nil
}
