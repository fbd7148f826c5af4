package replicate

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// entityPace is the least time between two pushes of entities. A session that
// advances a hundred times in it is sent once.
const entityPace = 20 * time.Millisecond

// Each push of events costs its receiver a sync, and this node a call for each
// member. So a link rests between two, the longer the more members there are,
// unless it is behind or a caller waits for the copy.
const (
	restPerMember = time.Millisecond
	longestRest   = 20 * time.Millisecond
)

// pushEvents sends this process's run. One push is in flight at a time, and the next one carries
// whatever was logged meanwhile.
func (l *link) pushEvents(ctx context.Context) {
	log := &wire.Log{Sled: l.r.Store.Name()}
	var retry backoff
	next := uint64(1) // the first seq that the member is thought to lack
	for ctx.Err() == nil {
		wrote := l.r.Store.Wrote()
		head := l.r.Store.OwnHead()
		if next > head.Seq {
			select {
			case <-wrote:
			case <-ctx.Done():
			}
			continue
		}
		healthChanged, start := l.changed.Next(), time.Now()
		pushed, first, err := l.pushSegment(ctx, log, head.Run, next)
		if err == nil {
			l.noteAcked(crdt.Pos{Run: head.Run, Seq: pushed.GetHead()})
			next = pushed.GetHead() + 1
		}
		if err == nil && next > first { // the member took the events
			retry = 0
			if next > head.Seq {
				rest := min(restPerMember*time.Duration(len(l.r.hubs())), longestRest)
				sleep(ctx, rest-time.Since(start), l.hurry)
			}
			continue
		}
		if pushed.GetRepairing() {
			next = head.Seq // until its repair is done, only ask how far it has come
		}
		if !l.is(down) {
			healthChanged = nil
		}
		sleep(ctx, retry.next(), healthChanged)
	}
}

// pushSegment sends a run's events from first on. It also returns the first seq that it sent.
func (l *link) pushSegment(ctx context.Context, log *wire.Log, run, first uint64) (*wire.Pushed, uint64, error) {
	if l.is(down) {
		return nil, 0, errNoAnswer
	}
	seg, err := l.r.Store.Fetch(log, run, first, int(l.batch.Load()))
	if err != nil {
		return nil, 0, err
	}
	pushed, err := l.push(ctx, &wire.Push{Segment: seg})
	return pushed, seg.GetFirst(), err
}

func (l *link) push(ctx context.Context, push *wire.Push) (*wire.Pushed, error) {
	resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Push{Push: push}})
	return resp.GetPushed(), err
}

// offer queues an entity that this node has written, or relays.
func (l *link) offer(key entity.Key, docChanged bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, queued := l.dirty[key]; l.health == down || !queued && len(l.dirty) >= maxKeys {
		return
	}
	if l.dirty == nil {
		l.dirty = map[entity.Key]bool{}
	}
	l.dirty[key] = l.dirty[key] || docChanged
	signal(l.pushDue)
}

// pushEntities sends the queued entities. What fails is left to the member's repair.
func (l *link) pushEntities(ctx context.Context) {
	sent := newBases()
	for {
		select {
		case <-l.pushDue:
		case <-ctx.Done():
			return
		}
		start := time.Now()
		if err := l.pushDirty(ctx, sent); err != nil && ctx.Err() == nil {
			l.r.Logger.Debug("push failed", "sled", l.peer().Name, "error", err)
		}
		rest := entityPace
		if l.kind == hubToSpoke {
			rest = max(rest, l.relayRest())
		}
		sleep(ctx, rest-time.Since(start), nil)
	}
}

func (l *link) pushDirty(ctx context.Context, sent bases) error {
	l.mu.Lock()
	dirty := l.dirty
	l.dirty = nil
	l.mu.Unlock()
	var batch []*wire.Entity
	size := 0
	left := len(dirty)
	for key, withDoc := range dirty {
		exported, err := l.r.Store.Export(key, withDoc)
		if err != nil {
			return err
		}
		left--
		// A spoke has most likely just sent the session that it serves. If not, repair brings it the change.
		if l.kind != hubToSpoke || exported.GetSession().GetHome() != l.peer().Name {
			batch = append(batch, exported)
			size += proto.Size(exported)
		}
		if size == 0 || size < 4*minBatch && left > 0 {
			continue
		}
		if err := l.pushBatch(ctx, batch, sent); err != nil {
			return err
		}
		batch, size = nil, 0
	}
	return nil
}
