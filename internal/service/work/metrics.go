package work

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type metrics struct {
	granted, provisional, refused, lapsed, lost, mail, wakes prometheus.Counter
}

func (s *Service) instrument() {
	factory := promauto.With(s.opts.Metrics)
	claims := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "sledmesh_claims_total", Help: "Claims that this node decided on, by outcome.",
	}, []string{"outcome"})
	s.metrics = metrics{
		granted: claims.WithLabelValues("granted"), provisional: claims.WithLabelValues("provisional"),
		refused: claims.WithLabelValues("refused"), lapsed: claims.WithLabelValues("lapsed"),
		lost: claims.WithLabelValues("contested"),
		mail: factory.NewCounter(prometheus.CounterOpts{
			Name: "sledmesh_mail_sent_total", Help: "Messages that this node logged.",
		}),
		wakes: factory.NewCounter(prometheus.CounterOpts{
			Name: "sledmesh_wakes_total", Help: "Wakes of idle agents that this node requested.",
		}),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "sledmesh_claims_held", Help: "Claims that hold now, in the whole cluster.",
	}, func() float64 {
		ids, now := map[uint64]bool{}, time.Now()
		for _, t := range s.tables.all() {
			for _, e := range t.entries {
				if e.live(now) {
					ids[e.GetId()] = true
				}
			}
		}
		return float64(len(ids))
	})
	for label, state := range map[string]pb.AgentState{
		"working": pb.AgentState_AGENT_STATE_WORKING, "idle": pb.AgentState_AGENT_STATE_IDLE,
	} {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "sledmesh_agents", Help: "Agents in the whole cluster, by state.",
			ConstLabels: prometheus.Labels{"state": label},
		}, func() float64 {
			inState := slices.DeleteFunc(s.opts.Agents.All(), func(a *agent) bool { return a.State() != state })
			return float64(len(inState))
		})
	}
}
