// Package feed is the cluster's events as one: it logs them on the right sled,
// and lists, watches and folds them under a scope. It never passes off a partial
// answer as whole: each says which sleds in scope it may lack news of.
package feed

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Feed serves the calls of EventService. It is safe for concurrent use.
type Feed struct {
	Store  *store.Store
	Roster *roster.Roster
	Peers  *replicate.Replicator
	// Now dates the events that come without a time.
	Now func() time.Time
}

// Backlog is the events of a scope's sleds that some marks do not cover.
type Backlog struct {
	// Sources yield those that can be delivered now, before any filter.
	Sources []assemble.Source
	// Count includes those that are held back.
	Count uint64
	// held names the sleds with events that are held back.
	held []string
	// doubtful is, by sled, the seq up to which a lost run may have covered events.
	doubtful map[string]uint64
}

// MayRepeat reports whether the reader of the marks may have had one of events before.
func (b *Backlog) MayRepeat(events []crdt.Event) bool {
	return b.doubtful != nil && slices.ContainsFunc(events, func(e crdt.Event) bool { return e.Pos.Seq <= b.doubtful[e.Sled] })
}

// searchWait is how long a call waits for the members to say whether they have a run.
const searchWait = 40 * time.Millisecond

// Backlog finds what marks do not cover. Where they name a run that this replica
// lacks, it cannot tell what that run covers: it holds those events back until the
// run arrives, or every member has said that it lacks the run too.
func (f *Feed) Backlog(ctx context.Context, sc scope.Scope, marks crdt.Marks) *Backlog {
	b := &Backlog{}
	var unsure crdt.Marks
	f.Store.View(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			if !sc.HasSled(sled) {
				continue
			}
			spans := log.After(marks[sled], 0)
			b.Count += Count(spans)
			if unknown := unknownTips(log, marks[sled], spans); unknown != nil {
				if unsure == nil {
					unsure = crdt.Marks{}
				}
				unsure[sled] = unknown
			} else if len(spans) > 0 {
				b.Sources = append(b.Sources, f.Store.Events(sled, spans))
			}
		}
	})
	if unsure != nil {
		searchCtx, cancel := context.WithTimeout(ctx, searchWait)
		defer cancel()
		for sled, tips := range unsure {
			f.addUnsure(searchCtx, b, sled, tips, marks[sled])
		}
	}
	if b.Count > checkEvery || unsure != nil {
		interruptible(ctx, b.Sources)
	}
	return b
}

// unknownTips returns the tips in runs that log lacks and that may cover part of spans.
func unknownTips(log *crdt.Log, tips []crdt.Pos, spans []crdt.Span) (unknown []crdt.Pos) {
	for _, tip := range tips {
		if _, known := log.Run(tip.Run); !known && slices.ContainsFunc(spans, func(s crdt.Span) bool { return s.First <= tip.Seq }) {
			unknown = append(unknown, tip)
		}
	}
	return unknown
}

func (f *Feed) addUnsure(ctx context.Context, b *Backlog, sled string, unknown, tips []crdt.Pos) {
	lost := map[uint64]bool{}
	for _, tip := range unknown {
		lost[tip.Run] = f.Peers.RunLost(ctx, sled, tip.Run)
	}
	f.Store.View(func(logs map[string]*crdt.Log) {
		log := logs[sled]
		var doubt uint64
		for _, tip := range tips {
			if _, known := log.Run(tip.Run); known {
				continue
			}
			if !lost[tip.Run] {
				doubt = max(doubt, tip.Seq)
				continue
			}
			if b.doubtful == nil {
				b.doubtful = map[string]uint64{}
			}
			b.doubtful[sled] = max(b.doubtful[sled], tip.Seq)
		}
		spans := log.After(tips, doubt)
		b.Sources = append(b.Sources, f.Store.Events(sled, spans))
		if Count(spans) < Count(log.After(tips, 0)) {
			b.held = append(b.held, sled)
		}
	})
}

