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
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/layout"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	maxReminderBytes = 8000
	// maxSummaries is how many summaries one call may ask for. It needs another whenever the
	// conversation changes while a summary is being written.
	maxSummaries = 3
)

func (s *Service) target(format message.Format, model string, sizing *pb.Sizing) prompt.Target {
	p, _ := s.config.Profiles.Lookup(model)
	return prompt.Target{
		Format: format, Model: model, Profile: p,
		Window: int(sizing.GetWindow()), OutputReserve: int(sizing.GetOutputReserve()),
		CompactAt: sizing.GetCompactAt(), KeepTokens: int(sizing.GetKeepTokens()),
	}
}

// Build answers BuildPrompt. If a model must first write a summary, Build waits for it without
// the session's lock, and then tries again.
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
			Key: route.GetKey(), Conversation: req.GetSession(),
			Shards: route.GetShards(), Rotation: route.GetRotation(), OpenRouter: route.GetOpenrouter(),
		},
		Params: req.GetParams(), AskForSummary: summarizer.Model != nil,
	}
	if err := takeForParsing(ctx, r.Params); err != nil {
		return nil, err
	}
	room, err := r.ReminderBytes()
	if err != nil {
		return nil, status(err)
	}
	return s.buildWithSummaries(ctx, req, r, summarizer, min(max(room, assemble.MinBytes), maxReminderBytes))
}

// buildWithSummaries repeats build until the request needs no further summary.
func (s *Service) buildWithSummaries(
	ctx context.Context, req *pb.BuildPromptRequest, r prompt.Request, summarizer Summarizer, reminderBytes int,
) (*pb.BuildPromptResponse, error) {
	account := budget.From(ctx)
	held := account.Held()
	var summaryErr, postponed error
	pauseCause := s.pauses.cause(pauseKey{req.GetSession(), summarizer.Name}, s.now())
	for summaries := 0; ; summaries++ {
		var resp *pb.BuildPromptResponse
		err := s.sessions.Try(session.IfExists(ctx), req.GetSession(), func(ctx context.Context) (err error) {
			account.Keep(held) // each attempt takes its own memory
			resp, err = s.build(ctx, req, r, reminderBytes)
			return err
		})
		need, needed := errors.AsType[*prompt.SummaryNeeded](err)
		switch {
		case err == nil:
			if why := cmp.Or(summaryErr, postponed); why != nil && !resp.GetCompacted() {
				resp.CompactionError = why.Error()
			}
			return resp, nil
		case !needed:
			return nil, status(err)
		case need.Optional && pauseCause != nil:
			postponed = fmt.Errorf("%w; it is tried again after a pause, or once the request no longer fits",
				pauseCause)
			r.PutOff = true
			continue
		case req.GetPreview():
			return nil, fault.New(codes.FailedPrecondition,
				"a model has to write a summary first, so the request cannot be previewed; "+
					"compact the session, or build without preview")
		case summaryErr != nil:
			return nil, summaryErr
		case summaries >= maxSummaries:
			return nil, fault.New(codes.Aborted,
				"the conversation changed during each of %d summaries; try again", summaries)
		}
		summaryCtx, cancel := summaryContext(ctx, need)
		r.Written, summaryErr = s.summarize(summaryCtx, req.GetSession(), summarizer, need.Plan)
		cancel()
		r.PutOff = summaryErr != nil
	}
}

// summaryContext gives an optional summary three quarters of the call's remaining time. If the
// model does not answer, there is then still time to build the request without it.
func summaryContext(ctx context.Context, need *prompt.SummaryNeeded) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok && need.Optional {
		return context.WithTimeout(ctx, time.Until(deadline)*3/4)
	}
	return context.WithCancel(ctx)
}

