package conversation

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// readReport checks a request, and returns the monitor's settings and the model's response that
// the request reports.
func (s *Service) readReport(req *pb.ReportUsageRequest) (cfg cachewatch.Config, r prompt.Response, err error) {
	format, err := parseFormat(req.GetFormat())
	err = cmp.Or(session.CheckID(req.GetSession()), err,
		fault.Text("model", req.GetModel(), model.MaxField),
		fault.Text("run_id", req.GetRunId(), model.MaxField),
		fault.Text("idempotency_key", req.GetIdempotencyKey(), model.MaxField))
	if err != nil {
		return cfg, r, err
	}
	if req.GetModel() == "" {
		return cfg, r, fault.Invalid("model", "is empty; each model has a cache of its own")
	}
	target := s.target(format, req.GetModel(), nil)
	r = prompt.Response{Key: target.Key(), Run: req.GetRunId(), At: s.now()}
	r.Usage, r.ID, err = cachewatch.ParseUsage(format, req.GetUsage())
	if err != nil {
		return cfg, r, fault.Invalid("usage", "%v", err)
	}
	if req.GetRequest() != "" {
		r.Request, err = cachewatch.ParseRequest(format, req.GetRequest())
		if err != nil {
			return cfg, r, fault.Invalid("request", "%v", err)
		}
	}
	// Some providers reuse response ids, so add the token counts to tell their responses apart.
	if r.ID != "" {
		r.ID = fmt.Sprintf("%s %d %d", tokens.Head(r.ID, model.MaxField), r.Usage.Total(), r.Usage.Read)
	}
	r.ID = cmp.Or(req.GetIdempotencyKey(), r.ID)
	if at := req.GetTime(); at != nil {
		r.At = at.AsTime()
		if !at.IsValid() {
			return cfg, r, fault.Invalid("time", "is not a time")
		}
	}
	return monitorConfig(req, target.Profile, r.Request), r, nil
}

// monitorConfig takes each setting from the report, or else from the reported request or the profile.
func monitorConfig(req *pb.ReportUsageRequest, p profile.Profile, sent *cachewatch.Request) cachewatch.Config {
	cfg := cachewatch.Defaults()
	cfg.MinPrefixTokens = p.MinPrefixTokens
	cfg.TTL = time.Duration(p.CacheTTLSeconds) * time.Second
	if sent != nil {
		cfg.TTL = max(cfg.TTL, sent.TTL)
	}
	if req.CollapseRatio != nil {
		cfg.CollapseRatio = req.GetCollapseRatio()
	}
	if req.MinPrefixTokens != nil {
		cfg.MinPrefixTokens = int(req.GetMinPrefixTokens())
	}
	if req.GetCacheTtl() != nil {
		cfg.TTL = req.GetCacheTtl().AsDuration()
	}
	return cfg
}

// Report answers ReportUsage.
func (s *Service) Report(ctx context.Context, req *pb.ReportUsageRequest) (*pb.ReportUsageResponse, error) {
	if err := cmp.Or(takeForParsing(ctx, req.GetUsage()), takeForParsing(ctx, req.GetRequest())); err != nil {
		return nil, err
	}
	cfg, r, err := s.readReport(req)
	if err != nil {
		return nil, err
	}
	t, err := s.open(ctx, req.GetSession(), false, trimmed)
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	v, duplicate, err := prompt.Report(t.window, cfg, r)
	if err == nil {
		err = s.commit(ctx, t)
	}
	if err != nil {
		return nil, status(err)
	}
	u := r.Usage
	resp := describeVerdict(u, v, t.window.Watch)
	resp.Duplicate = duplicate
	resp.MayDiverge = t.mayDiverge()
	if duplicate {
		return resp, nil
	}
	s.metrics.reported.WithLabelValues("read").Add(float64(u.Read))
	s.metrics.reported.WithLabelValues("written").Add(float64(u.Write))
	s.metrics.reported.WithLabelValues("uncached").Add(float64(u.Input))
	s.metrics.wasted.Add(float64(v.Wasted))
	if w := v.Warning; w != nil {
		s.metrics.warnings.WithLabelValues(string(w.Cause)).Inc()
		s.logger.Warn("prompt cache missed",
			"session", req.GetSession(), "model", t.window.Redact(req.GetModel()),
			"cause", string(w.Cause), "detail", w.Text)
		if req.GetFailOnWarning() {
			return nil, fault.New(codes.FailedPrecondition, "%s", w.Text)
		}
	}
	return resp, nil
}

func describeVerdict(u cachewatch.Usage, v cachewatch.Verdict, after cachewatch.State) *pb.ReportUsageResponse {
	resp := &pb.ReportUsageResponse{
		RequestNumber: uint32(v.Request), Skipped: v.Skipped, CacheUnknown: u.CacheUnknown && !v.Skipped,
		UncachedTokens: uint32(u.Input), ReadTokens: uint32(u.Read), WrittenTokens: uint32(u.Write),
		MarkTokens: uint32(v.Mark), WastedTokens: uint32(v.Wasted), TotalWastedTokens: uint64(after.Wasted),
		WarnedAt: uint32(v.WarnedAt), Ongoing: describeWarning(v.Ongoing),
	}
	if v.Warning != nil {
		resp.Warnings = []*pb.CacheWarning{describeWarning(v.Warning)}
	}
	return resp
}

func describeWarning(w *cachewatch.Warning) *pb.CacheWarning {
	if w == nil {
		return nil
	}
	return &pb.CacheWarning{
		Cause: string(w.Cause), Message: w.Text, Difference: w.Difference, Gap: durationpb.New(w.Gap),
	}
}
