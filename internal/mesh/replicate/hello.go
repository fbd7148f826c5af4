package replicate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/platform/version"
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
	erased   uint64 // the digest of the redactions that it has erased
	// listed is its logs as it listed them, if they differed from this replica's.
	listed   []*wire.Heads
	progress *wire.Progress // nil unless it is catching up
}

type heads struct {
	tips              []crdt.Pos
	events            uint64
	floor, storyFloor []crdt.Pos
}

// status returns this node's digests, and the logs that they stand for. The caller must not change those.
func (r *Replicator) status() (*wire.Status, map[string]heads) {
	logs := r.heads()
	status := &wire.Status{LogsDigest: logs.digest, EntitiesDigest: r.Store.Digest(), RosterHash: r.Roster.View().Hash}
	return status, logs.bySled
}

// status is Replicator.status as the member is to see it.
func (l *link) status() (*wire.Status, map[string]heads) {
	status, held := l.r.status()
	status.EntitiesDigest, status.WantsRelay = l.digest(), l.wantsRelay()
	return status, held
}

func agree(a, b *wire.Status) bool {
	return a.GetLogsDigest() == b.GetLogsDigest() &&
		a.GetEntitiesDigest() == b.GetEntitiesDigest() &&
		a.GetRosterHash() == b.GetRosterHash()
}

func (l *link) serveHello(theirs *wire.Status) *wire.Status {
	r := l.r
	ours, held := l.status()
	l.mu.Lock()
	if !agree(ours, theirs) && time.Since(l.lastHello) > l.pace() {
		l.helloSoon() // it may be this side that is behind
	}
	l.mu.Unlock()
	ours.UnixNanos = r.Now().UnixNano()
	ours.Version = version.String()
	ours.Features = r.Roster.Supported()
	ours.DiskFull = r.Store.Full() != nil
	ours.DialError = l.dialError()
	ours.CatchingUp = r.CatchingUp()
	ours.ErasedDigest = r.Store.Erased()
	l.noteFull(theirs)
	l.noteWantsRelay(theirs)
	l.noteDialBack(nil)
	if ours.GetLogsDigest() != theirs.GetLogsDigest() {
		ours.Logs = r.headsFor(theirs, held)
	}
	if ours.GetRosterHash() != theirs.GetRosterHash() {
		ours.Roster = r.Roster.View().Doc.Encode()
	}
	return ours
}

// helloLoop says hello for ever. That is how a member is found to be up, down or ahead.
func (l *link) helloLoop(ctx context.Context) {
	var retry backoff
	failures := 0
	for l.awaitNeed(ctx) {
		compared, _ := l.status()
		answers := l.answers.Load()
		same, err := l.hello(ctx)
		pause := idleInterval - rand.N(idleInterval/4)
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, context.DeadlineExceeded) && l.answers.Load() != answers:
			pause = 0 // it is busy or the line is slow, so ask again
		case errors.Is(err, errNoAnswer):
			if !errors.Is(err, ErrNotConnected) {
				l.r.Transport.Reset(l.peer()) // TCP would otherwise wait out its back-off after a partition heals
			}
			failures++
			if failures == 1 && l.is(up) && !errors.Is(err, context.DeadlineExceeded) {
				continue // the connection may only have been stale
			}
			l.setHealth(down, fault.From(err).Message)
			if l.kind == hubToSpoke { // only its own next call can bring it back
				l.awaitPrompt(ctx)
				continue
			}
			pause = retry.next()
			if failures%8 == 7 { // now and then, see whether another member has taken its address
				address := l.peer().PeerAddress
				l.r.spawn(func() { l.r.introduce(ctx, address) })
			}
		default:
			failures, retry = 0, 0
			if !same || l.doubtsDialBack() {
				pause = l.pace()
			}
		}
		if !sleep(ctx, 10*time.Millisecond, nil) || !l.waitForNextHello(ctx, pause, compared) {
			return
		}
	}
}

