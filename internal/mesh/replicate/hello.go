package replicate

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/platform/version"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const (
	// Members that agree compare again this often. Gossip's beacons prompt it sooner.
	idleInterval = 10 * time.Second
	// Members that differ, as they always do under load, compare this often.
	busyInterval = time.Second
	// rosterKey is the key under which the roster is pushed.
	rosterKey = "r"
)

// report is what a member said that it holds, in its last hello.
type report struct {
	logs map[string]heads
	// lag counts the events that this node held then, and the member did not.
	lag      uint64
	entities uint64 // the digest
	skew     time.Duration
	version  string
}

type heads struct {
	tips   []crdt.Pos
	events uint64
}

// status returns this node's digests, and the logs that they stand for.
func (r *Replicator) status() (*wire.Status, map[string]heads) {
	status := &wire.Status{EntitiesDigest: r.Store.Digest(), RosterHash: r.Roster.View().Hash}
	held := map[string]heads{}
	r.Store.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			held[sled] = heads{log.Heads(), log.Len()}
		}
	})
	for sled, h := range held {
		for _, tip := range h.tips {
			status.LogsDigest ^= xxhash.Sum64(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte(sled), tip.Run), tip.Seq))
		}
	}
	return status, held
}

func agree(a, b *wire.Status) bool {
	return a.GetLogsDigest() == b.GetLogsDigest() && a.GetEntitiesDigest() == b.GetEntitiesDigest() && a.GetRosterHash() == b.GetRosterHash()
}

func (l *link) serveHello(theirs *wire.Status) *wire.Status {
	r := l.r
	ours, held := r.status()
	l.mu.Lock()
	if !agree(ours, theirs) && time.Since(l.greeted) > busyInterval {
		l.repairSoon() // it may be this side that is behind
	}
	l.mu.Unlock()
	ours.UnixNanos, ours.Version = r.Now().UnixNano(), version.String()
	if ours.GetLogsDigest() != theirs.GetLogsDigest() {
		for sled, h := range held {
			ours.Logs = append(ours.Logs, &wire.Heads{Sled: sled, Tips: store.ToTips(h.tips), Events: h.events})
		}
	}
	if ours.GetRosterHash() != theirs.GetRosterHash() {
		ours.Roster = r.Roster.View().Doc.Encode()
	}
	return ours
}

// greetLoop says hello for ever: that is how a member is found to be up, down or ahead.
func (l *link) greetLoop(ctx context.Context) {
	var retry backoff
	for failures := 0; ; {
		compared, _ := l.r.status()
		same, err := l.hello(ctx)
		pause := idleInterval - rand.N(idleInterval/4)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, errNoAnswer):
			l.r.Transport.Reset(l.peer()) // or TCP would wait out its back-off after a partition has healed
			if failures++; failures == 1 && l.is(up) && !errors.Is(err, context.DeadlineExceeded) {
				continue // the connection may only have been stale
			}
			l.setHealth(down, fault.From(err).Message)
			if pause = retry.next(); failures%8 == 7 {
				address := l.peer().PeerAddress
				l.r.spawn(func() { l.r.introduce(ctx, address) })
			}
		case !same:
			pause = busyInterval
			fallthrough
		default:
			failures, retry = 0, 0
		}
		if !sleep(ctx, 10*time.Millisecond, nil) || !l.rest(ctx, pause, compared) {
			return
		}
	}
}

// rest waits for the next hello, and reports whether ctx is still live. It ends
// early if this node no longer holds what it compared: no push may have carried that.
func (l *link) rest(ctx context.Context, pause time.Duration, compared *wire.Status) bool {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ; pause > 0; pause -= busyInterval {
		timer.Reset(min(pause, busyInterval))
		select {
		case <-timer.C:
		case <-l.greet:
			return true
		case <-ctx.Done():
			return false
		}
		if now, _ := l.r.status(); !agree(now, compared) {
			break
		}
	}
	return true
}

// hello learns what the member holds, exchanges rosters with it, and starts a repair if one is due.
func (l *link) hello(ctx context.Context) (same bool, err error) {
	ours, held := l.r.status()
	sent := l.r.Now()
	resp, err := l.call(ctx, helloTimeout, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Hello{Hello: ours}})
	if err != nil {
		return false, err
	}
	theirs := resp.GetHello()
	rep := report{
		logs: held, entities: theirs.GetEntitiesDigest(), version: theirs.GetVersion(),
		skew: time.Unix(0, theirs.GetUnixNanos()).Sub(sent.Add(l.r.Now().Sub(sent) / 2)),
	}
	var missing []wanted
	if theirs.GetLogsDigest() != ours.GetLogsDigest() {
		rep.logs = map[string]heads{}
		for _, h := range theirs.GetLogs() {
			rep.logs[h.GetSled()] = heads{store.FromTips(h.GetTips()), h.GetEvents()}
			for _, tip := range rep.logs[h.GetSled()].tips {
				if !l.r.Store.Holds(h.GetSled(), tip) {
					missing = append(missing, wanted{h.GetSled(), tip})
				}
			}
		}
		for sled, h := range held {
			rep.lag += h.events - min(h.events, rep.logs[sled].events)
		}
	}
	l.mu.Lock()
	moved := rep.lag != l.report.lag
	l.report, l.wanted, l.greeted = rep, missing, time.Now()
	l.mu.Unlock()
	l.setHealth(up, "")
	l.r.copied.Fire()
	if same = agree(ours, theirs); !same {
		poke(l.repair)
	}
	if moved || !same {
		l.r.changed.Fire()
	}
	return same, l.exchangeRosters(ctx, theirs)
}

func (l *link) exchangeRosters(ctx context.Context, theirs *wire.Status) error {
	var err error
	if theirs.GetRoster() != nil {
		err = l.r.count(l.r.Roster.Merge(theirs.GetRoster()))
	}
	if l.setBadRoster(err); err != nil {
		return err
	}
	v := l.r.Roster.View()
	if v.Hash == theirs.GetRosterHash() {
		return nil
	}
	// The merge may have shown that the member is retired; then it must not get the new gossip key.
	if m, _ := v.WithKey(l.peer().Key); !m.Active() {
		return nil
	}
	push := &wire.Push{Entities: []*wire.Entity{{Key: rosterKey, Doc: v.Doc.Encode()}}}
	_, err = l.call(ctx, helloTimeout, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Push{Push: push}})
	return err
}

func (l *link) setBadRoster(err error) {
	why := ""
	if err != nil {
		why = fmt.Sprintf("its roster is refused: %.300v", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if why != l.badRoster && err != nil {
		l.r.Logger.Error("a member's roster is refused", "sled", l.member.Name, "error", err)
	}
	l.badRoster = why
}

// introduce exchanges rosters with whichever member is at an address. Members
// that have swapped addresses, or that all moved and know one seed, find each other so.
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

func (r *Replicator) trySeeds() {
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

// Heard is gossip's word that a member is alive, and perhaps its beacon.
func (r *Replicator) Heard(name string, beacon []byte) {
	l := r.linkNamed(name)
	if l == nil {
		return
	}
	var theirs wire.Status
	if ours, _ := r.status(); !l.is(up) || proto.Unmarshal(beacon, &theirs) != nil || !agree(ours, &theirs) {
		l.repairSoon()
	}
}

// Lost is gossip's word that a member has left or died. A hello has the last word.
func (r *Replicator) Lost(name string) {
	if l := r.linkNamed(name); l != nil {
		l.repairSoon()
	}
}
