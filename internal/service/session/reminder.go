package session

import (
	"bytes"
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// A reminder is a block that is stored in the session's transcript. The marks that cover it can
// reach a node that never gets its branch of the transcript. So a conversation reads from the
// cursor in its own branch. It needs the marks only to skip what other calls were told, and so
// the session records which kind of call moved them last.

// reminderRequestID is the request id of a session's last reply, if that was a reminder and no other call has
// moved the marks since. The field has no other use there, and nodes of every version keep it.
const reminderRequestID = "reminder"

// Remind is Tell for a block that the caller adds to the transcript in the same turn.
func (t *Turn) Remind(ctx context.Context, q *Query) (*pb.AssemblePromptContextResponse, error) {
	q.forReminder = true
	return t.Tell(ctx, q)
}

// RemindedLast reports whether the session has had a reminder, and only Remind has moved its marks since.
func (t *Turn) RemindedLast() bool { return t.Last.GetRequestId() == reminderRequestID }

// Cursor says how far the session has read. It is empty if the session has not started to.
func (t *Turn) Cursor() string {
	if !t.Started {
		return ""
	}
	return t.cursorAt(t.Marks)
}

// noteOtherReader is called when a call other than Remind has advanced the marks from before.
func (t *Turn) noteOtherReader(before crdt.Marks) {
	if t.RemindedLast() && !bytes.Equal(before.Encode(), t.Marks.Encode()) {
		last := proto.CloneOf(t.Last)
		last.RequestId = ""
		t.setLast(last)
	}
}
