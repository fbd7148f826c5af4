package conversation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/layout"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	maxReminder = 8000
	// maxSummaries bounds a call whose conversation keeps outgrowing the summary being written.
	maxSummaries = 3
)

func (s *Service) target(format message.Format, model string, sizing *pb.Sizing) prompt.Target {
	p, _ := s.config.Profiles.Lookup(model)
	return prompt.Target{
		Format: format, Model: model, Profile: p, Window: int(sizing.GetWindow()), OutputReserve: int(sizing.GetOutputReserve()),
		CompactAt: sizing.GetCompactAt(), KeepTokens: int(sizing.GetKeepTokens()),
	}
}

// Build answers BuildPrompt.
func (s *Service) Build(ctx context.Context, req *pb.BuildPromptRequest) (*pb.BuildPromptResponse, error) {
	format, formatErr := parseFormat(req.GetFormat())
	summarizer, err := s.summarizer(req.GetSummarizer())
	if err := cmp.Or(session.CheckID(req.GetSession()), formatErr, err); err != nil {
		return nil, err
	}
	route := req.GetRouting()
	r := prompt.Request{
		Target: s.target(format, req.GetModel(), req.GetSizing()),
		Setup:  prompt.Setup{Context: fromBlocks(req.GetContext()), Refresh: req.GetRefresh()},
		Routing: layout.Routing{
			Key: route.GetKey(), Conversation: req.GetSession(), Shards: route.GetShards(), Rotation: route.GetRotation(), OpenRouter: route.GetOpenrouter(),
		},
		Params: []byte(req.GetParams()), AskForSummary: summarizer.Model != nil,
	}
	room, err := r.ReminderBytes()
	if err != nil {
		return nil, status(err)
	}
	var failure, putOff error
	paused := s.pauses.cause(pauseKey{req.GetSession(), summarizer.Name}, s.now())
	for summaries := 0; ; summaries++ {
		resp, err := s.build(ctx, req, r, min(max(room, assemble.MinBytes), maxReminder))
		need, needed := errors.AsType[*prompt.SummaryNeeded](err)
		switch {
		case err == nil:
			if why := cmp.Or(failure, putOff); why != nil && !resp.GetCompacted() {
				resp.CompactionError = why.Error()
			}
			return resp, nil
		case !needed:
			return nil, status(err)
		case need.Optional && paused != nil:
			putOff, r.PutOff = fmt.Errorf("%w; it is tried again after a pause, or once the request no longer fits", paused), true
			continue
		case req.GetPreview():
			return nil, fault.New(codes.FailedPrecondition,
				"a model has to write a summary first, so the request cannot be previewed; compact the session, or build without preview")
		case failure != nil:
			return nil, failure
		case summaries >= maxSummaries:
			return nil, fault.New(codes.Aborted, "the conversation changed during each of %d summaries; try again", summaries)
		}
		summaryCtx, cancel := timeFor(ctx, need)
		r.Written, failure = s.summarize(summaryCtx, req.GetSession(), summarizer, need.Plan)
		cancel()
		r.PutOff = failure != nil
	}
}

// timeFor bounds a summary that the request can do without, so that a model which does not answer
// leaves time to reply.
func timeFor(ctx context.Context, need *prompt.SummaryNeeded) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok && need.Optional {
		return context.WithTimeout(ctx, time.Until(deadline)*3/4)
	}
	return context.WithCancel(ctx)
}

// build is one try, under the session's lock.
func (s *Service) build(ctx context.Context, req *pb.BuildPromptRequest, r prompt.Request, reminderBytes int) (*pb.BuildPromptResponse, error) {
	t, err := s.open(ctx, req.GetSession(), req.GetStrict())
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	if t.window.Appended < req.GetPosition() {
		return nil, &transcript.PositionError{Expected: req.GetPosition(), Have: t.window.Appended}
	}
	resp := &pb.BuildPromptResponse{AwaitingResults: t.window.Waiting(), MayDiverge: t.doubt}
	if _, known := s.config.Profiles.Lookup(r.Model); !known && r.Window == 0 {
		resp.Notes = append(resp.Notes, fmt.Sprintf("model %q has no profile, so its window is taken to be %d tokens", r.Model, r.Profile.Window))
	}
	if name := session.Persona(&t.State); name != "" {
		st, err := s.store.Peek(entity.PersonaKey(name))
		if err != nil {
			return nil, err
		}
		if r.Persona, err = readPersona(name, st.Doc); err != nil {
			return nil, err
		}
		if !st.Exists {
			resp.Notes = append(resp.Notes, fmt.Sprintf("the session's persona %q has no blocks or tools on this node", name))
		}
	}
	r.Memory, r.At = readBlocks(t.Doc, memoryPrefix), s.now()
	if !req.GetSkipEvents() && !resp.GetAwaitingResults() {
		news, err := s.news(ctx, t, req, reminderBytes)
		if err != nil {
			return nil, err
		}
		r.Reminder, r.Sleds, r.Cursor = news.GetText(), sledsOf(news), news.GetCursor()
		resp.NewEvents, resp.RemainingEvents, resp.Coverage = uint32(len(news.GetEvents())), news.GetRemaining(), news.GetCoverage()
		resp.MayDiverge = resp.GetMayDiverge() || news.GetMayRepeat()
	}
	built, err := prompt.Build(t.window, r)
	if err != nil {
		return nil, err
	}
	if !req.GetPreview() {
		if err := s.commit(ctx, t); err != nil {
			return nil, err
		}
		if s.metrics.builds.WithLabelValues(req.GetFormat()).Inc(); built.Compacted {
			s.compacted(req.GetSession(), t.window)
		}
	}
	resp.Body, resp.Tokens, resp.TokenLimit = built.Body, uint32(built.Tokens), uint32(built.Limit)
	resp.Layout, resp.RoutingKey, resp.Notes = string(built.Layout), built.RoutingKey, append(resp.Notes, built.Notes...)
	resp.Compacted, resp.Difference = built.Compacted, built.Difference
	return resp, nil
}

// news returns the events for a reminder, and advances the turn's marks over them.
func (s *Service) news(ctx context.Context, t *turn, req *pb.BuildPromptRequest, maxBytes int) (*pb.AssemblePromptContextResponse, error) {
	ask := &pb.AssemblePromptContextRequest{
		Session: req.GetSession(), Peek: req.GetPreview(), MaxBytes: int32(maxBytes), Digest: req.GetDigest(), Strict: req.GetStrict(), Start: req.GetStart(),
	}
	// Marks merge across branches, so they may cover a reminder that this branch does not have.
	// The branch's own cursor skips nothing.
	if t.Behind() || len(t.Branches()) > 1 {
		ask.Cursor = cmp.Or(t.window.Cursor, "start")
	}
	q, err := s.sessions.Parse(ask)
	if err != nil {
		return nil, err
	}
	return t.Tell(ctx, q)
}

func sledsOf(news *pb.AssemblePromptContextResponse) []string {
	var sleds []string
	for _, e := range news.GetEvents() {
		sleds = append(sleds, e.GetSled())
	}
	slices.Sort(sleds)
	return slices.Compact(sleds)
}
