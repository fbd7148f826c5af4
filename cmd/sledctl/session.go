package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type sessionCmd struct {
	Set    sessionSetCmd    `cmd:"" help:"Change a session's settings, and keep its marks."`
	Show   sessionShowCmd   `cmd:"" help:"Show a session's settings, its marks and what it was last told."`
	List   sessionListCmd   `cmd:"" help:"List the sessions."`
	Delete sessionDeleteCmd `cmd:"" help:"Delete a session's marks, settings and transcript."`
}

type sessionSetCmd struct {
	Session   string  `arg:"" help:"The session's id."`
	Persona   *string `placeholder:"NAME" help:"The persona; \"\" clears it."`
	Scope     *string `placeholder:"SCOPE" help:"The events to tell it of: ${scope}."`
	OwnEvents *bool   `negatable:"" help:"Tell it also of the events that it caused."`
}

func (c *sessionSetCmd) Run(ctx context.Context, a *app) error {
	settings, mask := &pb.SessionSettings{}, &fieldmaskpb.FieldMask{}
	if c.Persona != nil {
		settings.Persona, mask.Paths = *c.Persona, append(mask.Paths, "persona")
	}
	if c.Scope != nil {
		settings.Scope, mask.Paths = *c.Scope, append(mask.Paths, "scope")
	}
	if c.OwnEvents != nil {
		settings.IncludeOwnEvents, mask.Paths = *c.OwnEvents, append(mask.Paths, "include_own_events")
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Sessions().UpdateSession(ctx, &pb.UpdateSessionRequest{Session: c.Session, Settings: settings, UpdateMask: mask})
		if err != nil {
			return err
		}
		a.noticeCaveats(resp)
		return a.printSession(resp, resp.GetSession())
	})
}

type sessionShowCmd struct {
	Session string `arg:"" help:"The session's id."`
}

func (c *sessionShowCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Sessions().GetSession(ctx, &pb.GetSessionRequest{Session: c.Session})
		if err != nil {
			return err
		}
		return a.printSession(resp, resp.GetSession())
	})
}

func (a *app) printSession(reply proto.Message, s *pb.Session) error {
	if a.JSON {
		return a.printJSON(reply)
	}
	var marks []string
	for _, m := range s.GetMarks() {
		marks = append(marks, fmt.Sprintf("%s %d", m.GetSled(), m.GetSeq()))
	}
	own := "not told"
	if s.GetSettings().GetIncludeOwnEvents() {
		own = "told"
	}
	rows := [][]string{
		{"Session", s.GetId()},
		{"Persona", cmp.Or(s.GetSettings().GetPersona(), "-")},
		{"Scope", cmp.Or(s.GetSettings().GetScope(), "all")},
		{"Own events", own},
		{"Home", cmp.Or(s.GetHome(), "-")},
		{"Marks", cmp.Or(strings.Join(marks, ", "), "-")},
		{"Waiting", count(s.GetWaiting(), "event")},
		{"Last told", cmp.Or(formatTime(s.GetLastToldTime()), "never")},
	}
	for _, line := range s.GetLastToldLines() {
		rows = append(rows, []string{" ", line})
	}
	return a.table(rows...)
}

type sessionListCmd struct {
	Limit uint32 `placeholder:"N" help:"Stop after N sessions."`
}

func (c *sessionListCmd) Run(ctx context.Context, a *app) error {
	return listing[*pb.ListSessionsResponse, *pb.Session]{
		limit: int(c.Limit),
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListSessionsResponse, error) {
			return a.client.Sessions().ListSessions(ctx, &pb.ListSessionsRequest{PageSize: size, PageToken: token})
		},
		items:  (*pb.ListSessionsResponse).GetSessions,
		header: []string{"SESSION", "PERSONA", "HOME", "WAITING", "LAST TOLD", "SCOPE"},
		row: func(s *pb.Session) []string {
			return []string{
				s.GetId(), s.GetSettings().GetPersona(), s.GetHome(), fmt.Sprint(s.GetWaiting()),
				formatTime(s.GetLastToldTime()), cmp.Or(s.GetSettings().GetScope(), "all"),
			}
		},
		empty: `no sessions; "sledctl context SESSION" makes one`,
	}.print(ctx, a)
}

type sessionDeleteCmd struct {
	Session string `arg:"" help:"The session's id."`
}

func (c *sessionDeleteCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Sessions().DeleteSession(ctx, &pb.DeleteSessionRequest{Session: c.Session})
		if err != nil {
			return err
		}
		return a.reply(resp, "Deleted session %q.", c.Session)
	})
}
