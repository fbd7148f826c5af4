package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type compactCmd struct {
	Session string `arg:"" help:"The session's id."`
	Model   string `placeholder:"M" help:"The model to fit. Default: that of the last prompt, with its window."`
	compactionFlags
	Summary string `placeholder:"FILE" help:"Use this text as the summary; - is standard input."`
	Through uint64 `placeholder:"N" help:"The last message that the summary stands for."`
	Preview bool   `help:"Store nothing, and print the history that a summary would stand for."`
}

func (c *compactCmd) Run(ctx context.Context, a *app) error {
	req := &pb.CompactRequest{
		Session: c.Session, Model: c.Model, Sizing: c.sizing(), Summarizer: c.Summarizer,
		Through: c.Through, Preview: c.Preview, Strict: c.Strict,
	}
	if c.Summary != "" {
		text, err := a.readText(c.Summary)
		if err != nil {
			return err
		}
		req.Summary = &text
	}
	if err := a.connect(ctx); err != nil {
		return err
	}
	ctx, cancel := a.deadline(ctx, summaryTime)
	defer cancel()
	resp, err := a.client.Prompts().Compact(ctx, req)
	if err != nil {
		return err
	}
	a.noticeCaveats(resp)
	through := resp.GetCompaction().GetThrough()
	switch {
	case a.JSON:
		return a.printJSON(resp)
	case resp.GetCompaction() == nil:
		return a.say("Nothing to compact: all %d tokens are kept. --keep sets how many.", resp.GetTokensBefore())
	case resp.GetCompacted():
		return a.say("A summary now stands for the messages up to %d: %d tokens, from %d.",
			through, resp.GetTokensAfter(), resp.GetTokensBefore())
	}
	a.notice("pass --through %d with your summary of this history", through)
	for line := range strings.Lines(resp.GetHistory()) {
		if _, err := fmt.Fprintln(a.stdout, phrase.SafeJSON([]byte(strings.TrimSuffix(line, "\n")))); err != nil {
			return err
		}
	}
	return nil
}
