package conversation

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// summarizer returns the summarizer that a request names. Callers can choose only among those
// that the operator offers, because the operator's key pays for the model.
func (s *Service) summarizer(name string) (Summarizer, error) {
	offered := []string{compact.Extractive}
	for _, each := range s.config.Summarizers {
		if name == "" || name == each.Name {
			return each, nil
		}
		if each.Model != nil {
			offered = append(offered, each.Name)
		}
	}
	if name == "" || name == compact.Extractive {
		return Summarizer{}, nil
	}
	return Summarizer{}, fault.Invalid("summarizer",
		"this node does not offer %.80q (it offers %s); start it with --summarizer to add one",
		name, strings.Join(offered, ", "))
}

// summarize has a model write a summary. The session must not be locked.
func (s *Service) summarize(
	ctx context.Context, id string, by Summarizer, plan *compact.Plan,
) (*prompt.Written, error) {
	// Take the room for the values now, so that a summary which has been paid for is never refused.
	release, err := prompt.MakeRoomForNotes(ctx, plan)
	if err != nil {
		return nil, err
	}
	defer release()
	summary, err := by.Model.Summarize(ctx, plan)
	if err == nil {
		summary = plan.WithValues(summary)
	}
	plan.Entries, plan.Kept = nil, nil // the next attempt loads its own window, so let this one go
	if _, noMemory := errors.AsType[*budget.Exhausted](err); noMemory {
		return nil, err // the model is not at fault
	}
	s.pauses.note(pauseKey{id, by.Name}, s.now(), err)
	if err != nil {
		s.metrics.compactions.WithLabelValues("failed").Inc()
		s.logger.Warn("no summary was stored", "session", id, "error", s.redactions.Rules().Text(err.Error()))
		// The code is not UNAVAILABLE, because clients retry that, and each try costs money.
		return nil, fault.New(codes.Aborted,
			"%v; no summary was stored: try again, or use the summarizer %q", err, compact.Extractive)
	}
	return &prompt.Written{Plan: plan, Summary: summary}, nil
}

// noteCompaction counts and logs a summary that has been stored.
func (s *Service) noteCompaction(id string, w *transcript.Window) {
	s.metrics.compactions.WithLabelValues("stored").Inc()
	s.logger.Info("conversation compacted",
		"session", id, "through", w.Compaction.Through, "summarizer", w.Compaction.Summarizer)
}

// Compact answers Compact.
func (s *Service) Compact(ctx context.Context, req *pb.CompactRequest) (*pb.CompactResponse, error) {
	by, err := s.summarizer(req.GetSummarizer())
	modelErr := fault.Text("model", req.GetModel(), model.MaxField)
	if err := cmp.Or(session.CheckID(req.GetSession()), err, modelErr); err != nil {
		return nil, err
	}
	if req.Summary != nil {
		if strings.TrimSpace(req.GetSummary()) == "" {
			return nil, fault.Invalid("summary", "is blank")
		}
		if err := fault.Text("summary", req.GetSummary(), prompt.MaxSummaryBytes); err != nil {
			return nil, err
		}
		if req.GetSummarizer() != "" {
			return nil, fault.Invalid("summarizer", "cannot be used with a summary of the caller's own")
		}
		by.Model = nil
	}
	account := budget.From(ctx)
	held := account.Held()
	resp, plan, err := s.compact(ctx, req, by.Model != nil, nil)
	if plan != nil {
		var written *prompt.Written
		written, err = s.summarize(ctx, req.GetSession(), by, plan)
		if err == nil {
			account.Keep(held)
			resp, _, err = s.compact(ctx, req, false, written)
		}
	}
	if err != nil {
		return nil, status(err)
	}
	return resp, nil
}

// compact does the part of Compact that needs the session's lock. If useModel is set, it changes
// nothing and returns the plan for a model to summarise. Compact then calls it again with written.
func (s *Service) compact(
	ctx context.Context, req *pb.CompactRequest, useModel bool, written *prompt.Written,
) (*pb.CompactResponse, *compact.Plan, error) {
	t, err := s.open(session.IfExists(ctx), req.GetSession(), req.GetStrict(), full)
	if err != nil {
		return nil, nil, err
	}
	defer t.Unlock()
	if !t.Exists {
		return nil, nil, t.explainMissing(session.NotFound(req.GetSession()))
	}
	w := t.window
	target := prompt.LastTarget(w, s.config.Profiles, s.target("", req.GetModel(), req.GetSizing()))
	size := uint32(prompt.Size(w, target))
	resp := &pb.CompactResponse{TokensBefore: size, TokensAfter: size, MayDiverge: t.mayDiverge()}
	if written == nil {
		plan, err := prompt.Plan(w, target, req.GetThrough())
		written = &prompt.Written{Plan: plan}
		switch {
		case err != nil || plan == nil:
			return resp, nil, err
		case req.GetPreview():
			resp.Compaction = &pb.Compaction{Through: plan.Through}
			resp.History, err = plan.History(ctx, cmp.Or(target.Window, target.Profile.Window)*3/4)
			return resp, nil, err
		case useModel:
			return nil, plan, nil
		}
		written.Summary, err = summaryWithoutModel(ctx, req, target, plan)
		if err != nil {
			return nil, nil, err
		}
	}
	if err := written.Plan.Apply(w, written.Summary, s.now()); err != nil {
		return nil, nil, err
	}
	if err := s.commit(ctx, t); err != nil {
		return nil, nil, err
	}
	s.noteCompaction(req.GetSession(), w)
	resp.Compacted = true
	resp.TokensAfter = uint32(prompt.Size(w, target))
	resp.Compaction = &pb.Compaction{
		Through: w.Compaction.Through, Summarizer: w.Compaction.Summarizer, Summary: w.Summary,
	}
	if w.Task != nil {
		resp.Compaction.Restated = w.Task.Number
	}
	return resp, nil, nil
}

// summaryWithoutModel returns the caller's own summary, or else the built-in one.
func summaryWithoutModel(
	ctx context.Context, req *pb.CompactRequest, target prompt.Target, plan *compact.Plan,
) (compact.Summary, error) {
	release, err := prompt.MakeRoomForNotes(ctx, plan)
	if err != nil {
		return compact.Summary{}, err
	}
	defer release()
	if req.Summary != nil {
		if err := takeForParsing(ctx, req.GetSummary()); err != nil {
			return compact.Summary{}, err
		}
		if err := prompt.CheckSummary(req.GetSummary(), target); err != nil {
			return compact.Summary{}, err
		}
		return plan.Own(req.GetSummary()), nil
	}
	return compact.Extract(plan), nil
}
