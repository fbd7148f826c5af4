package work

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/cespare/xxhash/v2"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// spreadTime is how long a call waits before it says that it does not know a recipient. One that
	// has just appeared on another sled takes a moment to be known here.
	spreadTime = 100 * time.Millisecond
	// A name is near to those that at most nearEdits letters set apart. They are looked for among the
	// agents, and among the first sessionsCompared sessions.
	nearEdits        = 2
	maxNearNames     = 5
	sessionsCompared = 2000
)

// recipient returns the session that a request's "to" means. parent is the mail that it answers, or nil.
func (s *Service) recipient(ctx context.Context, req *pb.SendMailRequest, parent *crdt.Event) (string, error) {
	if req.GetTo() == "" {
		return "", fault.Invalid("to", "is empty; give an agent's name, a session's id, or story:NAME")
	}
	if parent != nil && parent.Session != "" && (req.GetTo() == parent.Session || req.GetTo() == parent.Agent) {
		return parent.Session, nil
	}
	id, err := s.findRecipient(ctx, req)
	if err != nil && fault.From(err).Code == codes.NotFound && len(s.opts.Roster.View().Peers()) > 0 {
		time.Sleep(spreadTime)
		return s.findRecipient(ctx, req)
	}
	return id, err
}

func (s *Service) findRecipient(ctx context.Context, req *pb.SendMailRequest) (string, error) {
	to := req.GetTo()
	if name, isStory := strings.CutPrefix(to, "story:"); isStory {
		return s.holderOf(ctx, req.GetProject(), name)
	}
	if err := fault.Text("to", to, model.MaxField); err != nil {
		return "", err
	}
	named := s.opts.Agents.Named(to)
	if named != nil && !named.Gone() {
		return named.Session, nil
	}
	st, err := s.opts.Store.Peek(entity.SessionKey(to))
	if err != nil || st.Exists || s.opts.Agents.OfSession(to) != nil ||
		len(s.tablesWith(func(e *entry) bool { return e.GetSession() == to })) > 0 {
		return to, err
	}
	if named != nil {
		return named.Session, nil
	}
	hint := "`sledctl agents` lists the names"
	if near := s.nearNames(ctx, to); len(near) > 0 {
		hint = fmt.Sprintf("did you mean one of %q?", near)
	}
	return "", fault.New(codes.NotFound, "no agent or session is named %q; %s", to, hint)
}

func (s *Service) holderOf(ctx context.Context, project, name string) (id string, err error) {
	story, err := s.resolveKnown(ctx, "to", project, name)
	if err != nil {
		return "", err
	}
	printed := story.String()
	s.eachClaim(ctx, func(e *entry, state pb.ClaimState) {
		if state == pb.ClaimState_CLAIM_STATE_HELD && e.globs == nil && e.name == printed {
			id = e.GetSession()
		}
	})
	if id == "" {
		return "", fault.New(codes.NotFound, "nobody holds the story %q; `sledctl claims` lists who holds what", story)
	}
	return id, nil
}

// nearNames returns the names and session ids that are most like an unknown one.
func (s *Service) nearNames(ctx context.Context, unknown string) (near []string) {
	unknown = strings.ToLower(unknown)
	distance := map[string]int{}
	compare := func(name string) {
		lower := strings.ToLower(name)
		d := levenshtein.ComputeDistance(unknown, lower)
		if _, seen := distance[name]; !seen && (d <= nearEdits || strings.Contains(lower, unknown)) {
			distance[name], near = d, append(near, name)
		}
	}
	limit := grant.LimitOf(ctx)
	for _, a := range s.opts.Agents.All() {
		if limit.Has(a.Sled) {
			compare(a.Name)
		}
	}
	s.eachClaim(ctx, func(e *entry, _ pb.ClaimState) { compare(e.GetSession()) })
	if limit == nil {
		sessions := 0
		_ = s.opts.Store.Each(ctx, entity.SessionKey(""), func(key entity.Key, _ entity.State) bool { // only for a hint
			compare(key.ID())
			sessions++
			return sessions < sessionsCompared
		})
	}
	slices.SortFunc(near, func(a, b string) int { return cmp.Or(distance[a]-distance[b], cmp.Compare(a, b)) })
	return near[:min(len(near), maxNearNames)]
}

// MailBranch sends mail from sledmesh to each agent that works on a branch and has not gone. Of the
// calls with one key, an agent gets only the first.
func (s *Service) MailBranch(ctx context.Context, repository, branch, key, text string) error {
	for _, a := range s.opts.Agents.All() {
		if a.Gone() || a.Branch != branch || !strings.EqualFold(a.Repository, repository) {
			continue
		}
		if err := s.allowWrite(ctx); err != nil {
			return err
		}
		once := fmt.Sprintf("sledmesh/branch/%x/%x", xxhash.Sum64String(key), xxhash.Sum64String(a.Session))
		if err := s.notify(a.Session, once, text, true); err != nil {
			return err
		}
	}
	return nil
}
