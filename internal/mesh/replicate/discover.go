package replicate

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// introduce exchanges rosters with whichever member is at an address. This reconnects
// members whose addresses changed.
func (r *Replicator) introduce(ctx context.Context, address string) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	key, err := r.Transport.Identify(ctx, address)
	if err != nil {
		return
	}
	v := r.Roster.View()
	m, ok := v.WithKey(key)
	if !ok || !m.Active() || m.ID == v.Self.ID || m.PeerAddress == address {
		return
	}
	m.PeerAddress = address
	defer r.Transport.Reset(m)
	if _, err := (&link{r: r, kind: r.kindOf(m), member: m, health: up}).hello(ctx); err != nil {
		r.Logger.Debug("introduction failed", "address", address, "error", err)
	}
}

// AddSeed adds to Options.Seeds.
func (r *Replicator) AddSeed(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seeds = append(r.seeds[:len(r.seeds):len(r.seeds)], address)
}

// seedLoop tries the seeds once a second while any hub is down.
func (r *Replicator) seedLoop() {
	for r.ctx.Err() == nil {
		if changed := r.Changed(); !r.needsSeeds() {
			await(r.ctx, changed, nil)
			continue
		}
		if !sleep(r.ctx, busyInterval, nil) || !r.needsSeeds() {
			continue
		}
		r.mu.Lock()
		seeds := r.seeds
		r.mu.Unlock()
		for _, address := range seeds {
			r.introduce(r.ctx, address)
		}
	}
}

// needsSeeds reports whether a hub may have moved. A spoke hears of that from any hub that it reaches.
func (r *Replicator) needsSeeds() bool {
	return r.Away() || !r.spoke && len(r.Down()) > 0
}

// Beacon returns this node's digests, for gossip to spread.
func (r *Replicator) Beacon() []byte {
	status, _ := r.status()
	beacon, _ := proto.Marshal(status) // it holds no text
	return beacon
}

// Heard is called by gossip when a member is alive. beacon may be nil.
func (r *Replicator) Heard(name string, beacon []byte) {
	l := r.linkNamed(name)
	if l == nil {
		return
	}
	var theirs wire.Status
	if ours, _ := r.status(); !l.is(up) || proto.Unmarshal(beacon, &theirs) != nil || !agree(ours, &theirs) {
		l.helloSoon()
	}
}

// Lost is called by gossip when a member has left or died, and by the transport when its tunnel
// has ended. Only a hello can mark it as down.
func (r *Replicator) Lost(name string) {
	if l := r.linkNamed(name); l != nil {
		l.helloSoon()
	}
}
