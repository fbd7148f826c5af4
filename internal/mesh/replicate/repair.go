package replicate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

func (l *link) repairLoop(ctx context.Context) {
	for {
		select {
		case <-l.repairDue:
		case <-ctx.Done():
			return
		}
		l.awaitRelay(ctx)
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
	if fault.Is(err, fault.DiskFull) {
		err = nil // the member is not to blame, and the store reports it
	}
	if err != nil {
		problem = fmt.Sprintf("cannot repair from it: %.300v", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.health != up || l.problem == problem {
		return
	}
	l.problem = problem
	if err != nil {
		l.r.Logger.Error("repair failed", "sled", l.member.Name, "error", err)
	}
}

// pull fetches what the member last reported and this replica lacks. A failure
// in one log or entity does not stop the others.
func (l *link) pull(ctx context.Context) error {
	l.mu.Lock()
	missing := slices.Clone(l.wanted)
	digest := l.report.entities
	listed := l.report.listed
	l.report.entities = 0 // a comparison needs a new hello
	l.mu.Unlock()

	var logsErr, entitiesErr error
	var wg sync.WaitGroup
	wg.Go(func() { logsErr = l.pullLogs(ctx, listed, missing) })
	if digest != 0 && digest != l.digest() && l.comparisonDue() {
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
	unlock, err := l.r.lockPull(ctx, sled)
	if err != nil {
		return err
	}
	defer unlock()
	return l.pullLog(ctx, &wire.Log{Sled: sled}, tip)
}

// gap is a run, as far as it is wanted, of which this replica lacks the records from first on.
type gap struct {
	crdt.Run
	first uint64
}

// findGaps returns what this replica lacks of a log up to tip, oldest first, and the last record before
// that. It walks back through the runs that are missing, one call each. If the member has lost one of
// them since its hello, it returns nothing.
func (l *link) findGaps(ctx context.Context, log *wire.Log, tip crdt.Pos) (gaps []gap, base crdt.Pos, err error) {
	for tip != (crdt.Pos{}) {
		run, held, err := l.r.Store.Run(log, tip.Run)
		if err != nil {
			return nil, base, err
		}
		if held {
			base = crdt.Pos{Run: tip.Run, Seq: min(tip.Seq, run.Head)}
			if run.Head < tip.Seq {
				gaps = append(gaps, gap{crdt.Run{ID: tip.Run, Parent: run.Parent, Head: tip.Seq}, run.Head + 1})
			}
			break
		}
		seg, err := l.fetch(ctx, log, tip.Run, 0)
		if seg == nil {
			return nil, base, err
		}
		parent := wire.FromTip(seg.GetParent())
		if parent.Seq >= tip.Seq {
			err := fmt.Errorf("%w run %016x: it starts after its end", wire.ErrMalformed, tip.Run)
			return nil, base, l.r.countRefused(err)
		}
		gaps = append(gaps, gap{crdt.Run{ID: tip.Run, Parent: parent, Head: tip.Seq}, parent.Seq + 1})
		tip = parent
	}
	slices.Reverse(gaps)
	return gaps, base, nil
}

// pullLog fetches a log up to tip.
func (l *link) pullLog(ctx context.Context, log *wire.Log, tip crdt.Pos) error {
	if run, _, err := l.r.Store.Run(log, tip.Run); err != nil || run.Head >= tip.Seq {
		return err
	}
	if err := l.r.Store.Full(); err != nil {
		return err
	}
	gaps, _, err := l.findGaps(ctx, log, tip)
	for _, gap := range gaps {
		for gap.first <= gap.Head {
			seg, err := l.fetch(ctx, log, gap.ID, gap.first)
			if seg.GetExpired() {
				l.helloSoon() // which brings the new floor
			}
			if len(seg.GetRecords()) == 0 {
				return err // err is nil if the member has lost them since its hello
			}
			seg.Log = log
			head, err := l.r.Store.Put(ctx, seg)
			if err != nil || head < gap.first {
				return l.r.countRefused(err)
			}
			gap.first = head + 1
		}
	}
	return err
}

func (l *link) fetch(ctx context.Context, log *wire.Log, run, first uint64) (*wire.Segment, error) {
	if l.cutOff() {
		return nil, errNoAnswer
	}
	if err := l.r.Store.Full(); err != nil && first > 0 {
		return nil, err
	}
	fetch := &wire.Fetch{Log: log, Run: run, First: first, MaxBytes: uint32(l.batch.Load())}
	resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Fetch{Fetch: fetch}})
	return resp.GetSegment(), err
}

// pullKeys merges the member's copies of some entities, transcripts included.
func (l *link) pullKeys(ctx context.Context, keys []string) error {
	var refused error
	for len(keys) > 0 {
		get := &wire.Get{Keys: keys[:min(len(keys), 1024)]}
		resp, err := l.callData(ctx, &wire.ExchangeRequest{Call: &wire.ExchangeRequest_Get{Get: get}})
		if err != nil {
			return err
		}
		err = l.r.merge(ctx, resp.GetEntities())
		for _, e := range resp.GetEntities() {
			if !fault.Is(err, fault.DiskFull) {
				err = errors.Join(err, l.pullBranches(ctx, e))
			}
		}
		if err != nil && !skippable(err) {
			return err
		}
		keys = keys[answered(resp, len(keys)):]
		refused = errors.Join(refused, err)
	}
	return refused
}

// pullBranches fetches every branch of the transcript that the member's copy of a session lists.
func (l *link) pullBranches(ctx context.Context, session *wire.Entity) (err error) {
	key, keyErr := entity.ParseKey(session.GetKey())
	if keyErr != nil {
		return nil // the merge has reported it
	}
	log := &wire.Log{Session: key.ID(), Generation: session.GetSession().GetGeneration()}
	for _, tip := range session.GetSession().GetTranscriptHeads() {
		err = errors.Join(err, l.pullLog(ctx, log, wire.FromTip(tip)))
	}
	return err
}

func (l *link) pullTranscript(ctx context.Context, key entity.Key) error {
	return l.pullKeys(ctx, []string{string(key)})
}

// PullTranscript fetches a session's transcript from the hubs that are up,
// starting with the one named, until this replica holds its longest known branch.
func (r *Replicator) PullTranscript(ctx context.Context, session, first string) {
	key := entity.SessionKey(session)
	for _, l := range append([]*link{r.linkNamed(first)}, r.hubs()...) {
		st, err := r.Store.Peek(key)
		if err != nil || r.holdsTranscript(key, st.Generation, st.TranscriptTip) {
			return
		}
		if l == nil || l.cutOff() {
			continue
		}
		if err := l.pullTranscript(ctx, key); err != nil {
			r.Logger.Debug("transcript not pulled", "sled", l.peer().Name, "error", err)
		}
	}
}

func (r *Replicator) holdsTranscript(key entity.Key, generation uint64, tip crdt.Pos) bool {
	if tip == (crdt.Pos{}) {
		return true
	}
	// A run that cannot be read counts as missing.
	run, _, _ := r.Store.Run(&wire.Log{Session: key.ID(), Generation: generation}, tip.Run)
	return run.Head >= tip.Seq
}
