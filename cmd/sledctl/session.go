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
	New       bool    `help:"The session is new, and no other node is using its id. It then starts here without waiting for another member."`
}

func (c *sessionSetCmd) Run(ctx context.Context, a *app) error {
	settings, mask := &pb.SessionSettings{}, &fieldmaskpb.FieldMask{}
	if c.Persona != nil {
		settings.Persona = *c.Persona
		mask.Paths = append(mask.Paths, "persona")
	}
	if c.Scope != nil {
		settings.Scope = *c.Scope
		mask.Paths = append(mask.Paths, "scope")
	}
	if c.OwnEvents != nil {
		settings.IncludeOwnEvents = *c.OwnEvents
		mask.Paths = append(mask.Paths, "include_own_events")
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		req := &pb.UpdateSessionRequest{Session: c.Session, Settings: settings, UpdateMask: mask, NewSession: c.New}
		resp, err := cl.Sessions().UpdateSession(ctx, req)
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
		{"Scope", describeScope(s.GetSettings())},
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

// describeScope returns the scopes of a session's hooks, or without any the session's own.
func describeScope(settings *pb.SessionSettings) string {
	own := cmp.Or(settings.GetScope(), "all")
	var scopes []string
	for _, text := range settings.GetHookScopes() {
		scopes = append(scopes, cmp.Or(text, own))
	}
	if len(scopes) == 0 {
		return own
	}
	return "hooks: " + strings.Join(scopes, " | ")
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
				formatTime(s.GetLastToldTime()), describeScope(s.GetSettings()),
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
