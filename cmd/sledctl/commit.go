package main

import (
	"context"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type commitCmd struct {
	Session string `arg:"" help:"The session's id."`
	Cursor  string `arg:"" help:"The cursor of \"context --peek --json\"."`
}

func (c *commitCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Sessions().Commit(ctx, &pb.CommitRequest{Session: c.Session, Cursor: c.Cursor})
		if err != nil {
			return err
		}
		return a.reply(resp, "Committed.")
	})
}
