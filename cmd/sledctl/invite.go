package main

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type inviteCmd struct {
	TTL  time.Duration `default:"1h" help:"How long the token is valid."`
	Uses int32         `default:"1" help:"How many sleds it admits."`
}

func (*inviteCmd) Help() string {
	return `Give the token to a new sled with "sledd --join TOKEN", or to a running one with "sledctl join TOKEN".`
}

// Validate refuses zeros, which the API would take for its defaults.
func (c *inviteCmd) Validate() error {
	if c.TTL <= 0 || c.Uses <= 0 {
		return errors.New("--ttl and --uses must be above zero")
	}
	return nil
}

func (c *inviteCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().CreateInvite(ctx, &pb.CreateInviteRequest{Ttl: durationpb.New(c.TTL), Uses: c.Uses})
		if err != nil {
			return err
		}
		a.hint(`this secret admits %s until %s: run "sledd --join TOKEN" there`, count(c.Uses, "sled"), formatTime(resp.GetExpireTime()))
		return a.reply(resp, "%s", resp.GetToken())
	})
}
