package prompt

import (
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Response is a provider's answer to the last request built for a model.
type Response struct {
	Key   cachewatch.Key
	Usage cachewatch.Usage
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
	if slices.Contains(w.Responses, r.ID) {
		return v, true, nil
	}
	m := w.Model(r.Key)
	state, v := w.Watch.Observe(cfg, cachewatch.Report{Key: r.Key, Usage: r.Usage, Run: r.Run, At: r.At,
		Compared: m.ReportedBuiltHere && m.AwaitsUsage, Difference: m.Difference})
	usage := &transcript.Usage{
		Key: r.Key, Usage: r.Usage, ID: r.ID, Watch: state, UnixMilli: r.At.UnixMilli(), Verdict: v,
	}
	return v, false, w.Stage(transcript.Record{Usage: usage})
}
