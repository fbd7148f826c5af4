package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type inviteCmd struct {
	TTL  time.Duration `default:"1h" help:"How long the token is valid."`
	Uses int32         `default:"1" help:"How many sleds it admits."`

	Create inviteCreateCmd `cmd:"" default:"1" help:"Print a new invite. This is the default."`
	List   inviteListCmd   `cmd:"" help:"List every member's invites, without their secrets."`
	Revoke inviteRevokeCmd `cmd:"" help:"Make an invite admit nobody else."`
}

func (*inviteCmd) Help() string {
	return `Give the token to a new sled with "sledd --join TOKEN", or to a running one with "sledctl join TOKEN".`
}

// Validate refuses a zero, because the API would read it as "use the default".
func (c *inviteCmd) Validate() error {
	if c.TTL <= 0 || c.Uses <= 0 {
		return errors.New("--ttl and --uses must be above zero")
	}
	return nil
}

type inviteCreateCmd struct{}

func (*inviteCreateCmd) Run(ctx context.Context, a *app, c *inviteCmd) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().CreateInvite(ctx, &pb.CreateInviteRequest{Ttl: durationpb.New(c.TTL), Uses: c.Uses})
		if err != nil {
			return err
		}
		a.hint(`this secret admits %s until %s: run "sledd --join TOKEN" there, with --outbound-only on a laptop`,
			count(c.Uses, "sled"), formatTime(resp.GetExpireTime()))
		return a.reply(resp, "%s", resp.GetToken())
	})
}

type inviteListCmd struct{}

func (*inviteListCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().ListInvites(ctx, &pb.ListInvitesRequest{})
		if err != nil {
			return err
		}
		if a.JSON {
			return a.printJSON(resp)
		}
		rows := [][]string{{"ID", "INVITER", "STATE", "USED", "EXPIRES"}}
		for _, in := range resp.GetInvites() {
			state := strings.TrimPrefix(in.GetState().String(), "INVITE_STATE_")
			state = strings.ToLower(strings.ReplaceAll(state, "_", "-"))
			used := fmt.Sprintf("%d/%d", in.GetUsed(), in.GetUses())
			rows = append(rows, []string{in.GetId(), in.GetInviter(), state, used, formatTime(in.GetExpireTime())})
		}
		return a.table(rows...)
	})
}

type inviteRevokeCmd struct {
	ID string `arg:"" help:"The invite's id, from \"sledctl invite list\"."`
}

func (c *inviteRevokeCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().RevokeInvite(ctx, &pb.RevokeInviteRequest{Id: c.ID})
		if err != nil {
			return err
		}
		if inviter := resp.GetInvite().GetInviter(); slices.Contains(resp.GetUnreached(), inviter) {
			a.notice("its inviter, %q, was not reached: it honours the invite until it hears from another member",
				inviter)
		}
		return a.reply(resp, "Revoked invite %s.", resp.GetInvite().GetId())
	})
}
