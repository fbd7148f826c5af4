package main

import (
	"cmp"
	"context"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type mailCmd struct {
	Send mailSendCmd `cmd:"" help:"Send a message, which heads the recipient's next block."`
	List mailListCmd `cmd:"" help:"List the cluster's mail, newest first."`
}

type mailSendCmd struct {
	To      string `arg:"" help:"An agent's name, a session's id, or story:NAME for whoever holds that story."`
	Text    string `arg:"" help:"The message: at most 4,096 bytes."`
	ReplyTo string `placeholder:"ID" help:"The id of the message that this one answers."`
	NoWake  bool   `help:"Never start a turn in an idle agent for it."`
	actorFlags
}

func (c *mailSendCmd) Run(ctx context.Context, a *app) error {
	session, err := c.session()
	if err != nil {
		return err
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.SendMail(ctx, &pb.SendMailRequest{
			Session: session, To: c.To, Text: c.Text, ReplyTo: c.ReplyTo, NoWake: c.NoWake, Project: c.project(ctx),
		})
		if err != nil {
			return err
		}
		m := resp.GetMail()
		return a.reply(resp, "Queued mail %s for %s.", m.GetId(), cmp.Or(m.GetToAgent(), m.GetTo()))
	})
}

type mailListCmd struct {
	Session     string `placeholder:"ID" help:"Only the mail to or from this session."`
	Undelivered bool   `help:"Only the mail that its recipient has not been told of."`
	Limit       uint32 `placeholder:"N" help:"Stop after N messages."`
}

func (c *mailListCmd) Run(ctx context.Context, a *app) error {
	return listing[*pb.ListMailResponse, *pb.Mail]{
		limit: int(c.Limit),
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListMailResponse, error) {
			return a.client.Work().ListMail(ctx, &pb.ListMailRequest{
				Session: c.Session, Undelivered: c.Undelivered, PageSize: size, PageToken: token,
			})
		},
		items:  (*pb.ListMailResponse).GetMail,
		header: []string{"ID", "TIME", "FROM", "TO", "STATE", "TEXT"},
		row: func(m *pb.Mail) []string {
			return []string{
				m.GetId(), formatTime(m.GetTime()), cmp.Or(m.GetFromAgent(), m.GetFrom(), "(sledmesh)"),
				cmp.Or(m.GetToAgent(), m.GetTo()), m.GetState(), m.GetText(),
			}
		},
		empty: `no mail; send some with "sledctl mail send TO TEXT --session ID"`,
	}.print(ctx, a)
}
