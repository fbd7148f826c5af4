package store

import (
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// SaveAgent records an agent that reports to this node, and deletes the records of some sessions.
// These records are not replicated.
func (s *Store) SaveAgent(agent *wire.Presence, forgotten []string) error {
	value := wire.Encode(agent)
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
