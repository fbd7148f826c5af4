package replicate

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/crdt"
)

// logHeads is how much of each log this replica held at one moment. It never changes, and all links share it.
type logHeads struct {
	bySled map[string]heads
	digest uint64
	// outdated is closed once the logs have changed.
	outdated <-chan struct{}
}

// heads returns the logs' heads. It reads them again only after Store.Changed.
func (r *Replicator) heads() *logHeads {
	outdated := r.Store.Changed()
	if last := r.lastHeads.Load(); last != nil && last.outdated == outdated {
		return last
	}
	now := &logHeads{bySled: map[string]heads{}, outdated: outdated}
	r.Store.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			now.bySled[sled] = heads{log.Heads(), log.Len()}
		}
	})
	for sled, h := range now.bySled {
		for _, tip := range h.tips {
			head := binary.BigEndian.AppendUint64([]byte(sled), tip.Run)
			now.digest ^= xxhash.Sum64(binary.BigEndian.AppendUint64(head, tip.Seq))
		}
	}
	r.lastHeads.Store(now)
	return now
}
