package main

import (
	"context"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type retireCmd struct {
	Name string `arg:"" help:"A member other than the node called."`
}

func (c *retireCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().RetireSled(ctx, &pb.RetireSledRequest{Name: c.Name})
		if err != nil {
			return err
		}
		sled := resp.GetSled()
		for _, in := range resp.GetReusableInvites() {
			a.notice(`the reusable invite %s, from %s, is valid until %s: if %s has seen it, that machine can `+
				`join again under another name; "sledctl invite revoke %[1]s" prevents that`,
				in.GetId(), in.GetInviter(), formatTime(in.GetExpireTime()), sled.GetName())
		}
		return a.reply(resp, "Retired %s. Its history stays: %s.", sled.GetName(), count(sled.GetEvents(), "event"))
	})
}
