package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/platform/bytesize"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type sessionCmd struct {
	Set    sessionSetCmd    `cmd:"" help:"Change a session's settings, and keep its marks."`
	Show   sessionShowCmd   `cmd:"" help:"Show a session's settings, its marks and what it was last told."`
	List   sessionListCmd   `cmd:"" help:"List the sessions."`
	Delete sessionDeleteCmd `cmd:"" help:"Delete the marks, settings and transcript of one session, or of many."`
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
	Session *string   `arg:"" optional:"" help:"The session's id."`
	Prefix  *string   `placeholder:"TEXT" help:"In place of an id: every session whose id starts with this."`
	Idle    *duration `placeholder:"AGE" help:"In place of an id: every session that has not changed for this long, such as 14d."`
	DryRun  bool      `help:"With --prefix or --idle: delete nothing, and only list the sessions."`
}

func (c *sessionDeleteCmd) Validate() error {
	several := c.Prefix != nil || c.Idle != nil
	switch {
	case several == (c.Session != nil):
		return errors.New("give either a session's id, or --prefix, --idle or both")
	case c.DryRun && !several:
		return errors.New("--dry-run needs --prefix or --idle")
	case c.Prefix != nil && *c.Prefix == "": // as from a variable that is not set
		return errors.New("--prefix is empty, and would match every session")
	case c.Idle != nil && *c.Idle == 0:
		return errors.New("--idle is 0, and would match every session")
	}
	return nil
}

func (c *sessionDeleteCmd) Run(ctx context.Context, a *app) error {
	if c.Session == nil {
		return c.deleteMatching(ctx, a)
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Sessions().DeleteSession(ctx, &pb.DeleteSessionRequest{Session: *c.Session})
		if err != nil {
			return err
		}
		return a.reply(resp, "Deleted session %q.", *c.Session)
	})
}

func (c *sessionDeleteCmd) deleteMatching(ctx context.Context, a *app) error {
	req := &pb.DeleteSessionsRequest{Prefix: *cmp.Or(c.Prefix, new("")), Idle: c.Idle.proto(), DryRun: c.DryRun}
	return a.callToScan(ctx, func(ctx context.Context, cl pb.RetentionServiceClient) error {
		resp, err := cl.DeleteSessions(ctx, req)
		if err != nil {
			return err
		}
		a.noticeAll(resp.GetNotices())
		if a.JSON {
			return a.printJSON(resp)
		}
		var rows [][]string
		for _, id := range resp.GetSessions() {
			rows = append(rows, []string{id})
		}
		if more := resp.GetDeleted() - uint64(len(rows)); more > 0 {
			rows = append(rows, []string{fmt.Sprintf("(and %d more)", more)})
		}
		verb := "Deleted"
		if c.DryRun {
			verb = "Would delete"
		}
		summary := fmt.Sprintf("%s %s (about %v).",
			verb, count(resp.GetDeleted(), "session"), bytesize.Size(resp.GetBytes()))
		return a.table(append(rows, []string{summary})...)
	})
}
