package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// summaryTime is how long a node lets a model work on a summary.
const summaryTime = 2 * time.Minute

// compactionFlags are shared by the commands that can compact.
type compactionFlags struct {
	Window     int32   `placeholder:"TOKENS" help:"The context window. Default: the model's."`
	Reserve    int32   `placeholder:"TOKENS" help:"The part of it left for the reply."`
	CompactAt  float64 `placeholder:"SHARE" help:"Compact when this full. Default: 0.9, or 0.75 with a model."`
	Keep       int32   `placeholder:"TOKENS" help:"How much of the newest messages a compaction keeps."`
	Summarizer string  `placeholder:"NAME" help:"\"extractive\", or a model that the node offers. Default: the node's."`
	Strict     bool    `help:"Fail rather than risk branching the conversation."`
}

func (f compactionFlags) sizing() *pb.Sizing {
	return &pb.Sizing{Window: f.Window, OutputReserve: f.Reserve, CompactAt: f.CompactAt, KeepTokens: f.Keep}
}

type promptCmd struct {
	Session string `arg:"" help:"The session's id."`
	formatFlag
	Model string `required:"" placeholder:"M" help:"The model, as its provider names it."`
	compactionFlags
	Context    []string `sep:"none" placeholder:"NAME=TEXT" help:"Set a runtime-context block; NAME=@FILE reads it, and NAME= withdraws it."`
	Params     string   `placeholder:"JSON" help:"More fields for the body, such as '{\"temperature\":0}'."`
	Preview    bool     `help:"Store nothing, and mark no event as told."`
	SkipEvents bool     `help:"Leave new events for a later prompt."`
	Digest     bool     `help:"Fold a backlog of events into one reminder, the busiest stories first."`
	Start      string   `enum:"beginning,now,snapshot" default:"beginning" help:"Where a new session's events begin: ${enum}."`
	Refresh    bool     `help:"Rewrite the system prompt with the blocks as they are now, at the cost of the cache."`
	Recall     bool     `help:"Offer the model the recall tool, which fetches messages from before a compaction."`
	Position   uint64   `placeholder:"N" help:"Fail if the node has fewer than N appended messages."`
	RoutingKey string   `placeholder:"KEY" help:"The provider's cache routing key, in place of the computed one."`
	Shards     uint32   `placeholder:"N" help:"Spread the sessions that share a prefix over N routing keys."`
	Rotation   string   `placeholder:"TEXT" help:"Changing this changes the computed routing key."`
	Openrouter bool     `help:"Send the routing key as OpenRouter's session_id."`
	CacheMarks string   `placeholder:"5m|1h" help:"Set cache marks with this lifetime, whatever the format."`
}

func (*promptCmd) Help() string {
	return "Standard output is the request body and nothing else. " +
		"New events are stored in the conversation, and marked as told."
}

func (c *promptCmd) Run(ctx context.Context, a *app) error {
	blocks, err := a.readBlocks(c.Context)
	if err != nil {
		return err
	}
	if err := a.connect(ctx); err != nil {
		return err
	}
	ctx, cancel := a.deadline(ctx, summaryTime)
	defer cancel()
	resp, err := a.client.Conversation(c.Session).Build(ctx, &pb.BuildPromptRequest{
		Format: c.Format, Model: c.Model, Sizing: c.sizing(), Summarizer: c.Summarizer, Strict: c.Strict,
		Context: blocks, Params: c.Params, Recall: c.Recall,
		Preview: c.Preview, SkipEvents: c.SkipEvents, Digest: c.Digest, Refresh: c.Refresh, Position: c.Position,
		Start: pb.Start(pb.Start_value["START_"+strings.ToUpper(c.Start)]),
		Routing: &pb.Routing{
			Key: c.RoutingKey, Shards: c.Shards, Rotation: c.Rotation,
			Openrouter: c.Openrouter, CacheMarks: c.CacheMarks,
		},
	})
	if err != nil {
		return err
	}
	a.noticeCaveats(resp)
	if a.JSON {
		return a.printJSON(resp)
	}
	for _, note := range resp.GetNotes() {
		a.notice("%s", note)
	}
	if resp.GetCompactionError() != "" {
		a.notice("not compacted: %s", resp.GetCompactionError())
	}
	if resp.GetCompacted() {
		a.hint("the conversation was compacted")
	}
	a.hint("%d of %d tokens, layout %s, %s",
		resp.GetTokens(), resp.GetTokenLimit(), resp.GetLayout(), count(resp.GetNewEvents(), "new event"))
	body := resp.GetBody()
	if isTerminal(a.stdout) { // anywhere else the bytes stay exact
		body = phrase.SafeJSON([]byte(body))
	}
	_, err = fmt.Fprintln(a.stdout, body)
	return err
}
