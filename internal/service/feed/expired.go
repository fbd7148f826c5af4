package feed

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// pass counts events that expired unread, and notes the tips that cover them under a key of the marks.
func (b *Backlog) pass(key string, tips []crdt.Pos, events uint64) {
	if tips == nil {
		return
	}
	if b.Passed == nil {
		b.Passed = crdt.Marks{}
	}
	b.Passed[key] = tips
	b.Expired += events
}

func noSled(string) bool { return false }

// viewFor is Logs.ViewFor, for marks that may stand for forgotten sleds which this node has not heard of.
// Those could be any sleds. So all events are held back until the record that names them arrives. If no
// member has it, every event is a possible repeat: even a sled that has a mark may have got it since.
func (f *Feed) viewFor(
	ctx context.Context, b *Backlog, wants func(string) bool, marks crdt.Marks,
	read func(map[string]*crdt.Log, store.Reader),
) {
	var unknown []crdt.Pos
	f.logs.ViewFor(marks, wants, func(logs map[string]*crdt.Log, reader store.Reader) {
		unknown = reader.Unknown
		if unknown == nil {
			read(logs, reader)
		}
	})
	if unknown == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, searchWait)
	defer cancel()
	lost := f.lostRuns(ctx, forgotten.Key, unknown)
	f.logs.ViewFor(marks, wants, func(logs map[string]*crdt.Log, reader store.Reader) {
		if slices.ContainsFunc(reader.Unknown, func(tip crdt.Pos) bool { return !lost[tip.Run] }) {
			b.heldBack = append(b.heldBack, slices.DeleteFunc(slices.Collect(maps.Keys(logs)), func(sled string) bool {
				return !wants(sled)
			})...)
			return
		}
		for sled := range logs {
			if reader.Unknown != nil {
				b.mayRepeatThrough(sled, math.MaxUint64)
				b.mayRepeatThrough(crdt.MailKey(sled), math.MaxUint64)
			}
		}
		read(logs, reader)
	})
}

// withoutExpired passes over the mail that was told and dropped while source was being read.
func withoutExpired(source assemble.Source) assemble.Source {
	return func() (*crdt.Event, error) {
		for {
			if e, err := source(); !errors.Is(err, store.ErrExpired) {
				return e, err
			}
		}
	}
}

// Told returns up to most of the events that a receipt names, and counts those that are gone. If they
// have not all arrived, it waits a moment for them.
func (f *Feed) Told(ctx context.Context, r *wire.Receipt, most int) (events []crdt.Event, expired uint64, err error) {
	gone := map[string]map[crdt.Pos]bool{}
	for _, span := range r.GetSpans() {
		sled, last := span.GetSled(), crdt.Pos{Run: span.GetRun(), Seq: span.GetLast()}
		if !f.await(ctx, sled, last) {
			return nil, 0, fault.New(codes.Unavailable,
				"this request was answered with events of %q that have not reached %q: "+
					"try again, or on another node, or go on with a new request_id", sled, f.logs.Name())
		}
		var next assemble.Source
		for at := (crdt.Pos{Run: last.Run, Seq: span.GetFirst()}); at.Seq <= last.Seq && most > 0; at.Seq++ {
			most--
			if next == nil {
				next = f.logs.Events(sled, []crdt.Span{{Run: at.Run, First: at.Seq, Last: last.Seq}})
			}
			switch e, err := next(); {
			case errors.Is(err, store.ErrExpired):
				if gone[sled] == nil {
					gone[sled] = map[crdt.Pos]bool{}
				}
				gone[sled][at], next = true, nil
				expired++
			case err != nil:
				return nil, 0, err
			default:
				events = append(events, *e)
			}
		}
	}
	if expired == 0 || !r.GetSnapshot() {
		return events, expired, nil
	}
	// A snapshot's events may have expired before it was made.
	scan := f.newScan(ctx)
	defer scan.end()
	kept, err := f.logs.ExpiredEvents(func(sled string, at crdt.Pos) bool { return gone[sled][at] }, scan.step)
	events = append(events, kept...)
	slices.SortFunc(events, func(a, b crdt.Event) int { return a.Pos.Compare(b.Pos) })
	return events, expired - uint64(len(kept)), err
}
