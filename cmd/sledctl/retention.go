package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sledmesh/sledmesh/internal/platform/bytesize"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type retentionCmd struct {
	Set   retentionSetCmd   `cmd:"" help:"Change some limits of the cluster's policy, and say what it would remove now."`
	Show  retentionShowCmd  `cmd:"" help:"Show the policy, what takes this node's disk, and the redactions."`
	Apply retentionApplyCmd `cmd:"" help:"Remove now what the policy no longer keeps."`
}

// scanTime is how long, beyond --timeout, a call may take that goes through all of a node's data.
const scanTime = 10 * time.Minute

// callToScan is call for such a call.
func (a *app) callToScan(ctx context.Context, do func(context.Context, pb.RetentionServiceClient) error) error {
	if err := a.connect(ctx); err != nil {
		return err
	}
	ctx, cancel := a.deadline(ctx, scanTime)
	defer cancel()
	return do(ctx, a.client.Retention())
}

// limit is a flag that sets a limit, or removes it with "off".
type limit[T duration | bytesize.Size] struct {
	value T
	given bool
}

func (l *limit[T]) UnmarshalText(text []byte) (err error) {
	typed := strings.TrimSpace(string(text))
	l.given = true
	if strings.EqualFold(typed, "off") {
		return nil
	}
	if typed != "" && typed != "0" {
		err = any(&l.value).(interface{ UnmarshalText([]byte) error }).UnmarshalText([]byte(typed))
	}
	if err == nil && l.value == 0 {
		return fmt.Errorf(`%q would keep nothing; give a limit, or "off" for none`, typed)
	}
	return err
}

type retentionSetCmd struct {
	Events   limit[duration]      `placeholder:"AGE" help:"How long events and mail are kept after they arrive, such as 30d."`
	Stories  limit[duration]      `placeholder:"AGE" help:"How long a story's state and brief are kept after its last event."`
	Sessions limit[duration]      `placeholder:"AGE" help:"How long a session is kept after its last use."`
	MaxSize  limit[bytesize.Size] `placeholder:"SIZE" help:"The most data on each member, such as 10GiB. Past it the oldest goes."`
	DryRun   bool                 `help:"Change nothing, and only say what the policy would remove."`
}

func (*retentionSetCmd) Help() string {
	return `Limits that are not given stay as they are, and "off" removes one. What expires cannot be brought back.`
}

func (c *retentionSetCmd) Validate() error {
	if len(c.request().GetUpdateMask().GetPaths()) == 0 {
		return errors.New("give at least one of --events, --stories, --sessions and --max-size")
	}
	return nil
}

func (c *retentionSetCmd) request() *pb.SetRetentionRequest {
	mask := &fieldmaskpb.FieldMask{}
	age := func(field string, l limit[duration]) *durationpb.Duration {
		if l.given {
			mask.Paths = append(mask.Paths, field)
		}
		if l.value == 0 {
			return nil
		}
		return l.value.proto()
	}
	policy := &pb.RetentionPolicy{
		Events: age("events", c.Events), Stories: age("stories", c.Stories), Sessions: age("sessions", c.Sessions),
		MaxBytes: uint64(c.MaxSize.value),
	}
	if c.MaxSize.given {
		mask.Paths = append(mask.Paths, "max_bytes")
	}
	return &pb.SetRetentionRequest{Policy: policy, UpdateMask: mask, DryRun: c.DryRun}
}

func (c *retentionSetCmd) Run(ctx context.Context, a *app) error {
	return a.callToScan(ctx, func(ctx context.Context, cl pb.RetentionServiceClient) error {
		resp, err := cl.SetRetention(ctx, c.request())
		if err != nil {
			return err
		}
		a.noticeAll(resp.GetDue().GetNotices())
		if a.JSON {
			return a.printJSON(resp)
		}
		due := []string{"Goes now", describeRemoval(resp.GetDue())}
		if c.DryRun {
			a.notice("this was a dry run: the policy has not changed")
			due[0] = "Would go now"
		}
		return a.table(append(policyRows(resp.GetPolicy()), due)...)
	})
}

