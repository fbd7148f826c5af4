package conversation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/layout"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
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
	return s.buildAfter(ctx, req, nil)
}

// buildCall is what every attempt at one build has in common.
type buildCall struct {
	*pb.BuildPromptRequest
	summarizer    Summarizer
	reminderBytes int
	// first, if not nil, changes the window before the request is built from it.
	first func(context.Context, *turn) error
}

func (s *Service) buildAfter(
	ctx context.Context, req *pb.BuildPromptRequest, first func(context.Context, *turn) error,
) (*pb.BuildPromptResponse, error) {
	format, formatErr := parseFormat(req.GetFormat())
	summarizer, err := s.summarizer(req.GetSummarizer())
	if err := cmp.Or(session.CheckID(req.GetSession()), formatErr, err); err != nil {
		return nil, err
	}
	route := req.GetRouting()
	r := prompt.Request{
		Target: s.target(format, req.GetModel(), req.GetSizing()),
		Setup:  prompt.Setup{Context: fromBlocks(req.GetContext()), Refresh: req.GetRefresh(), Recall: req.GetRecall()},
		Routing: layout.Routing{
			Key: route.GetKey(), Conversation: req.GetSession(),
			Shards: route.GetShards(), Rotation: route.GetRotation(), OpenRouter: route.GetOpenrouter(),
		},
		Params: req.GetParams(), AskForSummary: summarizer.Model != nil,
	}
	if err := cmp.Or(askForMarks(&r.Profile, route.GetCacheMarks()), takeForParsing(ctx, r.Params)); err != nil {
		return nil, err
	}
	room, err := r.ReminderBytes()
	if err != nil {
		return nil, status(err)
	}
	reminderBytes := min(max(room, assemble.MinBytes), maxReminderBytes)
	return s.buildWithSummaries(ctx, buildCall{req, summarizer, reminderBytes, first}, r)
}

// askForMarks changes a profile so that its requests get cache marks of a lifetime, unless that is "".
func askForMarks(p *profile.Profile, lifetime string) error {
	seconds, known := map[string]int{"5m": 300, "1h": 3600}[lifetime]
	if known {
		p.GatewayMarks, p.Breakpoints, p.CacheTTLSeconds = true, cmp.Or(p.Breakpoints, 4), seconds
	} else if lifetime != "" {
		return fault.Invalid("routing.cache_marks", `is %.20q; want "5m" or "1h"`, lifetime)
	}
	return nil
}

// buildWithSummaries repeats build until the request needs no further summary.
func (s *Service) buildWithSummaries(
	ctx context.Context, req buildCall, r prompt.Request,
) (*pb.BuildPromptResponse, error) {
	account := budget.From(ctx)
	held := account.Held()
	var summaryErr, postponed error
	pauseCause := s.pauses.cause(pauseKey{req.GetSession(), req.summarizer.Name}, s.now())
	for summaries := 0; ; summaries++ {
		var resp *pb.BuildPromptResponse
		err := s.sessions.Try(session.IfExists(ctx), req.GetSession(), func(ctx context.Context) (err error) {
			account.Keep(held) // each attempt takes its own memory
			resp, err = s.build(ctx, req, r)
			return err
		})
		need, needed := errors.AsType[*prompt.SummaryNeeded](err)
		switch {
		case err == nil:
			if why := cmp.Or(summaryErr, postponed); why != nil && !resp.GetCompacted() {
				resp.CompactionError = s.redactions.Rules().Text(why.Error()) // a provider may quote the prompt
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
		r.Written, summaryErr = s.summarize(summaryCtx, req.GetSession(), req.summarizer, need.Plan)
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
func (s *Service) build(ctx context.Context, req buildCall, r prompt.Request) (*pb.BuildPromptResponse, error) {
	t, err := s.open(ctx, req.GetSession(), req.GetStrict(), full)
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	if req.first != nil {
		if err := req.first(ctx, t); err != nil {
			return nil, err
		}
	}
	if t.window.Appended < req.GetPosition() {
		return nil, &transcript.PositionError{Expected: req.GetPosition(), Have: t.window.Appended}
	}
	resp := &pb.BuildPromptResponse{AwaitingResults: t.window.AwaitsResults(), MayDiverge: t.mayDiverge()}
	resp.Notes, err = s.addSetup(ctx, t, &r)
	if err != nil {
		return nil, err
	}
	r.At = s.now()
	// A caller that sends one request twice may go on with either reply. So if thinking is signed over
	// the request, both must be the same, and new events wait for the next turn.
	replay := t.resent && r.BindsThinking()
	if !req.GetSkipEvents() && !t.window.Waiting() && !replay {
		if err := s.addReminder(ctx, t, req, &r, resp); err != nil {
			return nil, err
		}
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

// addSetup gives a request the session's persona and memory. Its notes say what is missing.
func (s *Service) addSetup(ctx context.Context, t *turn, r *prompt.Request) (notes []string, err error) {
	if _, known := s.config.Profiles.Lookup(r.Model); !known && r.Window == 0 {
		notes = append(notes, fmt.Sprintf("model %q has no profile, so its window is taken to be %d tokens",
			r.Model, r.Profile.Window))
	}
	if name := session.Persona(&t.State); name != "" {
		var exists bool
		r.Persona, exists, err = s.loadPersona(ctx, name)
		if err != nil {
			return nil, err
		}
		if !exists {
			notes = append(notes, fmt.Sprintf("the session's persona %q has no blocks or tools on this node", name))
		}
	}
	r.Memory = readBlocks(t.Doc, memoryPrefix)
	return notes, nil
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
