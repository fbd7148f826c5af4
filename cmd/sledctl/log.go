package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/repo"
	"github.com/sledmesh/sledmesh/internal/model"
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

// resolve says which story a typed name means. If the node cannot say, because it is of the first
// release or the name is bad, it is the story of that very name.
func (f *appendFlags) resolve(ctx context.Context, cl *client.Client, name string) (*pb.ResolveStoryResponse, error) {
	project := f.Project
	if project == "" {
		project = repo.Project(ctx, ".")
	}
	story, err := cl.Work().ResolveStory(ctx, &pb.ResolveStoryRequest{Project: project, Name: name})
	if code := status.Code(err); code == codes.Unimplemented || code == codes.InvalidArgument {
		return &pb.ResolveStoryResponse{Project: project, Story: name}, nil
	}
	return story, err
}

// request completes a lone event. One that an agent logs from its shell is that agent's own.
func (f *appendFlags) request(story *pb.ResolveStoryResponse, e *pb.Event) *pb.AppendEventsRequest {
	e.Project, e.Story = story.GetProject(), story.GetStory()
	e.Session = cmp.Or(f.Session, agent.CallingSession())
	e.Agent = strings.TrimSpace(os.Getenv("SLEDMESH_AGENT_NAME"))
	return &pb.AppendEventsRequest{Events: []*pb.Event{e}, Sled: f.Sled, Copies: f.Copies}
}

// namesakes returns a notice if a story that has just been started has the name of one in another project.
func namesakes(story *pb.ResolveStoryResponse) string {
	var others []string
	for _, project := range story.GetOtherProjects() {
		others = append(others, model.PrintedName(project, story.GetStory()))
	}
	if len(others) == 0 {
		return ""
	}
	return fmt.Sprintf("this started the story %s, which is not the same as %s",
		model.PrintedName(story.GetProject(), story.GetStory()), strings.Join(others, " or "))
}

func (a *app) noticeNamesakes(story *pb.ResolveStoryResponse) {
	if notice := namesakes(story); notice != "" {
		a.noticeOnce("%s", notice)
	}
}

type logCmd struct {
	Story string `arg:"" help:"The story that moved. A printed name, such as web/42_login, also works."`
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
		FromStage: c.From, ToStage: c.To, Label: c.Event, Note: c.Note,
		IdempotencyKey: c.ID, Time: at,
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		story, err := c.resolve(ctx, cl, c.Story)
		if err != nil {
			return err
		}
		req := c.request(story, event)
		req.RequestId = c.RequestID
		resp, err := appendOne(ctx, cl, req)
		if err != nil {
			return err
		}
		a.noticeNamesakes(story)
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
