package main

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type joinCmd struct {
	Invite string `arg:"" name:"token" help:"A token from \"sledctl invite\" on the cluster to join; - reads it from standard input."`
	NoWait bool   `help:"Return once the node has joined, even if it is still loading the cluster's history."`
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
	var sleds []*pb.Sled
	err := a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().JoinCluster(ctx, &pb.JoinClusterRequest{Token: strings.TrimSpace(token)})
		if err != nil {
			return err
		}
		sleds = resp.GetSleds()
		var others []string
		for _, s := range sleds {
			if s.GetName() != a.node.GetName() && s.GetState() != pb.SledState_SLED_STATE_RETIRED {
				others = append(others, s.GetName())
			}
		}
		return a.reply(resp, "%s joined cluster %s, with %s.",
			a.node.GetName(), resp.GetCluster(), strings.Join(others, ", "))
	})
	if err == nil && !c.NoWait {
		reportCatchUp(ctx, a, sleds)
	}
	return err
}

// reportCatchUp reports the progress of the node called about once a second, until it has the whole history.
func reportCatchUp(ctx context.Context, a *app, sleds []*pb.Sled) {
	isLoading := func(s *pb.Sled) bool { return s.GetLocal() && s.GetCatchUp() != nil }
	canGive := func(s *pb.Sled) bool { return !s.GetLocal() && s.GetState() == pb.SledState_SLED_STATE_UP }
	if !slices.ContainsFunc(sleds, isLoading) {
		return
	}
	a.notice("%s answers calls already, and goes on loading the history if you press Ctrl-C", a.node.GetName())
	for {
		i := slices.IndexFunc(sleds, isLoading)
		switch {
		case i < 0:
			a.notice("caught up")
			return
		case !slices.ContainsFunc(sleds, canGive):
			a.notice("no other member is up: the rest of the history comes when one is")
			return
		}
		a.notice("%s", describeCatchUp(sleds[i].GetCatchUp()))
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return
		}
		err := a.call(ctx, func(ctx context.Context, cl *client.Client) error {
			resp, err := cl.Cluster().ListSleds(ctx, &pb.ListSledsRequest{})
			sleds = resp.GetSleds()
			return err
		})
		if err != nil { // The cluster may ask for a token, for example. The join has worked all the same.
			a.notice(`cannot follow its progress, which "sledctl sleds" shows: %s`, status.Convert(err).Message())
			return
		}
	}
}
