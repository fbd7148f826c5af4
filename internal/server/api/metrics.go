package api

import (
	"path"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	rpccode "google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/platform/version"
	"github.com/sledmesh/sledmesh/internal/server/ingest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// refusal is why a request was turned away.
type refusal string

const (
	noToken        refusal = "token"
	notAllowed     refusal = "permission"
	foreignOrigin  refusal = "origin"
	tooManyStreams refusal = "streams"
	tooLarge       refusal = "size"
	tooFast        refusal = "rate"
)

// metrics has no label whose values come from callers, who could otherwise create series without limit.
type metrics struct {
	refusals                     *prometheus.CounterVec
	hooksAnswered, hooksDeclined prometheus.Counter
}

func (m metrics) refuse(why refusal) { m.refusals.WithLabelValues(string(why)).Inc() }

// method is an RPC's rule and metrics, found with one lookup.
type method struct {
	rule
	handler
	name    string
	calls   *prometheus.CounterVec
	ok      prometheus.Counter
	seconds prometheus.Observer // for unary calls
}

func (m *method) count(err error) {
	if err == nil {
		m.ok.Inc()
		return
	}
	m.calls.WithLabelValues(m.name, codeName(fault.From(err).Code)).Inc()
}

func codeName(code codes.Code) string {
	if name, ok := rpccode.Code_name[int32(code)]; ok {
		return name
	}
	return rpccode.Code_UNKNOWN.String()
}

// instrument registers the metrics, and fills s.methods. It fails if an RPC has no rule.
func (s *Server) instrument() error {
	factory := promauto.With(s.opts.Metrics)
	s.metrics.refusals = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "sledmesh_refusals_total", Help: "Requests turned away by access control or a limit.",
	}, []string{"reason"})
	for _, why := range []refusal{
		noToken, notAllowed, foreignOrigin, tooManyStreams, tooLarge, tooFast,
		refusal(ingest.BadSignature), refusal(ingest.TooMany),
	} {
		s.metrics.refusals.WithLabelValues(string(why)) // starts the series at zero
	}
	if err := s.indexMethods(factory); err != nil {
		return err
	}
	s.instrumentMemory(factory)
	s.instrumentHooks(factory)

	gauge := func(name, help string, labels prometheus.Labels, value func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, value)
	}
	gauge("sledmesh_build_info", "Always 1.", prometheus.Labels{"version": version.String()},
		func() float64 { return 1 })
	gauge("sledmesh_ready", "1 while /readyz answers 200.", nil,
		func() float64 { return oneIf(s.ready() == nil) })
	gauge("sledmesh_disk_full", "1 while this node's disk is full.", nil,
		func() float64 { return oneIf(s.opts.Store.Full() != nil) })
	gauge("sledmesh_streams", "Open streams and waiting calls.", nil,
		func() float64 { return float64(s.openStreams.Load()) })
	if c := s.opts.Certificate; c != nil {
		gauge("sledmesh_tls_expiry_timestamp_seconds", "When the API's certificate expires.", nil,
			func() float64 { return float64(c.Expiry().Unix()) })
	}
	return s.opts.Metrics.Register(peerMetrics{s})
}

// indexMethods fills s.methods with the rule and the metrics of each registered RPC.
func (s *Server) indexMethods(factory promauto.Factory) error {
	calls := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "sledmesh_calls_total", Help: "API calls that have ended, over gRPC and HTTP.",
	}, []string{"method", "code"})
	seconds := factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "sledmesh_call_seconds", Help: "Time to answer a unary call, with any wait that it asked for.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
	}, []string{"method"})
	s.methods = map[string]*method{}
	for service, info := range s.network.GetServiceInfo() {
		for _, rpc := range info.Methods {
			full := "/" + service + "/" + rpc.Name
			r, ok := rpcRules[full]
			if !ok || r.role == anyone {
				return fault.New(codes.Internal, "%s needs a row in rpcRules, with a role", full)
			}
			m := &method{rule: r, handler: s.handlers[full], name: path.Base(full), calls: calls}
			m.ok = calls.WithLabelValues(m.name, codeName(codes.OK))
			if !m.stream {
				m.seconds = seconds.WithLabelValues(m.name)
			}
			s.methods[full] = m
		}
	}
	return nil
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// peerMetrics reads the links at each scrape, so a retired member's series end with it.
type peerMetrics struct{ *Server }

var peerGauges = [...]*prometheus.Desc{
	peerGauge("sledmesh_peer_up", "1 while the member answers."),
	peerGauge("sledmesh_peer_lag_events", "Events that this node held, and the member lacked, at their last contact."),
	peerGauge("sledmesh_peer_ahead_events", "Events that the member holds and this node lacks."),
	peerGauge("sledmesh_peer_clock_skew_seconds", "The member's clock less this node's."),
	peerGauge("sledmesh_peer_conflict", "1 while two processes use the member's key, or two keys its name."),
	peerGauge("sledmesh_peer_disk_full", "1 while the member says that its disk is full."),
}

func peerGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"peer"}, nil)
}

func (peerMetrics) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range peerGauges {
		to <- desc
	}
	to <- peersAway
}

var peersAway = prometheus.NewDesc("sledmesh_peers_away", "Outbound-only members that are offline.", nil, nil)

func (p peerMetrics) Collect(to chan<- prometheus.Metric) {
	v := p.opts.Roster.View()
	activeKeys := map[string]int{} // by member name
	for _, m := range v.Members {
		if m.Active() {
			activeKeys[m.Name]++
		}
	}
	away := 0.0
	for _, m := range v.Peers() {
		if holder, _ := v.Named(m.Name); holder.ID != m.ID {
			continue
		}
		st := p.opts.Peers.Status(m)
		if !st.Up && m.OutboundOnly() {
			away++ // which is no fault, so it gets no series that an alert could fire on
			continue
		}
		conflict := st.Conflict || activeKeys[m.Name] > 1
		values := [len(peerGauges)]float64{
			oneIf(st.Up), float64(st.Lag), float64(st.Ahead), st.Skew.Seconds(), oneIf(conflict), oneIf(st.DiskFull),
		}
		for i, value := range values {
			to <- prometheus.MustNewConstMetric(peerGauges[i], prometheus.GaugeValue, value, m.Name)
		}
	}
	to <- prometheus.MustNewConstMetric(peersAway, prometheus.GaugeValue, away)
}
