package replicate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// groupSize is how many buckets share a digest in the first step of a comparison.
const groupSize = 64

func (l *link) repairLoop(ctx context.Context) {
	for {
		select {
		case <-l.repair:
		case <-ctx.Done():
			return
		}
		timer := prometheus.NewTimer(l.r.repairs)
		if err := l.pull(ctx); ctx.Err() == nil && !errors.Is(err, errNoAnswer) {
			timer.ObserveDuration()
			l.setProblem(err)
		}
	}
}

// setProblem records why the last repair failed, or that it did not.
func (l *link) setProblem(err error) {
	problem := ""
	if err != nil {
		problem = fmt.Sprintf("cannot repair from it: %.300v", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.health != up || l.problem == problem {
		return
	}
	if l.problem = problem; err != nil {
		l.r.Logger.Error("repair failed", "sled", l.member.Name, "error", err)
	}
}

// pull fetches what the member last reported and this replica lacks. A failure
// in one log or entity does not stop the others.
func (l *link) pull(ctx context.Context) error {
	l.mu.Lock()
	missing, digest := slices.Clone(l.wanted), l.report.entities
	l.report.entities = 0 // a comparison needs a new hello
	l.mu.Unlock()

	var logsErr, entitiesErr error
	var wg sync.WaitGroup
	wg.Go(func() {
		for _, w := range missing {
			logsErr = errors.Join(logsErr, l.pullSled(ctx, w.sled, w.tip))
		}
	})
	if digest != 0 && digest != l.r.Store.Digest() {
		entitiesErr = l.pullEntities(ctx)
	}
	l.mu.Lock()
	transcripts := l.transcripts
	l.transcripts = nil
	l.mu.Unlock()
	for key := range transcripts {
		entitiesErr = errors.Join(entitiesErr, l.pullTranscript(ctx, key))
	}
	wg.Wait()
	return errors.Join(logsErr, entitiesErr)
}

func (l *link) pullSled(ctx context.Context, sled string, tip crdt.Pos) error {
	done, err := l.r.takeTurn(ctx, sled)
	if err != nil {
		return err
	}
	defer done()
	return l.pullLog(ctx, &wire.Log{Sled: sled}, tip)
}

// pullLog fetches a log up to tip. It walks back through the runs that are
// missing, one call each, then fetches their records, oldest first.
func (l *link) pullLog(ctx context.Context, log *wire.Log, tip crdt.Pos) error {
	var missing []crdt.Span
	for tip != (crdt.Pos{}) {
		run, held, err := l.r.Store.Run(log, tip.Run)
		if err != nil {
			return err
		}
		if held {
			missing = append(missing, crdt.Span{Run: tip.Run, First: run.Head + 1, Last: tip.Seq})
			break
		}
		seg, err := l.fetch(ctx, log, tip.Run, 0)
		if seg == nil {
			return err
		}
		parent := store.FromTip(seg.GetParent())
		if parent.Seq >= tip.Seq {
			return l.r.count(fmt.Errorf("%w run %016x: it starts after its end", store.ErrMalformed, tip.Run))
		}
		missing, tip = append(missing, crdt.Span{Run: tip.Run, First: parent.Seq + 1, Last: tip.Seq}), parent
	}
	for _, span := range slices.Backward(missing) {
		for span.First <= span.Last {
			seg, err := l.fetch(ctx, log, span.Run, span.First)
			if len(seg.GetRecords()) == 0 {
				return err // or it has lost them since its hello
			}
			seg.Log = log
			head, err := l.r.Store.Put(ctx, seg)
			if err != nil || head < span.First {
				return l.r.count(err)
			}
			span.First = head + 1
		}
	}
	return nil
}

func (l *link) fetch(ctx context.Context, log *wire.Log, run, first uint64) (*wire.Segment, error) {
	if l.is(down) {
		return nil, errNoAnswer
	}
	fetch := &wire.Fetch{Log: log, Run: run, First: first, MaxBytes: uint32(l.batch.Load())}
	resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Fetch{Fetch: fetch}})
	return resp.GetSegment(), err
}

func groupDigests(buckets *[store.Buckets]uint64) []uint64 {
	groups := make([]uint64, store.Buckets/groupSize)
	for i, digest := range buckets {
		groups[i/groupSize] ^= digest
	}
	return groups
}

