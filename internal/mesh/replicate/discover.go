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
	if _, err := (&link{r: r, member: m, health: up}).hello(ctx); err != nil {
		r.Logger.Debug("introduction failed", "address", address, "error", err)
	}
}

// AddSeed adds to Options.Seeds.
func (r *Replicator) AddSeed(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seeds = append(r.seeds[:len(r.seeds):len(r.seeds)], address)
}

// seedLoop tries the seeds once a second while any member is down.
func (r *Replicator) seedLoop() {
	for sleep(r.ctx, busyInterval, nil) {
		r.mu.Lock()
		seeds := r.seeds
		r.mu.Unlock()
		if len(seeds) > 0 && len(r.Down()) > 0 {
			for _, address := range seeds {
				r.introduce(r.ctx, address)
			}
		}
	}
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

// Lost is called by gossip when a member has left or died. Only a hello can mark it as down.
func (r *Replicator) Lost(name string) {
	if l := r.linkNamed(name); l != nil {
		l.helloSoon()
	}
}
