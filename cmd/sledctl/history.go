package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type messagesSyncCmd struct {
	Session string `arg:"" help:"The session's id: any text. It is made on first use."`
	File    string `arg:"" help:"The whole history: a request body, an array or JSON Lines; - is standard input."`
	formatFlag
	Strict bool `help:"Fail rather than risk branching the conversation."`
}

func (c *messagesSyncCmd) Run(ctx context.Context, a *app) error {
	text, err := a.readText(c.File)
	if err != nil {
		return err
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Conversation(c.Session).Sync(ctx, &pb.SyncMessagesRequest{
			Format: c.Format, Messages: text, Strict: c.Strict,
		})
		if err != nil {
			return err
		}
		a.noticeCaveats(resp)
		kept := count(resp.GetKept(), "message")
		if resp.GetRewound() > 0 {
			return a.reply(resp, "Kept %s, rewound %d and added %d.", kept, resp.GetRewound(), resp.GetAdded())
		}
		return a.reply(resp, "Kept %s and added %d.", kept, resp.GetAdded())
	})
}

type messagesSearchCmd struct {
	Session string   `arg:"" help:"The session's id."`
	Words   []string `arg:"" help:"Words that must all be in a message, in any case."`
	Limit   uint32   `placeholder:"N" help:"Stop after N messages."`
}

func (c *messagesSearchCmd) Run(ctx context.Context, a *app) error {
	return listing[*pb.SearchMessagesResponse, *pb.MessageMatch]{
		limit: int(c.Limit),
		fetch: func(ctx context.Context, size int32, token string) (*pb.SearchMessagesResponse, error) {
			return a.client.History().SearchMessages(ctx, &pb.SearchMessagesRequest{
				Session: c.Session, Query: strings.Join(c.Words, " "), PageSize: size, PageToken: token,
			})
		},
		items:  (*pb.SearchMessagesResponse).GetMatches,
		header: []string{"NUMBER", "TIME", "FROM", "TEXT"},
		row: func(match *pb.MessageMatch) []string {
			m := match.GetMessage()
			text := strings.Join(strings.Fields(match.GetExcerpt()), " ")
			return []string{fmt.Sprint(m.GetNumber()), formatTime(m.GetTime()), provenanceOf(m), text}
		},
		empty: "no message holds all of those words",
	}.print(ctx, a)
}

type messagesRecallCmd struct {
	Session   string `arg:"" help:"The session's id."`
	Arguments string `arg:"" help:"The call's arguments, such as '{\"query\":\"refund policy\"}' or '{\"message\":12}'."`
}

func (c *messagesRecallCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.History().Recall(ctx, &pb.RecallRequest{Session: c.Session, Arguments: c.Arguments})
		if err != nil {
			return err
		}
		if a.JSON {
			return a.printJSON(resp)
		}
		return a.printText("", resp.GetText())
	})
}
