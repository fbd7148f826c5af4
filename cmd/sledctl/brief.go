package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strings"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type briefCmd struct {
	Show   briefShowCmd   `cmd:"" help:"Print a story's brief."`
	Append briefAppendCmd `cmd:"" help:"Add lines at its end."`
	Edit   briefEditCmd   `cmd:"" help:"Change its text."`
}

type briefShowCmd struct {
	Story string `arg:"" help:"The story."`
	projectFlag
}

func (*briefShowCmd) Help() string {
	return "It prints only the text, so that it can be saved and edited. Its authors go to standard error."
}

func (c *briefShowCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Work().GetBrief(ctx, &pb.GetBriefRequest{Project: c.project(ctx), Story: c.Story})
		switch {
		case err != nil:
			return err
		case a.JSON:
			return a.printJSON(resp)
		case resp.GetBrief().GetText() == "":
			a.hint(`the story has no brief; start one with "sledctl brief append STORY TEXT"`)
			return nil
		}
		a.notice("%s", briefHeading(resp.GetBrief()))
		return a.printText("", resp.GetBrief().GetText())
	})
}

func briefHeading(b *pb.Brief) string {
	return fmt.Sprintf("Brief of %s, written by %s:",
		model.PrintedName(b.GetProject(), b.GetStory()), strings.Join(b.GetAuthors(), ", "))
}

// printBrief prints the brief that comes with a claim.
func (a *app) printBrief(b *pb.Brief) error {
	if err := a.say("%s", briefHeading(b)); err != nil {
		return err
	}
	return a.printText("  ", b.GetText())
}

type briefAppendCmd struct {
	Story string  `arg:"" help:"The story."`
	Text  *string `arg:"" optional:"" help:"The lines to add. Default: standard input."`
	actorFlags
}

func (c *briefAppendCmd) Run(ctx context.Context, a *app) (err error) {
	req := &pb.UpdateBriefRequest{Project: c.project(ctx), Story: c.Story, Append: true}
	if c.Text != nil {
		req.Text = *c.Text
	} else {
		req.Text, err = a.readText("-")
	}
	if err != nil {
		return err
	}
	return a.updateBrief(ctx, c.actorFlags, req)
}

type briefEditCmd struct {
	Story string  `arg:"" help:"The story."`
	Text  *string `arg:"" optional:"" help:"The whole new text. Default: standard input or, at a terminal, $EDITOR."`
	actorFlags
}

func (c *briefEditCmd) Run(ctx context.Context, a *app) (err error) {
	req := &pb.UpdateBriefRequest{Project: c.project(ctx), Story: c.Story}
	terminal, _ := a.stdin.(*os.File)
	switch {
	case c.Text != nil:
		req.Text = *c.Text
	case terminal != nil && isTerminal(terminal):
		return c.inEditor(ctx, a, req)
	default:
		req.Text, err = a.readSetting("-")
	}
	if err != nil {
		return err
	}
	return a.updateBrief(ctx, c.actorFlags, req)
}

// inEditor lets the person edit the brief. What others change meanwhile is kept.
func (c *briefEditCmd) inEditor(ctx context.Context, a *app, req *pb.UpdateBriefRequest) error {
	var brief *pb.Brief
	err := a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Work().GetBrief(ctx, &pb.GetBriefRequest{Project: req.GetProject(), Story: req.GetStory()})
		brief = resp.GetBrief()
		return err
	})
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "brief-*.md")
	if err != nil {
		return err
	}
	_, err = file.WriteString(brief.GetText())
	err = errors.Join(err, file.Close())
	// As in git, the variable is a shell command, which may have arguments.
	program := cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR"), "vi")
	editor := exec.CommandContext(ctx, "sh", "-c", program+` "$1"`, "sh", file.Name())
	editor.Stdin, editor.Stdout, editor.Stderr = a.stdin, a.stdout, a.stderr
	if err == nil {
		err = editor.Run()
	}
	if err == nil {
		req.BaseVersion = brief.GetVersion()
		req.Text, err = a.readText(file.Name())
	}
	if err == nil {
		err = a.updateBrief(ctx, c.actorFlags, req)
	}
	if err != nil {
		return fmt.Errorf("%w; your text is in %s", err, file.Name())
	}
	return os.Remove(file.Name())
}

// updateBrief sends an edit. Without a session, its author is the user of this machine.
func (a *app) updateBrief(ctx context.Context, flags actorFlags, req *pb.UpdateBriefRequest) (err error) {
	req.Session, err = flags.session()
	if err != nil {
		person, userErr := user.Current()
		if userErr != nil {
			return err
		}
		req.Session = person.Username
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Work().UpdateBrief(ctx, req)
		if err != nil {
			return err
		}
		b := resp.GetBrief()
		return a.reply(resp, "The brief of %s has %s.",
			model.PrintedName(b.GetProject(), b.GetStory()), count(strings.Count(b.GetText(), "\n"), "line"))
	})
}
