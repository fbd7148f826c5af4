package feed

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// ParseScope reads the scope in a request's field.
func ParseScope(field, text string) (scope.Scope, error) {
	sc, err := scope.Parse(text)
	if err != nil {
		return sc, fault.Invalid(field, "%v", err)
	}
	return sc, nil
}

// ParseCursor reads the cursor in a request's field, which must be from the cluster of v.
// session is the cursor.SessionHash of the session, or 0 for a list or a watch.
func ParseCursor(v *roster.View, field, text string, session uint64) (cursor.Cursor, error) {
	c, err := cursor.Parse(text)
	switch {
	case err != nil:
		return c, fault.Invalid(field, "%v", err)
	case !v.Includes(c.Cluster):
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

// ToProto converts events for a reply. It allocates their messages all at once.
func ToProto(events []crdt.Event) []*pb.Event {
	out := make([]*pb.Event, len(events))
	messages := make([]pb.Event, len(events))
	times := make([]timestamppb.Timestamp, len(events))
	var run string
	for i := range events {
		e := &events[i]
		if i == 0 || e.Pos.Run != events[i-1].Pos.Run {
			run = RunName(e.Pos.Run)
		}
		at := time.Unix(0, e.UnixNano)
		times[i] = timestamppb.Timestamp{Seconds: at.Unix(), Nanos: int32(at.Nanosecond())}
		messages[i] = pb.Event{
			Sled: e.Sled, Run: run, Seq: e.Pos.Seq, Time: &times[i], Revision: e.Revision,
			Project: e.Project, Story: e.Story, FromStage: e.From, ToStage: e.To, Label: e.Label,
			Note: e.Note, IdempotencyKey: e.Key, Session: e.Session, Agent: e.Agent,
		}
		if e.Mail != nil {
			messages[i].MailId = e.MailID()
		}
		out[i] = &messages[i]
	}
	return out
}

// fromProto checks the event at an index of a batch. One without a time gets now.
func fromProto(index int, e *pb.Event, now int64) (crdt.Event, error) {
	field := func(name string) string { return fmt.Sprintf("events[%d].%s", index, name) }
	if strings.TrimSpace(e.GetStory()) == "" {
		return crdt.Event{}, fault.Invalid(field("story"), "is empty; every event needs a story")
	}
	for _, f := range [...]struct {
		name, text string
		limit      int
	}{
		{"note", e.GetNote(), model.MaxNote},
		{"project", e.GetProject(), model.MaxField},
		{"agent", e.GetAgent(), model.MaxField},
		{"story", e.GetStory(), model.MaxField},
		{"from_stage", e.GetFromStage(), model.MaxField},
		{"to_stage", e.GetToStage(), model.MaxField},
		{"label", e.GetLabel(), model.MaxField},
		{"idempotency_key", e.GetIdempotencyKey(), model.MaxField},
		{"session", e.GetSession(), model.MaxField},
	} {
		if len(f.text) > f.limit || !utf8.ValidString(f.text) { // checked here, so that a good event formats no name
			return crdt.Event{}, fault.Text(field(f.name), f.text, f.limit)
		}
	}
	if at := e.GetTime(); at != nil {
		if year := at.AsTime().Year(); !at.IsValid() || year < 1678 || year > 2261 {
			return crdt.Event{}, fault.Invalid(field("time"), "is not a time in the years 1678 to 2261")
		}
		now = at.AsTime().UnixNano()
	}
	return crdt.Event{
		UnixNano: now, Project: e.GetProject(), Story: e.GetStory(), From: e.GetFromStage(), To: e.GetToStage(),
		Label: e.GetLabel(), Note: e.GetNote(), Key: e.GetIdempotencyKey(), Session: e.GetSession(),
		Agent: e.GetAgent(),
	}, nil
}
