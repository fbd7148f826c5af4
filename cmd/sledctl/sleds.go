package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type sledsCmd struct {
	Follow bool `short:"f" help:"Print the members again whenever they change, until the node called stops."`
}

func (*sledsCmd) Help() string {
	return "LAG counts the events that a member lacks and the node called holds; AHEAD, the reverse."
}

func (c *sledsCmd) Run(ctx context.Context, a *app) error {
	if c.Follow {
		return followSleds(ctx, a)
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Cluster().ListSleds(ctx, &pb.ListSledsRequest{})
		if err != nil {
			return err
		}
		return a.printSleds(resp, resp.GetSleds())
	})
}

func followSleds(ctx context.Context, a *app) error {
	if err := a.connect(ctx); err != nil {
		return err
	}
	stream, err := a.client.Cluster().WatchSleds(ctx, &pb.WatchSledsRequest{})
	for err == nil {
		var resp *pb.WatchSledsResponse
		resp, err = stream.Recv()
		if err == nil {
			err = a.printSleds(resp, resp.GetSleds())
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return fmt.Errorf("the watch ended: %w", err)
}

func (a *app) printSleds(reply proto.Message, sleds []*pb.Sled) error {
	rows := [][]string{
		{"NAME", "ROLE", "STATE", "EVENTS", "LAG", "AHEAD", "LAST CONTACT", "ADDRESS", "VERSION", "NOTES"},
	}
	for _, s := range sleds {
		contact := "never"
		if s.GetLocal() {
			contact = "this node"
		} else if t := s.GetLastContactTime(); t != nil {
			contact = max(time.Since(t.AsTime()), 0).Round(time.Second).String() + " ago"
		} else if s.GetState() == pb.SledState_SLED_STATE_RETIRED {
			contact = "-" // a node keeps no such time for a retired member
		}
		rows = append(rows, []string{
			s.GetName(), enumWord(s.GetRole()), enumWord(s.GetState()), fmt.Sprint(s.GetEvents()),
			fmt.Sprint(s.GetLag()), fmt.Sprint(s.GetAhead()), contact, s.GetPeerAddress(), s.GetVersion(),
			notesOn(s),
		})
		for _, text := range s.GetNotices() {
			a.noticeOnce("%s: %s", s.GetName(), text)
		}
	}
	if a.JSON {
		return a.printJSON(reply)
	}
	return a.table(rows...)
}

// notesOn says what sets a member apart from the others.
func notesOn(s *pb.Sled) string {
	var notes []string
	if s.GetFirstHome() {
		notes = append(notes, "first home")
	}
	if s.GetOutboundOnly() {
		notes = append(notes, "outbound-only")
	}
	if s.GetEphemeral() {
		notes = append(notes, "ephemeral")
	}
	if s.GetCatchUp() != nil {
		notes = append(notes, describeCatchUp(s.GetCatchUp()))
	}
	return strings.Join(notes, ", ")
}

func describeCatchUp(c *pb.CatchUp) string {
	switch held, total := c.GetEvents(), c.GetTotalEvents(); {
	case total == 0:
		return "catching up"
	case held < total:
		return fmt.Sprintf("catching up: %d of %d events (%d%%)", held, total, 100*held/total)
	default:
		return "catching up: loading sessions"
	}
}

// enumWord returns "up" for SLED_STATE_UP.
func enumWord(value fmt.Stringer) string {
	name := value.String()
	return strings.ToLower(name[strings.LastIndex(name, "_")+1:])
}
