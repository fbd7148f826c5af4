package store

import (
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// SaveAgent records an agent that reports to this node, and deletes the records of some sessions.
// These records are not replicated.
func (s *Store) SaveAgent(agent *wire.Presence, forgotten []string) error {
	defer s.Hold().Release()
	value := wire.Encode(s.redactions().agent(agent))
	return s.commit(&write{size: len(value), stage: func(g *group) {
		for _, session := range forgotten {
			g.check(g.batch.Delete(textKey(keyAgent, session), nil))
		}
		g.set(textKey(keyAgent, agent.GetSession()), value)
	}})
}

// Agents returns what SaveAgent has recorded.
func (s *Store) Agents() (agents []*wire.Presence, err error) {
	err = scan(s.db, []byte{keyAgent}, []byte{keyAgent}, func(_, value []byte) (bool, error) {
		agent := &wire.Presence{}
		if err := proto.Unmarshal(value, agent); err != nil {
			return false, damaged(err)
		}
		agents = append(agents, agent)
		return true, nil
	})
	return agents, err
}

// agent returns a redacted copy of a record.
func (r *rules) agent(agent *wire.Presence) *wire.Presence {
	agent = proto.CloneOf(agent)
	for _, text := range []*string{&agent.Name, &agent.Tool, &agent.Repository, &agent.Branch} {
		*text = r.text(*text)
	}
	return agent
}

// agents redacts the records. It does so within one write, so that it replaces no newer one.
func (w *rewriter) agents() error {
	all := &write{essential: true, early: true}
	all.stage = func(g *group) {
		var agents []*wire.Presence
		agents, all.err = w.Agents()
		for _, agent := range agents {
			if redacted := w.rules.agent(agent); !proto.Equal(redacted, agent) {
				g.set(textKey(keyAgent, agent.GetSession()), wire.Encode(redacted))
			}
		}
	}
	return w.commit(all)
}
