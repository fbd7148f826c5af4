package store

import (
	"fmt"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// PackEvent returns a segment that holds only e, for a peer that will not add it to its log.
func PackEvent(e *crdt.Event) *wire.Segment {
	return &wire.Segment{
		Log: &wire.Log{Sled: e.Sled}, Run: e.Pos.Run, First: e.Pos.Seq, Records: appendRecord(nil, encodeEvent(nil, e)),
	}
}

// UnpackEvent reverses PackEvent. The event's text points into seg.
func UnpackEvent(seg *wire.Segment) (crdt.Event, error) {
	e := crdt.Event{Sled: seg.GetLog().GetSled(), Pos: crdt.Pos{Run: seg.GetRun(), Seq: seg.GetFirst()}}
	if record, _, ok := nextRecord(seg.GetRecords()); !ok || !validEvent(record, &e) {
		return e, fmt.Errorf("%w event %d of %.64q", wire.ErrMalformed, e.Pos.Seq, e.Sled)
	}
	return e, nil
}
