package main

import (
	"context"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/mcpserver"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type mcpCmd struct {
	Session string `env:"SLEDMESH_SESSION" placeholder:"ID" help:"The session that logs and is told."`
	Scope   string `env:"SLEDMESH_SCOPE" placeholder:"SCOPE" help:"The events that get_new_context gives: ${scope}."`
	Project string `env:"SLEDMESH_PROJECT" placeholder:"NAME" help:"The project. Default: git config sledmesh.project."`
}

func (*mcpCmd) Help() string {
	return "The tools are log_event, get_new_context, story_status, story_history, " +
		"claim, release, send_mail, brief and list_agents. " +
		"It starts even if no node is running. " +
		"Without --session, it logs as the session of the agent that calls, and reads as a new session."
}

func (c *mcpCmd) Run(ctx context.Context, a *app) (err error) {
	a.client, err = a.newClient()
	if err != nil {
		return err
	}
	return mcpserver.Serve(ctx, mcpserver.Options{
		Session: c.Session, Scope: c.Scope, Project: c.Project,
		Caveats: phrase.Caveats, Explain: phrase.ExplainSafely, SafeJSON: phrase.SafeJSON,
		// Tools run concurrently, so this does not use a.call, which sets a.node.
		Call: func(ctx context.Context, do func(context.Context, *client.Client) error) error {
			ctx, cancel := a.deadline(ctx, 0)
			defer cancel()
			if _, err := reach(ctx, a.client); err != nil {
				return err
			}
			return do(ctx, a.client)
		},
		Log: logForTool,
		Namesakes: func(ctx context.Context, cl *client.Client, claim *pb.Claim) string {
			return phrase.Safe(namesakes(claimedStory(ctx, cl, claim)))
		},
	}, a.stdin, a.stdout)
}

// logForTool logs an event as "sledctl log" does, and returns what that would say.
func logForTool(ctx context.Context, cl *client.Client, e *pb.Event) (string, error) {
	story, err := (&appendFlags{Project: e.GetProject()}).resolve(ctx, cl, e.GetStory())
	if err != nil {
		return "", err
	}
	e.Project, e.Story = story.GetProject(), story.GetStory()
	resp, err := appendOne(ctx, cl, &pb.AppendEventsRequest{Events: []*pb.Event{e}})
	if err != nil {
		return "", err
	}
	text := describeLogged(e, resp)
	if notice := namesakes(story); notice != "" {
		text += " (" + notice + ")"
	}
	return phrase.Safe(text), nil
}
