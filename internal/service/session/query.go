package session

import (
	"time"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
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
	budget int            // the most bytes in the block
	scope  *scope.Scope   // nil means the session's own
	cursor *cursor.Cursor // nil if the request has none, or has startCursor
	// emptyRead is the last read of a call that waits. Its marks advance over the events that are not for it.
	emptyRead *reading
	// inFrame says that other calls wait for this one.
	inFrame bool
	shared  *sharedPages
	// forReminder says that the block goes into the transcript.
	forReminder bool
}

// Parse checks a request.
func (s *Service) Parse(req *pb.AssemblePromptContextRequest) (*Query, error) {
	if err := CheckID(req.GetSession()); err != nil {
		return nil, err
	}
	if err := fault.Text("request_id", req.GetRequestId(), model.MaxField); err != nil {
		return nil, err
	}
	q := &Query{AssemblePromptContextRequest: req, budget: int(req.GetMaxBytes())}
	if q.budget == 0 {
		q.budget = defaultBytes
	}
	_, knownStart := pb.Start_name[int32(req.GetStart())]
	wait := req.GetWait().AsDuration()
	switch {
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
		c, err := s.parseCursor(req.GetSession(), text)
		if err != nil {
			return nil, err
		}
		q.cursor = c
	}
	return q, nil
}

func (s *Service) parseCursor(id, text string) (*cursor.Cursor, error) {
	c, err := feed.ParseCursor(s.roster.View(), "cursor", text, cursor.SessionHash(id))
	return &c, err
}

// hasCursor reports whether the call is answered from its cursor alone.
func (q *Query) hasCursor() bool { return q.GetCursor() != "" }

// keepsReceipt reports whether a repeat of the call gets the same block.
func (q *Query) keepsReceipt() bool { return q.GetRequestId() != "" && !q.hasCursor() && !q.GetPeek() }

// scopeIn returns the scope that q reads, for a session.
func (q *Query) scopeIn(st *entity.State) scope.Scope {
	if q.scope != nil {
		return *q.scope
	}
	return scopeOf(st)
}

// marksIn returns the marks that q is answered from, for a session. A call with a cursor must not
// use the session's marks, because those also cover the events of a reply that was lost.
func (q *Query) marksIn(st *entity.State) crdt.Marks {
	switch {
	case q.cursor != nil:
		return q.cursor.Marks
	case !q.hasCursor():
		return st.Marks
	case q.GetPeek() && (q.GetStart() == pb.Start_START_SNAPSHOT || q.GetStart() == pb.Start_START_NOW):
		// A hook starts afresh in this way, and must not be given old mail again. A lost peek loses nothing.
		_, mail := splitMarks(st.Marks)
		return mail
	default:
		return nil
	}
}

func splitMarks(marks crdt.Marks) (events, mail crdt.Marks) {
	events, mail = crdt.Marks{}, crdt.Marks{}
	for key, tips := range marks {
		if crdt.SledOf(key) == key {
			events[key] = tips
		} else {
			mail[key] = tips
		}
	}
	return events, mail
}

// admit checks that the caller may use a cursor, if there is one, and that it is from the
// session's present generation.
func (t *Turn) admit(c *cursor.Cursor) error {
	if c == nil {
		return nil
	}
	if !t.limit.Covers(c.Marks) {
		return t.limit.Refuse("the cursor has read others")
	}
	// A later generation proves a deletion that this replica has not heard of yet. But a cursor
	// from a former cluster counts that cluster's deletions, and must not erase a session here.
	if c.Cluster == t.service.roster.View().Cluster || !t.Exists {
		t.Raise(c.Generation)
	}
	if c.Generation != t.Generation {
		return fault.Invalid("cursor", "is from before the session was deleted")
	}
	return nil
}
