package prompt

import (
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Response is a provider's answer to a request.
type Response struct {
	Key   cachewatch.Key
	Usage cachewatch.Usage
	// Request is that request, if the caller built it. Otherwise it is the last one built here for the model.
	Request *cachewatch.Request
	// ID, if set, makes a second report of the same response change nothing.
	ID  string
	Run string
	At  time.Time
}

// Report adds a response to a fork, and returns the cache monitor's verdict on it.
func Report(
	w *transcript.Window, cfg cachewatch.Config, r Response,
) (v cachewatch.Verdict, duplicate bool, err error) {
	if err := cfg.Check(); err != nil {
		return v, false, &InvalidError{err}
	}
	r.ID, r.Run, r.Key.Model = w.Redact(r.ID), w.Redact(r.Run), w.Redact(r.Key.Model)
	if slices.Contains(w.Responses, r.ID) {
		return v, true, nil
	}
	report := cachewatch.Report{Key: r.Key, Usage: r.Usage, Run: r.Run, At: r.At}
	usage := &transcript.Usage{Key: r.Key, Usage: r.Usage, ID: r.ID, UnixMilli: r.At.UnixMilli()}
	if r.Request != nil {
		usage.Watch, usage.Verdict, usage.Step = w.Watch.ObserveRequest(cfg, report, r.Request, w.Threads)
	} else {
		if m := w.Model(r.Key); m.ReportedBuiltHere && m.AwaitsUsage {
			report.Comparison = cachewatch.Comparison{Compared: true, Difference: m.Difference}
		}
		usage.Watch, usage.Verdict = w.Watch.Observe(cfg, report)
	}
	return usage.Verdict, false, w.Stage(transcript.Record{Usage: usage})
}
