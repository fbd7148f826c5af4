package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/repo"
	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// grantFlags are the flags of the commands that ask for a claim.
type grantFlags struct {
	actorFlags
	TTL    *duration `placeholder:"DURATION" help:"How long it lasts without a renewal. Default: 15m."`
	Strict bool      `help:"Fail rather than take a provisional claim."`
}

type claimCmd struct {
	Story string   `arg:"" optional:"" help:"The story. It need have no events yet."`
	Path  []string `sep:"none" placeholder:"GLOB" help:"A file, folder or glob in this git repository. Can be repeated."`
	grantFlags
}

func (*claimCmd) Help() string {
	return "It exits 3 if another session holds any of that. Claiming the same again renews the claim. " +
		"Quote a glob, so that the shell leaves it alone."
}

func (c *claimCmd) Validate() error {
	if c.Story == "" && len(c.Path) == 0 {
		return errors.New("give a story, --path, or both")
	}
	return nil
}

func (c *claimCmd) Run(ctx context.Context, a *app) error {
	session, err := c.session()
	if err != nil {
		return err
	}
	req := &pb.CreateClaimRequest{
		Session: session, Project: c.project(ctx), Story: c.Story, Ttl: c.TTL.proto(), Strict: c.Strict,
	}
	req.Repository, req.Paths, err = repositoryGlobs(ctx, c.Path)
	if err != nil {
		return fmt.Errorf("--path: %w", err)
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Work().CreateClaim(ctx, req)
		if err != nil {
			return a.exitIfHeld(err)
		}
		claim := resp.GetClaim()
		a.noticeProvisional(claim)
		a.noticeNamesakes(claimedStory(ctx, cl, claim))
		err = a.reply(resp, "Claimed %s until %s, with fencing number %d.",
			covered(claim), formatTime(claim.GetExpireTime()), claim.GetFence())
		if err != nil || a.JSON || resp.GetBrief() == nil {
			return err
		}
		return a.printBrief(resp.GetBrief())
	})
}

// claimedStory looks up a claim's story, for the notice of namesakes. It returns nil if there is
// no story or the lookup fails: the claim is already granted, so that only costs the notice.
func claimedStory(ctx context.Context, cl *client.Client, c *pb.Claim) *pb.ResolveStoryResponse {
	if c.GetStory() == "" {
		return nil
	}
	story, _ := cl.Work().ResolveStory(ctx, &pb.ResolveStoryRequest{Project: c.GetProject(), Name: c.GetStory()})
	return story
}

// repositoryGlobs returns the repository of the current folder, and some globs as they are seen from its root.
func repositoryGlobs(ctx context.Context, typed []string) (repository string, globs []string, err error) {
	if len(typed) == 0 {
		return "", nil, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", nil, err
	}
	checkout, err := repo.Find(ctx, dir)
	if err != nil {
		return "", nil, err
	}
	for _, text := range typed {
		glob, err := checkout.Glob(dir, text)
		if err != nil {
			return "", nil, err
		}
		globs = append(globs, glob)
	}
	return checkout.Name, globs, nil
}

func (a *app) noticeProvisional(c *pb.Claim) {
	if c.GetProvisional() {
		a.notice("the claim is provisional: its home cannot be reached, so another session may hold the same")
	}
}

// covered lists a claim's story and paths.
func covered(c *pb.Claim) string {
	if c.GetStory() == "" {
		return strings.Join(c.GetPaths(), ", ")
	}
	return strings.Join(append([]string{model.PrintedName(c.GetProject(), c.GetStory())}, c.GetPaths()...), ", ")
}

type nextCmd struct {
	Stage string `required:"" placeholder:"STAGE" help:"The stage to take a story from."`
	To    string `placeholder:"STAGE" help:"Also move the story to this stage."`
	grantFlags
}

func (*nextCmd) Help() string {
	return "It prints only the story's name, or nothing if none is free. The story's brief goes to standard error."
}

func (c *nextCmd) Run(ctx context.Context, a *app) error {
	session, err := c.session()
	if err != nil {
		return err
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.ClaimNext(ctx, &pb.ClaimNextRequest{
			Session: session, Project: c.project(ctx), Stage: c.Stage, ToStage: c.To,
			Ttl: c.TTL.proto(), Strict: c.Strict,
		})
		if err != nil {
			return err
		}
		claim := resp.GetClaim()
		if claim == nil && !a.JSON {
			a.hint("no story in the stage %q is free", c.Stage)
			return nil
		}
		a.noticeProvisional(claim)
		err = a.reply(resp, "%s", model.PrintedName(claim.GetProject(), claim.GetStory()))
		if err != nil || a.JSON || resp.GetBrief() == nil {
			return err
		}
		return (&app{stdout: a.stderr}).printBrief(resp.GetBrief())
	})
}

type releaseCmd struct {
	Story string `arg:"" optional:"" help:"The story. Default: all that the session holds."`
	ID    string `placeholder:"ID" help:"A claim's id from \"sledctl claims\", in place of a story."`
	Force bool   `help:"Release it even if another session holds it."`
	actorFlags
}

func (c *releaseCmd) Run(ctx context.Context, a *app) error {
	session, err := c.session()
	if anyHolder := c.Force && cmp.Or(c.Story, c.ID) != ""; err != nil && !anyHolder {
		return err
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Work().ReleaseClaims(ctx, &pb.ReleaseClaimsRequest{
			Session: session, Project: c.project(ctx), Story: c.Story, Id: c.ID, Force: c.Force,
		})
		if err != nil {
			return a.exitIfHeld(err)
		}
		var released []string
		for _, claim := range resp.GetClaims() {
			released = append(released, covered(claim))
		}
		return a.reply(resp, "Released %s.", cmp.Or(strings.Join(released, ", "), "nothing"))
	})
}

type claimsCmd struct {
	All bool `help:"Also list the claims that lapsed or were contested in the last day."`
}

func (c *claimsCmd) Run(ctx context.Context, a *app) error {
	return listing[*pb.ListClaimsResponse, *pb.Claim]{
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListClaimsResponse, error) {
			req := &pb.ListClaimsRequest{IncludeEnded: c.All, PageSize: size, PageToken: token}
			return a.client.Work().ListClaims(ctx, req)
		},
		items:  (*pb.ListClaimsResponse).GetClaims,
		header: []string{"STORY", "HOLDER", "SLED", "STATE", "UNTIL", "FENCE", "ID", "PATHS"},
		row: func(m *pb.Claim) []string {
			state := strings.ToLower(strings.TrimPrefix(m.GetState().String(), "CLAIM_STATE_"))
			if m.GetProvisional() && m.GetState() == pb.ClaimState_CLAIM_STATE_HELD {
				state = "provisional"
			}
			paths := strings.Join(m.GetPaths(), ", ")
			if paths != "" {
				paths += " in " + m.GetRepository()
			}
			return []string{
				model.PrintedName(m.GetProject(), m.GetStory()), cmp.Or(m.GetAgent(), m.GetSession()), m.GetSled(),
				state, formatTime(m.GetExpireTime()), strconv.FormatUint(m.GetFence(), 10), m.GetId(), paths,
			}
		},
		empty: `nothing is claimed; take a story with "sledctl claim STORY --session ID"`,
	}.print(ctx, a)
}