func (a *app) noticeAll(notices []string) {
	for _, text := range notices {
		a.notice("%s", text)
	}
}

func policyRows(p *pb.RetentionPolicy) [][]string {
	age := func(d *durationpb.Duration) string {
		const day = 24 * time.Hour
		switch length := d.AsDuration(); {
		case length == 0:
			return "kept for ever"
		case length%day == 0:
			return fmt.Sprintf("kept for %dd", length/day)
		default:
			return "kept for " + str2duration.String(length)
		}
	}
	size := "none"
	if p.GetMaxBytes() > 0 {
		size = bytesize.Size(p.GetMaxBytes()).String()
	}
	return [][]string{
		{"Events", age(p.GetEvents())}, {"Stories", age(p.GetStories())}, {"Sessions", age(p.GetSessions())},
		{"Size limit", size},
	}
}

// tally is a number of things, and the names for one and for several.
type tally struct {
	n         uint64
	one, many string
}

// listTallies returns "2 events, 1 story". It leaves out those that are 0.
func listTallies(tallies ...tally) string {
	var parts []string
	for _, t := range tallies {
		if t.n == 1 {
			parts = append(parts, "1 "+t.one)
		} else if t.n > 1 {
			parts = append(parts, fmt.Sprint(t.n, " ", t.many))
		}
	}
	return strings.Join(parts, ", ")
}

func describeRemoval(r *pb.Removal) string {
	things := listTallies(tally{r.GetEvents(), "event", "events"}, tally{r.GetStories(), "story", "stories"},
		tally{r.GetBriefs(), "brief", "briefs"}, tally{r.GetSessions(), "session", "sessions"})
	if things == "" {
		return "nothing"
	}
	return fmt.Sprintf("%s (about %v)", things, bytesize.Size(r.GetBytes()))
}

type retentionShowCmd struct{}

func (*retentionShowCmd) Run(ctx context.Context, a *app) error {
	return a.callToScan(ctx, func(ctx context.Context, cl pb.RetentionServiceClient) error {
		resp, err := cl.GetRetention(ctx, &pb.GetRetentionRequest{})
		if err != nil {
			return err
		}
		a.noticeAll(resp.GetDue().GetNotices())
		a.noticePending(resp.GetPendingSleds())
		if a.JSON {
			return a.printJSON(resp)
		}
		disk := resp.GetDisk()
		size := func(label string, bytes uint64) []string { return []string{label, bytesize.Size(bytes).String()} }
		rows := append(policyRows(resp.GetPolicy()), []string{"Due to go", describeRemoval(resp.GetDue())},
			size("Disk of "+a.node.GetName(), disk.GetTotalBytes()), size("  events and mail", disk.GetEventBytes()),
			size("  request ids and keys", disk.GetRequestBytes()), size("  stories", disk.GetStoryBytes()),
			size("  sessions and personas", disk.GetSessionBytes()), size("  briefs and claims", disk.GetWorkBytes()),
			size("  latest writes and reserve", disk.GetOtherBytes()))
		for _, r := range resp.GetRedactions() {
			rows = append(rows, []string{"Redaction " + r.GetId(), describeRedaction(r)})
		}
		return a.table(rows...)
	})
}

func describeRedaction(r *pb.Redaction) string {
	what := "a text"
	if r.GetEvent() != "" {
		what = "the note of " + r.GetEvent()
	}
	return fmt.Sprintf("%s, at %s on %s, by %s",
		what, formatTime(r.GetTime()), r.GetSled(), cmp.Or(r.GetBy(), "a caller without a token"))
}

type retentionApplyCmd struct{}

func (*retentionApplyCmd) Run(ctx context.Context, a *app) error {
	return a.callToScan(ctx, func(ctx context.Context, cl pb.RetentionServiceClient) error {
		resp, err := cl.ApplyRetention(ctx, &pb.ApplyRetentionRequest{})
		if err != nil {
			return err
		}
		a.noticeAll(resp.GetRemoved().GetNotices())
		return a.reply(resp, "Removed %s.", describeRemoval(resp.GetRemoved()))
	})
}
