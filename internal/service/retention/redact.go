package retention

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	// maxRedactions bounds what they add to the roster, which members exchange whole.
	maxRedactions = 4096
	// erasureWait is how long Redact waits for the members that are up, once this node is done.
	erasureWait = 15 * time.Second
	erasurePoll = 200 * time.Millisecond
)

// Redact answers Redact.
func (s *Service) Redact(ctx context.Context, req *pb.RedactRequest) (*pb.RedactResponse, error) {
	rule, err := s.ruleFor(ctx, req)
	if err == nil {
		err = s.redacting.take(ctx)
	}
	if err != nil {
		return nil, err
	}
	defer s.redacting.give()
	if req.GetDryRun() {
		found, err := s.Store.Search(ctx, redaction.New([]*wire.Redaction{rule}))
		return foundToProto(found), err
	}
	if err := s.addRule(ctx, rule); err != nil {
		return nil, err
	}
	s.Logger.Warn("text redacted", "redaction", roster.RedactionID(rule), "by", rule.GetBy())
	s.Peers.SpreadRoster(ctx)
	if err := s.Store.Tidy(ctx); err != nil {
		return nil, fmt.Errorf("the redaction is recorded and the text is no longer served, but %q has not yet "+
			"erased it, and will keep trying: %w", rule.GetSled(), err)
	}
	resp := foundToProto(s.Store.LastFound())
	s.awaitErasure(ctx)
	resp.Redaction, resp.PendingSleds = redactionToProto(rule), s.pending()
	return resp, nil
}

func (s *Service) ruleFor(ctx context.Context, req *pb.RedactRequest) (*wire.Redaction, error) {
	switch {
	case req.GetEvent() != "" && req.GetText() != "":
		return nil, fault.Invalid("event", "is set, and so is text; give only one of them")
	case req.GetEvent() == "":
		rule, err := redaction.ForText(req.GetText())
		if err != nil {
			return nil, fault.Invalid("text", "%v", err)
		}
		return rule, nil
	}
	e, err := s.findEvent(ctx, req.GetEvent())
	if err != nil {
		return nil, err
	}
	if e.Note == "" {
		return nil, fault.New(codes.FailedPrecondition,
			"event %s/%d has no note; to redact another of its fields, give the text itself", e.Sled, e.Pos.Seq)
	}
	return redaction.ForEvent(e), nil
}

func (s *Service) addRule(ctx context.Context, rule *wire.Redaction) error {
	if err := s.Peers.UseFeature(ctx, feature.Retention); err != nil {
		return err
	}
	return s.Roster.Edit(func(v *roster.View, edits roster.Edits) error {
		if len(v.Redactions()) >= maxRedactions {
			return fault.New(codes.ResourceExhausted,
				"the cluster has %d redactions, which is the limit", maxRedactions)
		}
		rule.By, rule.Sled, rule.UnixNanos = caller(ctx), v.Self.Name, s.Now().UnixNano()
		edits.AddRedaction(rule)
		return v.CheckActive()
	})
}

// caller returns the name of the call's token, or "".
func caller(ctx context.Context) string {
	if g := grant.From(ctx); g != nil {
		return g.Name
	}
	return ""
}

// findEvent reads SLED/SEQ or SLED/SEQ/RUN. It also finds an expired event that is still a story's state.
func (s *Service) findEvent(ctx context.Context, name string) (*crdt.Event, error) {
	parts := append(strings.SplitN(strings.TrimSpace(name), "/", 3), "", "")
	sled, sledErr := scope.SledName(parts[0])
	seq, seqErr := strconv.ParseUint(parts[1], 10, 64)
	if sledErr != nil || seqErr != nil {
		return nil, fault.Invalid("event", "is not SLED/SEQ, such as alpha/42; `sledctl events --json` shows both")
	}
	matches := func(inSled string, at crdt.Pos) bool {
		return inSled == sled && at.Seq == seq && strings.HasPrefix(feed.RunName(at.Run), parts[2])
	}
	found, err := s.Store.ExpiredEvents(matches, ctx.Err)
	var spans []crdt.Span
	s.Store.View(func(logs map[string]*crdt.Log) { spans = logs[sled].After(nil, 0) })
	for _, span := range spans {
		at := crdt.Pos{Run: span.Run, Seq: seq}
		known := slices.ContainsFunc(found, func(e crdt.Event) bool { return e.Pos == at })
		if err != nil || known || seq < span.First || seq > span.Last || !matches(sled, at) {
			continue
		}
		if e, readErr := s.Store.Event(sled, at); readErr == nil {
			found = append(found, *e)
		} else if !errors.Is(readErr, store.ErrExpired) {
			err = readErr
		}
	}
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fault.New(codes.NotFound,
			"this node has no event %s/%d: it has expired, or has not arrived", sled, seq)
	}
	if len(found) > 1 {
		var names []string
		for _, e := range found {
			names = append(names, fmt.Sprintf("%s/%d/%s", sled, seq, feed.RunName(e.Pos.Run)))
		}
		return nil, fault.Invalid("event",
			"is ambiguous, since the log has branched; use one of %s", strings.Join(names, ", "))
	}
	return &found[0], nil
}

// awaitErasure waits a while for the members that are up.
func (s *Service) awaitErasure(ctx context.Context) {
	wait := erasureWait
	if deadline, ok := ctx.Deadline(); ok { // leave time for the answer
		wait = min(wait, time.Until(deadline)*3/4)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		s.Peers.Refresh(ctx)
		if up, _ := s.Peers.Unerased(s.Roster.View().RedactionsDigest()); len(up) == 0 {
			return
		}
		select {
		case <-time.After(erasurePoll):
		case <-ctx.Done():
			return
		}
	}
}

// pending names the members that are not known to have erased the text of every redaction.
func (s *Service) pending() []string {
	v := s.Roster.View()
	digest := v.RedactionsDigest()
	if digest == 0 {
		return nil
	}
	names := slices.Concat(s.Peers.Unerased(digest))
	if s.Store.Erased() != digest {
		names = append(names, v.Self.Name)
	}
	slices.Sort(names)
	return names
}

func foundToProto(found store.Found) *pb.RedactResponse {
	return &pb.RedactResponse{
		Events: found.Events, Mail: found.Mail, Stories: found.Stories, Names: found.Names,
		Sessions: found.Entities["session"], Personas: found.Entities["persona"],
		Briefs: found.Entities["brief"], Claims: found.Entities["claim table"],
	}
}

func redactionToProto(r *wire.Redaction) *pb.Redaction {
	out := &pb.Redaction{
		Id: roster.RedactionID(r), By: r.GetBy(), Sled: r.GetSled(),
		Time: timestamppb.New(time.Unix(0, r.GetUnixNanos())),
	}
	if e := r.GetEvent(); e != nil {
		out.Event = fmt.Sprintf("%s/%d", e.GetSled(), e.GetFirst())
	}
	return out
}
