package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/wire/eventfile"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// appendFlags are the flags of every command that logs events.
type appendFlags struct {
	Sled    string `env:"SLEDMESH_SLED" placeholder:"NAME" help:"The sled whose log to write. Default: the node called."`
	Project string `env:"SLEDMESH_PROJECT" placeholder:"NAME" help:"The story's project."`
	Session string `env:"SLEDMESH_SESSION" placeholder:"ID" help:"The session that caused the event, which is not told of it."`
	Copies  uint32 `env:"SLEDMESH_COPIES" placeholder:"N" help:"Wait until this many members hold it on disk. Default: 1."`
}

// request completes a lone event. One that an agent logs from its shell is that agent's own.
func (f *appendFlags) request(e *pb.Event) *pb.AppendEventsRequest {
	e.Project = f.Project
	e.Session = cmp.Or(f.Session, agent.CallingSession())
	return &pb.AppendEventsRequest{Events: []*pb.Event{e}, Sled: f.Sled, Copies: f.Copies}
}

type logCmd struct {
	Story string `arg:"" help:"The story that moved."`
	From  string `placeholder:"STAGE" help:"The stage that it left."`
	To    string `placeholder:"STAGE" help:"The stage that it reached."`
	Event string `placeholder:"LABEL" help:"What moved it, such as DepsMet."`
	Note  string `placeholder:"TEXT" help:"Free text."`
	ID    string `placeholder:"KEY" help:"An idempotency key: logging it again on the same sled adds nothing."`
	At    string `placeholder:"TIME" help:"When it happened: RFC 3339 or Unix seconds. Default: now."`
	appendFlags
	RequestID string `placeholder:"ID" help:"Repeating the command with this id, on the same sled, gives the first reply again."`
}

func (c *logCmd) Run(ctx context.Context, a *app) error {
	at, err := eventfile.ParseTime(c.At)
	if err != nil {
		return fmt.Errorf("--at: %w", err)
	}
	event := &pb.Event{
		Story: c.Story, FromStage: c.From, ToStage: c.To, Label: c.Event, Note: c.Note,
		IdempotencyKey: c.ID, Time: at,
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		req := c.request(event)
		req.RequestId = c.RequestID
		resp, err := appendOne(ctx, cl, req)
		if err != nil {
			return err
		}
		return a.reply(resp, "%s", describeLogged(event, resp))
	})
}

// appendOne is Append for a lone event, whose errors need no index.
func appendOne(ctx context.Context, cl *client.Client, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
	resp, err := cl.Append(ctx, req)
	if _, cause, ok := refusedEvent(err); ok {
		return nil, errors.New(cause)
	}
	return resp, err
}

// describeLogged says where a lone event went.
func describeLogged(e *pb.Event, resp *pb.AppendEventsResponse) string {
	verb, result := "Logged", resp.GetResults()[0]
	if result.GetDuplicate() {
		verb = "Already logged"
	}
	return fmt.Sprintf("%s %s on %s as event %d.", verb, storyName(e), resp.GetSled(), result.GetSeq())
}
