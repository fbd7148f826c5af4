package main

import (
	"context"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type dismissCmd struct {
	Name string `arg:"" help:"A member that has joined again with a new key."`
}

func (c *dismissCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := pb.NewAdminServiceClient(cl.Conn()).DismissNotices(ctx, &pb.DismissNoticesRequest{Name: c.Name})
		if err != nil {
			return err
		}
		n := uint64(len(resp.GetFingerprints()))
		if n == 0 {
			return a.reply(resp, "%s has no notice of an earlier key. Other notices end with their cause.", c.Name)
		}
		return a.reply(resp, "Dismissed the notice of %s of %s.", count(n, "earlier key"), c.Name)
	})
}
