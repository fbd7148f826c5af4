package session

import (
	"time"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	defaultBytes = 8000
	maxBytes     = 256 << 10
	maxWait      = 10 * time.Minute
	// startCursor is the cursor of a caller that has none yet.
	startCursor = "start"
)

// Query is a checked AssemblePromptContextRequest.
type Query struct {
	*pb.AssemblePromptContextRequest
	budget int
	scope  *scope.Scope   // nil: the session's own
	cursor *cursor.Cursor // nil without one, and for startCursor
	// skipped covers the events that the filter has dropped while a peek waited.
	skipped crdt.Marks
	// grouped says that other calls wait for this one.
	grouped bool
}

// Parse checks a request.
func (s *Service) Parse(req *pb.AssemblePromptContextRequest) (*Query, error) {
	if err := CheckID(req.GetSession()); err != nil {
		return nil, err
	}
	if err := fault.Text("request_id", req.GetRequestId(), store.MaxField); err != nil {
		return nil, err
	}
	q := &Query{AssemblePromptContextRequest: req, budget: int(req.GetMaxBytes())}
	if q.budget == 0 {
		q.budget = defaultBytes
	}
	_, knownStart := pb.Start_name[int32(req.GetStart())]
	switch wait := req.GetWait().AsDuration(); {
	case q.budget < assemble.MinBytes || q.budget > maxBytes:
		return nil, fault.Invalid("max_bytes", "is %d; use %d to %d", q.budget, assemble.MinBytes, maxBytes)
	case req.GetMaxEvents() < 0:
		return nil, fault.Invalid("max_events", "is negative")
	case wait < 0 || wait > maxWait:
		return nil, fault.Invalid("wait", "is %v; use 0 to %v", wait, maxWait)
	case !knownStart:
		return nil, fault.Invalid("start", "%d is not a Start", req.GetStart())
	}
	if req.GetScope() != "" {
		sc, err := feed.ParseScope("scope", req.GetScope())
		if err != nil {
			return nil, err
		}
		q.scope = &sc
	}
	if text := req.GetCursor(); text != "" && text != startCursor {
		c, err := s.feed.ParseCursor("cursor", text, cursor.SessionHash(req.GetSession()))
		if err != nil {
			return nil, err
		}
		q.cursor = &c
	}
	return q, nil
}

// fromCursor reports whether the call is answered from its cursor alone.
func (q *Query) fromCursor() bool { return q.GetCursor() != "" }

// keepsReceipt reports whether a repeat of the call gets the same block.
func (q *Query) keepsReceipt() bool { return q.GetRequestId() != "" && !q.fromCursor() && !q.GetPeek() }

// admit checks that a cursor is of the session's generation. One of a later
// generation proves a deletion that this replica has not heard of.
func (t *Turn) admit(c *cursor.Cursor) error {
	if !t.limit.Covers(c.Marks) {
		return t.limit.Refuse("the cursor has read others")
	}
	if c.Cluster == t.service.feed.Roster.View().Cluster || !t.Exists { // a former cluster's says nothing of this one's deletions
		t.Raise(c.Generation)
	}
	if c.Generation != t.Generation {
		return fault.Invalid("cursor", "is from before the session was deleted")
	}
	return nil
}
