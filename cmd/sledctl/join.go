package main

import (
	"context"
	"io"
	"strings"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type joinCmd struct {
	Invite string `arg:"" name:"token" help:"A token from \"sledctl invite\" on the cluster to join; - reads it from standard input."`
}

func (*joinCmd) Help() string {
	return "The node that joins is the one called: see --addr. It must be alone in its own cluster, or retired."
}

func (c *joinCmd) Run(ctx context.Context, a *app) error {
	token := c.Invite
	if token == "-" {
		text, err := io.ReadAll(io.LimitReader(a.stdin, 64<<10))
		if err != nil {
			return err
		}
		token = string(text)
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().JoinCluster(ctx, &pb.JoinClusterRequest{Token: strings.TrimSpace(token)})
		if err != nil {
			return err
		}
		var others []string
		for _, s := range resp.GetSleds() {
			if s.GetName() != a.node.GetName() && s.GetState() != pb.SledState_SLED_STATE_RETIRED {
				others = append(others, s.GetName())
			}
		}
		return a.reply(resp, "%s joined cluster %s, with %s.",
			a.node.GetName(), resp.GetCluster(), strings.Join(others, ", "))
	})
}