// pullEntities narrows the difference down from groups to buckets to keys, and merges those.
func (l *link) pullEntities(ctx context.Context) error {
	done, err := l.r.takeTurn(ctx, "")
	if err != nil {
		return err
	}
	defer done()
	if l.is(down) {
		return errNoAnswer
	}
	ours := l.r.Store.Digests()
	resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Compare{Compare: &wire.Compare{Groups: groupDigests(ours)}}})
	if err != nil {
		return err
	}
	var buckets []uint32
	for _, b := range resp.GetBuckets() {
		if b.GetIndex() < store.Buckets && ours[b.GetIndex()] != b.GetDigest() {
			buckets = append(buckets, b.GetIndex())
		}
	}
	var refused error
	for len(buckets) > 0 {
		resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_List{List: &wire.List{Buckets: buckets}}})
		if err != nil {
			return err
		}
		n := answered(resp, len(buckets))
		keys, err := l.differing(buckets[:n], resp.GetEntities())
		if err == nil {
			err = l.pullKeys(ctx, keys)
		}
		if err != nil && !errors.Is(err, store.ErrMalformed) {
			return err
		}
		buckets, refused = buckets[n:], errors.Join(refused, err)
	}
	return refused
}

func answered(resp *wire.ExchangeResponse, asked int) int {
	return min(max(int(resp.GetAnswered()), 1), asked)
}

// differing returns the keys of those of theirs that this replica does not hold just so.
func (l *link) differing(buckets []uint32, theirs []*wire.Entity) ([]string, error) {
	hashes := make(map[string]uint64, len(theirs))
	for _, e := range theirs {
		hashes[e.GetKey()] = e.GetHash()
	}
	for _, bucket := range buckets {
		ours, err := l.r.Store.Hashes(bucket)
		if err != nil {
			return nil, err
		}
		for _, e := range ours {
			if hashes[e.GetKey()] == e.GetHash() {
				delete(hashes, e.GetKey())
			}
		}
	}
	return slices.Sorted(maps.Keys(hashes)), nil
}

// pullKeys merges the member's copies of some entities, transcripts included.
func (l *link) pullKeys(ctx context.Context, keys []string) error {
	var refused error
	for len(keys) > 0 {
		resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Get{Get: &wire.Get{Keys: keys[:min(len(keys), 1024)]}}})
		if err != nil {
			return err
		}
		err = l.r.merge(ctx, resp.GetEntities())
		for _, e := range resp.GetEntities() {
			for _, tip := range e.GetSession().GetTranscriptHeads() {
				if key, keyErr := store.CheckKey(e.GetKey()); keyErr == nil {
					err = errors.Join(err, l.pullLog(ctx, &wire.Log{Session: key.ID(), Generation: e.GetSession().GetGeneration()}, store.FromTip(tip)))
				}
			}
		}
		if err != nil && !errors.Is(err, store.ErrMalformed) {
			return err
		}
		keys, refused = keys[answered(resp, len(keys)):], errors.Join(refused, err)
	}
	return refused
}

func (l *link) pullTranscript(ctx context.Context, key store.Key) error {
	return l.pullKeys(ctx, []string{string(key)})
}

// merge imports entities side by side, so that they share syncs. One that is
// refused does not stop the others.
func (r *Replicator) merge(ctx context.Context, entities []*wire.Entity) error {
	var slow []*wire.Entity
	for part := range slices.Chunk(entities, 256) {
		left, err := r.Store.ImportFree(part)
		if err != nil {
			return err
		}
		slow = append(slow, left...)
	}
	var group errgroup.Group
	group.SetLimit(128)
	for _, e := range slow {
		group.Go(func() error {
			if e.GetKey() == rosterKey {
				return r.count(r.Roster.Merge(e.GetDoc()))
			}
			return r.count(r.Store.Import(ctx, e))
		})
	}
	return group.Wait()
}

// PullTranscript fetches a session's transcript from the members that are up,
// starting with the one named, until this replica holds its longest known branch.
func (r *Replicator) PullTranscript(ctx context.Context, session, first string) {
	key := store.SessionKey(session)
	for _, l := range append([]*link{r.linkNamed(first)}, r.allLinks()...) {
		st, err := r.Store.Peek(key)
		if err != nil || r.holdsTranscript(key, st.Generation, st.TranscriptTip) {
			return
		}
		if l == nil || l.is(down) {
			continue
		}
		if err := l.pullTranscript(ctx, key); err != nil {
			r.Logger.Debug("transcript not pulled", "sled", l.peer().Name, "error", err)
		}
	}
}

func (r *Replicator) holdsTranscript(key store.Key, generation uint64, tip crdt.Pos) bool {
	if tip == (crdt.Pos{}) {
		return true
	}
	run, _, _ := r.Store.Run(&wire.Log{Session: key.ID(), Generation: generation}, tip.Run) // unreadable is not held
	return run.Head >= tip.Seq
}
