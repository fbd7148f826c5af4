package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const tokenRolePrefix = "TOKEN_ROLE_"

type tokenCmd struct {
	Create tokenCreateCmd `cmd:"" help:"Print a new API token."`
	List   tokenListCmd   `cmd:"" help:"List the API tokens, without their secrets."`
	Revoke tokenRevokeCmd `cmd:"" help:"Delete an API token and end its streams, on every member."`
}

type tokenCreateCmd struct {
	Name  string  `arg:"" optional:"" help:"A name to know it by."`
	Role  string  `required:"" enum:"read,write,admin" placeholder:"ROLE" help:"read: list and watch. write: also log events and use sessions. admin: also tokens, invites, members and backups."`
	Sleds *string `placeholder:"A,B" help:"The only sleds whose events it reads and logs. Default: all."`
	Rate  *uint32 `placeholder:"N" help:"The most calls a second that each member answers for it. Default: no limit."`
}

func (*tokenCreateCmd) Help() string {
	return `The first token must be an admin's: from then on every member asks every caller for a token, for good.`
}

// Validate refuses an empty --sleds. An unset shell variable gives one, and it would make a
// token for every sled.
func (c *tokenCreateCmd) Validate() error {
	if c.Sleds != nil && strings.TrimSpace(*c.Sleds) == "" {
		return errors.New("--sleds is empty; leave it out for a token that covers all sleds")
	}
	if c.Rate != nil && *c.Rate == 0 {
		return errors.New("--rate is 0; leave it out for a token without a limit")
	}
	return nil
}

func (c *tokenCreateCmd) Run(ctx context.Context, a *app) error {
	role := pb.TokenRole(pb.TokenRole_value[tokenRolePrefix+strings.ToUpper(c.Role)])
	req := &pb.CreateTokenRequest{Name: c.Name, Role: role}
	if c.Sleds != nil {
		req.Sleds = strings.Split(*c.Sleds, ",")
	}
	if c.Rate != nil {
		req.CallsPerSecond = *c.Rate
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().CreateToken(ctx, req)
		if err != nil {
			return err
		}
		if resp.GetInfo().GetCallsPerSecond() != req.GetCallsPerSecond() {
			// The token exists, and may be the cluster's first and only admin, so it must be shown.
			a.notice("this node is too old for --rate, and the token has no limit: upgrade it, and replace the token")
		}
		a.hint("token %s is shown only now: pass it in SLEDMESH_TOKEN", resp.GetInfo().GetId())
		return a.reply(resp, "%s", resp.GetSecret())
	})
}

type tokenListCmd struct{}

func (*tokenListCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().ListTokens(ctx, &pb.ListTokensRequest{})
		if err != nil {
			return err
		}
		if a.JSON {
			return a.printJSON(resp)
		}
		rows := [][]string{{"ID", "NAME", "ROLE", "SLEDS", "CREATED", "RATE"}}
		for _, t := range resp.GetTokens() {
			role := strings.ToLower(strings.TrimPrefix(t.GetRole().String(), tokenRolePrefix))
			sleds := cmp.Or(strings.Join(t.GetSleds(), ","), "all")
			rate := "any"
			if t.GetCallsPerSecond() > 0 {
				rate = fmt.Sprintf("%d/s", t.GetCallsPerSecond())
			}
			rows = append(rows, []string{t.GetId(), t.GetName(), role, sleds, formatTime(t.GetCreateTime()), rate})
		}
		return a.table(rows...)
	})
}

type tokenRevokeCmd struct {
	ID string `arg:"" help:"The token's id, or its name."`
}

func (c *tokenRevokeCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().RevokeToken(ctx, &pb.RevokeTokenRequest{Id: c.ID})
		if err != nil {
			return err
		}
		for _, name := range resp.GetUnreached() {
			a.notice("sled %q was not reached: it accepts the token until it hears from another member", name)
		}
		return a.reply(resp, "Revoked token %s.", resp.GetInfo().GetId())
	})
}
