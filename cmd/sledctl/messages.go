package main

import (
	"context"
	"fmt"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// formatFlag is the flag of every command that reads or writes a provider's JSON.
type formatFlag struct {
	Format string `required:"" enum:"openai-chat,openai-responses,anthropic" placeholder:"F" help:"The provider's format: ${enum}."`
}

type messagesCmd struct {
	Append messagesAppendCmd `cmd:"" help:"Add messages to a session's transcript: all of them, or none."`
	Sync   messagesSyncCmd   `cmd:"" help:"Store what is new in a whole history, and rewind to where it was edited or cut."`
	Search messagesSearchCmd `cmd:"" help:"Find the messages that hold some words, newest first."`
	Recall messagesRecallCmd `cmd:"" help:"Answer a model's call of the recall tool."`
	List   messagesListCmd   `cmd:"" help:"List a session's messages, with those that summaries have replaced."`
}

type messagesAppendCmd struct {
	Session string `arg:"" help:"The session's id: any text. It is made on first use."`
	File    string `arg:"" help:"One message, an array, a request or response body, or JSON Lines; - is standard input."`
	formatFlag
	Provenance string  `enum:"user,scaffolding,reminder,summary,restated_task" default:"user" help:"Where the user messages came from: ${enum}."`
	ID         string  `placeholder:"KEY" help:"Repeating the command with this key stores nothing more."`
	Position   *uint64 `placeholder:"N" help:"Fail unless exactly N messages have been appended before."`
	Strict     bool    `help:"Fail rather than risk branching the conversation."`
}

func (c *messagesAppendCmd) Run(ctx context.Context, a *app) error {
	text, err := a.readText(c.File)
	if err != nil {
		return err
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Conversation(c.Session).Append(ctx, &pb.AppendMessagesRequest{
			Format: c.Format, Messages: text, Provenance: c.Provenance,
			IdempotencyKey: c.ID, Position: c.Position, Strict: c.Strict,
		})
		if err != nil {
			return err
		}
		a.noticeCaveats(resp)
		if !a.JSON {
			for _, note := range resp.GetNotes() {
				a.notice("%s", note)
			}
		}
		if resp.GetDuplicate() {
			return a.reply(resp, "Already there: %s.", count(resp.GetCount(), "message"))
		}
		return a.reply(resp, "Appended %s.", count(resp.GetCount(), "message"))
	})
}

type messagesListCmd struct {
	Session string `arg:"" help:"The session's id."`
	Branch  string `placeholder:"NAME" help:"Another branch of a conversation that two nodes continued."`
	Limit   uint32 `placeholder:"N" help:"Stop after N messages."`
	Raw     bool   `help:"Print each message whole, as JSON Lines, without summaries or rewound messages."`
}

func (c *messagesListCmd) Run(ctx context.Context, a *app) error {
	list := listing[*pb.ListMessagesResponse, *pb.Message]{
		limit: int(c.Limit),
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListMessagesResponse, error) {
			page, err := a.client.Prompts().ListMessages(ctx, &pb.ListMessagesRequest{
				Session: c.Session, Branch: c.Branch, PageSize: size, PageToken: token,
			})
			if page.GetBehind() {
				a.noticeOnce("another node has more of this transcript")
			}
			if branches := page.GetBranches(); len(branches) > 1 && c.Branch == "" {
				a.noticeOnce("the conversation has other branches, which --branch reads: %v", branches[1:])
			}
			return page, err
		},
		items:  (*pb.ListMessagesResponse).GetMessages,
		header: []string{"NUMBER", "TIME", "FROM", "TOKENS", "MESSAGE"},
		row:    messageRow,
		empty:  `no messages; "sledctl messages append" adds some`,
	}
	if !c.Raw {
		return list.print(ctx, a)
	}
	return list.each(ctx, a, func(page *pb.ListMessagesResponse, _ bool) error {
		for _, m := range page.GetMessages() {
			if m.GetCompaction() != nil || m.GetRewound() {
				continue
			}
			if _, err := fmt.Fprintln(a.stdout, phrase.SafeJSON([]byte(m.GetJson()))); err != nil {
				return err
			}
		}
		return nil
	})
}

func messageRow(m *pb.Message) []string {
	number := fmt.Sprint(m.GetNumber())
	text := fmt.Sprintf("%.100s", m.GetJson())
	if len(text) < len(m.GetJson()) {
		text += "..."
	}
	if c := m.GetCompaction(); c != nil {
		number = ""
		text = fmt.Sprintf("stands for the messages up to %d (%s)", c.GetThrough(), c.GetSummarizer())
	}
	return []string{number, formatTime(m.GetTime()), provenanceOf(m), fmt.Sprint(m.GetTokens()), text}
}

func provenanceOf(m *pb.Message) string {
	if m.GetRewound() {
		return m.GetProvenance() + " (rewound)"
	}
	return m.GetProvenance()
}
