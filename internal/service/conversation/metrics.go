package conversation

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// metrics has no label for a session or a model: callers choose those, without limit.
type metrics struct {
	builds, compactions, reported, warnings *prometheus.CounterVec
	wasted                                  prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, windows *transcript.Cache) metrics {
	factory := promauto.With(registry)
	factory.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "sledmesh_prompt_loaded_sessions", Help: "Conversations held in memory."},
		func() float64 { n, _ := windows.Size(); return float64(n) })
	factory.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "sledmesh_prompt_loaded_bytes", Help: "The memory that they take, estimated."},
		func() float64 { _, n := windows.Size(); return float64(n) })
	return metrics{
		builds: counters(factory, "sledmesh_prompt_builds_total",
			"Requests built, previews aside.", "format", message.Formats...),
		compactions: counters(factory, "sledmesh_prompt_compactions_total",
			"Summaries that were stored, or that a model failed to write.", "result", "stored", "failed"),
		reported: counters(factory, "sledmesh_prompt_reported_tokens_total",
			"Prompt tokens in reported usage.", "kind", "read", "written", "uncached"),
		warnings: counters(factory, "sledmesh_prompt_cache_warnings_total",
			"Misses of a provider's prompt cache.", "cause", cachewatch.Expired, cachewatch.PrefixChanged,
			cachewatch.Provider, cachewatch.Unknown, cachewatch.NeverCached),
		wasted: factory.NewCounter(prometheus.CounterOpts{
			Name: "sledmesh_prompt_cache_wasted_tokens_total",
			Help: "Tokens that had been cached, and that a provider processed again.",
		}),
	}
}

// counters registers a counter with one label. Each value's series starts at zero, because
// Prometheus sees no increase in a series that first appears at 1.
func counters[V ~string](factory promauto.Factory, name, help, label string, values ...V) *prometheus.CounterVec {
	vec := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	for _, v := range values {
		vec.WithLabelValues(string(v))
	}
	return vec
}