// Count is the number of records in spans.
func Count(spans []crdt.Span) (n uint64) {
	for _, s := range spans {
		n += s.Last - s.First + 1
	}
	return n
}

const checkEvery = 4096

// interruptible makes sources fail once ctx has ended, so that a long scan does not outlive its caller.
func interruptible(ctx context.Context, sources []assemble.Source) {
	for i, source := range sources {
		n := 0
		sources[i] = func() (*crdt.Event, error) {
			if n++; n%checkEvery == 0 && ctx.Err() != nil {
				return nil, ctx.Err()
			}
			return source()
		}
	}
}

// Coverage names the sleds in sc that an answer may lack news of. b may be nil.
func (f *Feed) Coverage(sc scope.Scope, b *Backlog) *pb.Coverage {
	inScope := func(sleds []string) []string {
		sleds = slices.DeleteFunc(sleds, func(sled string) bool { return !sc.HasSled(sled) })
		slices.Sort(sleds)
		return slices.Compact(sleds)
	}
	v, down, ahead := f.Roster.View(), f.Peers.Down(), f.Peers.Ahead()
	if b != nil {
		ahead = append(ahead, b.held...)
	}
	if !v.Self.Active() { // it hears from nobody
		for _, m := range v.Members {
			if m.Active() {
				down = append(down, m.Name)
			}
		}
	}
	unknown := slices.DeleteFunc(sc.Sleds(), func(sled string) bool {
		_, known := v.Named(sled)
		return known || v.Gone(sled)
	})
	return &pb.Coverage{Down: inScope(down), Ahead: inScope(ahead), Unknown: unknown}
}

// ParseScope reads a request's scope.
func ParseScope(field, text string) (scope.Scope, error) {
	sc, err := scope.Parse(text)
	if err != nil {
		return sc, fault.Invalid(field, "%v", err)
	}
	return sc, nil
}

// ParseCursor reads a cursor of this cluster. session is its cursor.SessionHash, or 0 for a list or a watch.
func (f *Feed) ParseCursor(field, text string, session uint64) (cursor.Cursor, error) {
	c, err := cursor.Parse(text)
	switch {
	case err != nil:
		return c, fault.Invalid(field, "%v", err)
	case !f.Roster.View().Includes(c.Cluster):
		return c, fault.Invalid(field, "is from another cluster, %s", roster.ClusterName(c.Cluster))
	case c.Session == session:
		return c, nil
	case c.Session == 0:
		return c, fault.Invalid(field, "is from a list or a watch, not from this session")
	case session == 0:
		return c, fault.Invalid(field, "is from a session, not from a list or a watch")
	default:
		return c, fault.Invalid(field, "is from another session")
	}
}

// RunName is a run's id as the API spells it.
func RunName(run uint64) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint64(make([]byte, 0, 8), run))
}

// ToProto converts events for a reply.
func ToProto(events []crdt.Event) []*pb.Event {
	out, all, times := make([]*pb.Event, len(events)), make([]pb.Event, len(events)), make([]timestamppb.Timestamp, len(events))
	var run string
	for i := range events {
		e, p := &events[i], &all[i]
		if i == 0 || e.Pos.Run != events[i-1].Pos.Run {
			run = RunName(e.Pos.Run)
		}
		at := time.Unix(0, e.UnixNano)
		times[i].Seconds, times[i].Nanos = at.Unix(), int32(at.Nanosecond())
		p.Sled, p.Run, p.Seq, p.Time, p.Revision = e.Sled, run, e.Pos.Seq, &times[i], e.Revision
		p.Project, p.Story, p.FromStage, p.ToStage, p.Label = e.Project, e.Story, e.From, e.To, e.Label
		p.Note, p.IdempotencyKey, p.Session = e.Note, e.Key, e.Session
		out[i] = p
	}
	return out
}
