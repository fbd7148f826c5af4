package replicate

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// logHeads is how much of each log this replica held at one moment. It never changes, and all links share it.
type logHeads struct {
	bySled map[string]heads
	// digest covers the forgotten sleds' logs too, although bySled leaves them out.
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
	now := &logHeads{bySled: map[string]heads{}, outdated: outdated, digest: r.Store.ForgottenDigest()}
	storyFloors := r.Store.StoryFloors()
	r.Store.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			now.bySled[sled] = heads{log.Heads(), log.Len(), log.Floor(), storyFloors[sled]}
		}
	})
	for sled, h := range now.bySled {
		now.digest ^= digestOf(sled, h.tips) ^ digestOf(sled+"+floor", h.floor) ^
			digestOf(sled+"+stories", h.storyFloor)
	}
	r.lastHeads.Store(now)
	return now
}

func digestOf(name string, tips []crdt.Pos) (digest uint64) {
	for _, tip := range tips {
		run := binary.BigEndian.AppendUint64([]byte(name), tip.Run)
		digest ^= xxhash.Sum64(binary.BigEndian.AppendUint64(run, tip.Seq))
	}
	return digest
}

// headsFor lists the logs for a member whose own differ.
func (r *Replicator) headsFor(theirs *wire.Status, held map[string]heads) (list []*wire.Heads) {
	if theirs.GetForgottenDigest() != r.Store.ForgottenDigest() {
		list = r.Store.ForgottenHeads()
	}
	for sled, h := range held {
		list = append(list, &wire.Heads{
			Sled: sled, Tips: wire.ToTips(h.tips), Events: h.events,
			Floor: wire.ToTips(h.floor), StoryFloor: wire.ToTips(h.storyFloor),
		})
	}
	return list
}
