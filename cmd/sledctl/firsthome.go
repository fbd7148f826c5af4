package main

import (
	"context"
	"strings"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type firstHomeCmd struct {
	Name  string `arg:"" help:"The member that is most likely to stay up."`
	Force bool   `help:"Move it even if the present first home is down. Sessions that only it knew of may then repeat events."`
}

func (*firstHomeCmd) Help() string {
	return `The first home is the member that a node asks before it serves a session or a project's claims for the ` +
		`first time. "sledctl sleds" shows which member that is.`
}

func (c *firstHomeCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		req := &pb.MoveFirstHomeRequest{Name: c.Name, Force: c.Force}
		resp, err := pb.NewAdminServiceClient(cl.Conn()).MoveFirstHome(ctx, req)
		if err != nil {
			return err
		}
		if resp.GetFormer() == resp.GetName() {
			return a.reply(resp, "%s is the first home already.", resp.GetName())
		}
		if unreached := resp.GetUnreached(); len(unreached) > 0 {
			a.notice("not reached, and told on their return: %s", strings.Join(unreached, ", "))
		}
		return a.reply(resp, "Moved the first home from %s to %s.", resp.GetFormer(), resp.GetName())
	})
}