// build makes one attempt, under the session's lock.
func (s *Service) build(
	ctx context.Context, req *pb.BuildPromptRequest, r prompt.Request, reminderBytes int,
) (*pb.BuildPromptResponse, error) {
	t, err := s.open(ctx, req.GetSession(), req.GetStrict(), full)
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	if t.window.Appended < req.GetPosition() {
		return nil, &transcript.PositionError{Expected: req.GetPosition(), Have: t.window.Appended}
	}
	resp := &pb.BuildPromptResponse{AwaitingResults: t.window.Waiting(), MayDiverge: t.mayDiverge()}
	if _, known := s.config.Profiles.Lookup(r.Model); !known && r.Window == 0 {
		resp.Notes = append(resp.Notes, fmt.Sprintf("model %q has no profile, so its window is taken to be %d tokens",
			r.Model, r.Profile.Window))
	}
	if name := session.Persona(&t.State); name != "" {
		var exists bool
		r.Persona, exists, err = s.loadPersona(ctx, name)
		if err != nil {
			return nil, err
		}
		if !exists {
			note := fmt.Sprintf("the session's persona %q has no blocks or tools on this node", name)
			resp.Notes = append(resp.Notes, note)
		}
	}
	r.Memory = readBlocks(t.Doc, memoryPrefix)
	r.At = s.now()
	if !req.GetSkipEvents() && !resp.GetAwaitingResults() {
		news, err := s.newEvents(ctx, t, req, reminderBytes)
		if err != nil {
			return nil, err
		}
		addReminder(&r, resp, news)
	}
	built, err := prompt.Build(ctx, t.window, r)
	if errors.Is(err, prompt.ErrEmpty) {
		return nil, t.explainMissing(err)
	} else if err != nil {
		return nil, err
	}
	if !req.GetPreview() {
		if err := s.commit(ctx, t); err != nil {
			return nil, err
		}
		s.metrics.builds.WithLabelValues(req.GetFormat()).Inc()
		if built.Compacted {
			s.noteCompaction(req.GetSession(), t.window)
		}
	}
	addBuilt(resp, built)
	return resp, nil
}

func addBuilt(resp *pb.BuildPromptResponse, built *prompt.Built) {
	resp.Body = built.Body
	resp.Tokens = uint32(built.Tokens)
	resp.TokenLimit = uint32(built.Limit)
	resp.Layout = string(built.Layout)
	resp.RoutingKey = built.RoutingKey
	resp.Notes = append(resp.Notes, built.Notes...)
	resp.Compacted = built.Compacted
	resp.Difference = built.Difference
}

// addReminder puts new events in the request to be built, and reports them in the response.
func addReminder(r *prompt.Request, resp *pb.BuildPromptResponse, news *pb.AssemblePromptContextResponse) {
	r.Reminder = news.GetText()
	r.Sleds = sledsOf(news)
	r.Cursor = news.GetCursor()
	resp.NewEvents = uint32(len(news.GetEvents()))
	resp.RemainingEvents = news.GetRemaining()
	resp.Coverage = news.GetCoverage()
	resp.MayDiverge = resp.GetMayDiverge() || news.GetMayRepeat()
}

// newEvents returns the events for a reminder, and advances the turn's marks over them.
func (s *Service) newEvents(
	ctx context.Context, t *turn, req *pb.BuildPromptRequest, maxBytes int,
) (*pb.AssemblePromptContextResponse, error) {
	ask := &pb.AssemblePromptContextRequest{
		Session: req.GetSession(), Peek: req.GetPreview(), MaxBytes: int32(maxBytes),
		Digest: req.GetDigest(), Strict: req.GetStrict(), Start: req.GetStart(),
	}
	// The session's marks are merged from all branches of the transcript, so they may cover events
	// that only another branch was told. Read from this branch's own cursor, which skips nothing.
	// The marks are used only to catch up with a context call.
	if t.RemindedLast() || t.Behind() || len(t.Branches()) > 1 {
		ask.Cursor = cmp.Or(t.window.Cursor, "start")
	}
	q, err := s.sessions.Parse(ask)
	if err != nil {
		return nil, err
	}
	return t.Remind(ctx, q)
}

func sledsOf(news *pb.AssemblePromptContextResponse) []string {
	var sleds []string
	for _, e := range news.GetEvents() {
		sleds = append(sleds, e.GetSled())
	}
	slices.Sort(sleds)
	return slices.Compact(sleds)
}
