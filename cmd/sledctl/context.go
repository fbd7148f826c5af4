package main

import (
	"context"
	"io"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type contextCmd struct {
	Session   string        `arg:"" help:"The session's id: any text. It is made on first use."`
	Peek      bool          `help:"Mark nothing as told; \"sledctl commit\" does that later."`
	RequestID string        `placeholder:"ID" help:"Repeating the command with this id prints the same block."`
	After     string        `placeholder:"CURSOR" help:"Answer from this cursor alone: that of an earlier --json reply, or \"start\"."`
	MaxBytes  int32         `placeholder:"N" help:"The block's budget. Default: 8000."`
	MaxEvents int32         `placeholder:"N" help:"The most events in the block."`
	Digest    bool          `help:"Fold the backlog into one block, the busiest stories first, instead of paging through it."`
	Strict    bool          `help:"Fail rather than risk repeating an event."`
	Wait      time.Duration `placeholder:"DURATION" help:"If nothing is new, wait this long for news: at most 10m."`
	Start     string        `enum:"beginning,now,snapshot" default:"beginning" help:"Where a new session begins: ${enum}."`
	New       bool          `help:"The session is new, and no other node is using its id. It then starts here without waiting for another member."`
	Scope     string        `placeholder:"SCOPE" help:"A scope for this call, in place of the session's: ${scope}."`
}

func (*contextCmd) Help() string {
	return "Standard output is the block and nothing else, and is empty when nothing is new."
}

func (c *contextCmd) Run(ctx context.Context, a *app) error {
	req := &pb.AssemblePromptContextRequest{
		Peek: c.Peek, RequestId: c.RequestID, Cursor: c.After, MaxBytes: c.MaxBytes, MaxEvents: c.MaxEvents,
		Digest: c.Digest, Strict: c.Strict, Scope: c.Scope, TextOnly: !a.JSON, NewSession: c.New,
		Start: pb.Start(pb.Start_value["START_"+strings.ToUpper(c.Start)]),
	}
	if c.Wait != 0 {
		req.Wait = durationpb.New(c.Wait)
	}
	if err := a.connect(ctx); err != nil {
		return err
	}
	ctx, cancel := a.deadline(ctx, c.Wait)
	defer cancel()
	resp, err := a.client.Session(c.Session).Next(ctx, req)
	if err != nil {
		return err
	}
	a.noticeCaveats(resp)
	if a.JSON {
		return a.printJSON(resp)
	}
	lines := strings.Split(resp.GetText(), "\n")
	for i, line := range lines {
		lines[i] = phrase.Safe(line)
	}
	if _, err := io.WriteString(a.stdout, strings.Join(lines, "\n")); err != nil {
		return err
	}
	if resp.GetRemaining() > 0 {
		a.hint("up to %s more to come", count(resp.GetRemaining(), "event"))
	}
	if c.Peek && resp.GetText() != "" {
		a.hint(`the cursor for "sledctl commit" is %s`, resp.GetCursor())
	}
	return nil
}
