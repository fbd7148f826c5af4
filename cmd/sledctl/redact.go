package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type redactCmd struct {
	MatchFile string `placeholder:"FILE" help:"A file that holds the text and nothing else; - is standard input."`
	Event     string `placeholder:"SLED/SEQ" help:"An event or a message, whose whole note is to go."`
	DryRun    bool   `help:"Change nothing, and only count where this node has it."`
}

func (*redactCmd) Help() string {
	return `Every member replaces the text with [redacted], now and whenever it arrives again. ` +
		`That cannot be undone. If the text is a key, revoke it first: others may have read it already.`
}

func (c *redactCmd) Validate() error {
	if (c.MatchFile == "") == (c.Event == "") {
		return errors.New("give either --match-file or --event")
	}
	return nil
}

// readMatch returns the text of the match file. No error quotes it.
func (c *redactCmd) readMatch(a *app) (string, error) {
	text, err := a.readText(c.MatchFile)
	if failure, ok := errors.AsType[*fs.PathError](err); ok { // the name may be the secret itself, given by mistake
		return "", fmt.Errorf("--match-file: %w; give a file that holds the text, or - for standard input", failure.Err)
	}
	text = strings.TrimSpace(text)
	switch {
	case err != nil:
		return "", err
	case text == "":
		return "", fmt.Errorf("%s is empty; it must hold the text to redact", inputName(c.MatchFile))
	case strings.ContainsRune(text, 0):
		return "", fmt.Errorf("%s has NUL bytes, like UTF-16 without a byte order mark; save it as UTF-8",
			inputName(c.MatchFile))
	}
	return text, nil
}

func (c *redactCmd) Run(ctx context.Context, a *app) (err error) {
	req := &pb.RedactRequest{Event: c.Event, DryRun: c.DryRun}
	if c.MatchFile != "" {
		req.Text, err = c.readMatch(a)
		if err != nil {
			return err
		}
	}
	return a.callToScan(ctx, func(ctx context.Context, cl pb.RetentionServiceClient) error {
		resp, err := cl.Redact(ctx, req)
		if err != nil {
			return err
		}
		found := listTallies(tally{resp.GetEvents(), "event", "events"}, tally{resp.GetMail(), "message", "messages"},
			tally{resp.GetStories(), "story", "stories"}, tally{resp.GetSessions(), "session", "sessions"},
			tally{resp.GetPersonas(), "persona", "personas"}, tally{resp.GetBriefs(), "brief", "briefs"},
			tally{resp.GetClaims(), "table of claims", "tables of claims"})
		if found == "" && strings.Contains(req.GetText(), "\n") {
			a.notice("the file's lines are looked for together, as one text; redact separate secrets one at a time")
		}
		if n := resp.GetNames(); n > 0 {
			a.notice("the text stays in the id or name of %s; delete those to be rid of it",
				listTallies(tally{n, "session or persona", "sessions or personas"}))
		}
		found = cmp.Or(found, "nothing")
		if c.DryRun {
			return a.reply(resp, "On %s, this would redact %s.", a.node.GetName(), found)
		}
		a.noticePending(resp.GetPendingSleds())
		a.notice("older backups still hold the text: make a new one, and delete those")
		return a.reply(resp, "Redacted %s on %s. The record is %s.",
			found, a.node.GetName(), resp.GetRedaction().GetId())
	})
}

func (a *app) noticePending(sleds []string) {
	if len(sleds) > 0 {
		a.notice(`not yet known to have applied every redaction: %s; each does once it hears from another member, `+
			`and "sledctl retention show" then no longer names it`, strings.Join(sleds, ", "))
	}
}