// waitForNextHello waits for the next hello, and reports whether ctx is still live. It ends
// early if this node has changed since the last hello, because no push may have carried the change.
func (l *link) waitForNextHello(ctx context.Context, pause time.Duration, compared *wire.Status) bool {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for pace := l.pace(); pause > 0; pause -= pace {
		timer.Reset(min(pause, pace))
		select {
		case <-timer.C:
		case <-l.helloDue:
			return true
		case <-ctx.Done():
			return false
		}
		if now, _ := l.status(); !agree(now, compared) {
			break
		}
	}
	return true
}

// hello learns what the member holds, exchanges rosters with it, and starts a repair if one is due.
// It reports whether the two hold the same.
func (l *link) hello(ctx context.Context) (same bool, err error) {
	_, same, err = l.askStatus(ctx)
	return same, err
}

// askStatus is hello, and also returns the member's answer.
func (l *link) askStatus(ctx context.Context) (theirs *wire.Status, same bool, err error) {
	ours, held := l.status()
	ours.Features = l.r.Roster.Supported()
	ours.DiskFull = l.r.Store.Full() != nil
	ours.ForgottenDigest = l.r.Store.ForgottenDigest()
	sent := l.r.Now()
	resp, err := l.call(ctx, l.helloTimeout(), &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Hello{Hello: ours}})
	if err != nil {
		return nil, false, err
	}
	theirs = resp.GetHello()
	l.noteFeatures(theirs)
	if err := l.checkFeatures(); err != nil {
		return nil, false, noAnswer{err}
	}
	l.noteFull(theirs)
	l.noteWantsRelay(theirs)
	l.noteDialBack(theirs)

	halfway := sent.Add(l.r.Now().Sub(sent) / 2)
	rep := report{
		logs:     held,
		entities: theirs.GetEntitiesDigest(),
		version:  theirs.GetVersion(),
		erased:   theirs.GetErasedDigest(),
		listed:   theirs.GetLogs(),
		progress: theirs.GetCatchingUp(),
		skew:     time.Unix(0, theirs.GetUnixNanos()).Sub(halfway),
	}
	var missing []wanted
	if theirs.GetLogsDigest() != ours.GetLogsDigest() {
		rep.logs, missing = l.r.readHeads(theirs.GetLogs())
		for sled, h := range held {
			rep.lag += h.events - min(h.events, rep.logs[sled].events)
		}
	}
	l.mu.Lock()
	lagChanged := rep.lag != l.report.lag
	if (rep.progress == nil) != (l.report.progress == nil) || rep.erased != l.report.erased {
		defer l.r.sighted()
	}
	l.report = rep
	l.wanted = missing
	l.lastHello = time.Now()
	l.signalCopyWaiters()
	l.mu.Unlock()
	l.setHealth(up, "")
	same = agree(ours, theirs)
	if !same {
		signal(l.repairDue)
	}
	if lagChanged || !same {
		l.r.changed.Fire()
	}
	return theirs, same, l.exchangeRosters(ctx, theirs)
}

// readHeads returns the heads that a member reported, and those of them that this replica lacks.
func (r *Replicator) readHeads(reported []*wire.Heads) (logs map[string]heads, missing []wanted) {
	logs = map[string]heads{}
	for _, h := range reported {
		sled := h.GetSled()
		tips := wire.FromTips(h.GetTips())
		logs[sled] = heads{tips, h.GetEvents(), wire.FromTips(h.GetFloor()), wire.FromTips(h.GetStoryFloor())}
		for _, tip := range tips {
			if !r.Store.Holds(sled, tip) {
				missing = append(missing, wanted{sled, tip})
			}
		}
	}
	return logs, missing
}

func (l *link) exchangeRosters(ctx context.Context, theirs *wire.Status) error {
	var err error
	if theirs.GetRoster() != nil {
		err = l.r.countRefused(l.r.Roster.Merge(theirs.GetRoster()))
	}
	l.setBadRoster(err)
	if err != nil {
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
	_, err = l.call(ctx, l.helloTimeout(), &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Push{Push: push}})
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
