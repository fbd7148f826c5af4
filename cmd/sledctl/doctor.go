package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/doctor"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// A busy cluster always has a few events on their way.
	worryingLag  = 100
	worryingSkew = 2 * time.Second
)

type doctorCmd struct{}

func (*doctorCmd) Help() string {
	return "It looks at the hooks of your user and of the current directory. " +
		"It exits 1 if a check fails, and 0 on warnings."
}

func (*doctorCmd) Run(ctx context.Context, a *app) error {
	var report doctor.Report
	err := a.call(ctx, func(ctx context.Context, cl *client.Client) (err error) {
		report, err = checkCluster(ctx, cl)
		return err
	})
	if e, ok := errors.AsType[*connectError](err); ok {
		report.Add(doctor.Fail, "daemon", e.remedy, "%s", phrase.Explain(e.cause))
	} else if err != nil {
		const remedy = "see that the node is running, and that --addr, --token and --tls are right"
		report.Add(doctor.Fail, "daemon", remedy, "%s", phrase.Explain(err))
	}
	project, err := os.Getwd()
	if err != nil {
		return err
	}
	report = append(report, doctor.CheckAgents(project)...)
	if err := a.printReport(report); err != nil || !report.Failed() {
		return err
	}
	return exitStatus(1)
}

func (a *app) printReport(report doctor.Report) error {
	if a.JSON {
		checks := append(doctor.Report{}, report...) // An empty report is a list, not null.
		return json.NewEncoder(a.stdout).Encode(map[string]doctor.Report{"checks": checks})
	}
	var rows [][]string
	for _, f := range report {
		rows = append(rows, []string{f.Status, strings.TrimSpace(f.Agent + " " + f.Check), f.Detail})
		if f.Remedy != "" {
			rows = append(rows, []string{" ", " ", "-> " + f.Remedy})
		}
	}
	return a.table(rows...)
}

func checkCluster(ctx context.Context, cl *client.Client) (doctor.Report, error) {
	asked := time.Now()
	node, err := cl.Cluster().GetNode(ctx, &pb.GetNodeRequest{})
	if err != nil {
		return nil, err
	}
	took := time.Since(asked)
	sleds, err := cl.Cluster().ListSleds(ctx, &pb.ListSledsRequest{})
	if err != nil {
		return nil, err
	}
	var report doctor.Report
	report.Add(doctor.OK, "daemon", "", "%s (%s, version %s) answers in %s",
		node.GetName(), enumWord(node.GetRole()), node.GetVersion(), took.Round(100*time.Microsecond))

	// The node read its clock at some moment of the call, so only a skew beyond the call's length is certain.
	skew := asked.Sub(node.GetTime().AsTime())
	if skew < 0 {
		skew = min(skew+took, 0)
	}
	return append(report, checkSleds(node.GetName(), skew, sleds)...), nil
}

// memberCheck collects findings about the members, as the node named self sees them.
type memberCheck struct {
	self              string
	peers, lag, clock doctor.Report
	up, away          int
	// selfAway says that the node is outbound-only, and reaches no hub.
	selfAway bool
	mostLag  uint64
}

// checkSleds judges the members. ownSkew is how far this machine's clock is ahead of the node's.
func checkSleds(self string, ownSkew time.Duration, list *pb.ListSledsResponse) doctor.Report {
	c := memberCheck{self: self}
	c.selfAway = slices.ContainsFunc(list.GetSleds(), func(s *pb.Sled) bool {
		return s.GetLocal() && s.GetState() == pb.SledState_SLED_STATE_AWAY
	})
	c.checkClock("this machine", ownSkew)
	for _, s := range list.GetSleds() {
		if s.GetLocal() && s.GetState() == pb.SledState_SLED_STATE_RETIRED { // so it cannot judge the others
			c.peers = nil
			c.peers.Add(doctor.Fail, "peers", `run "sledctl invite" on a member, then "sledctl join TOKEN" here`,
				"%s was retired, and hears of nothing", s.GetName())
			return slices.Concat(c.peers, c.clock)
		}
		c.checkMember(s)
	}
	if list.GetLimited() { // What such a token shows can be a problem, but never an all-clear.
		c.peers.Add(doctor.Warn, "peers", "run doctor with a token that has no --sleds",
			"the token is limited to some sleds, so other members and lag were not checked")
		return slices.Concat(c.peers, c.clock)
	}
	switch {
	case len(c.peers) > 0:
	case c.away > 0:
		c.peers.Add(doctor.OK, "peers", "", "%d up, and %s away", c.up, count(c.away, "outbound-only member"))
	case c.up == 1:
		c.peers.Add(doctor.OK, "peers", "", `%s is alone; "sledctl invite" admits another machine`, self)
	default:
		c.peers.Add(doctor.OK, "peers", "", "all %d members are up", c.up)
	}
	if len(c.lag) == 0 {
		c.lag.Add(doctor.OK, "lag", "", "at most %s among the members that are up", count(c.mostLag, "event"))
	}
	if len(c.clock) == 0 {
		c.clock.Add(doctor.OK, "clock", "", "every clock is within %s of %s's", worryingSkew, self)
	}
	return slices.Concat(c.peers, c.lag, c.clock)
}

func (c *memberCheck) checkMember(s *pb.Sled) {
	name := s.GetName()
	notices := strings.Join(s.GetNotices(), "; ")
	switch s.GetState() {
	case pb.SledState_SLED_STATE_RETIRED:
		return
	case pb.SledState_SLED_STATE_AWAY:
		c.away++
		if notices == "" {
			return
		}
		status, remedy := c.judgeNotices(s)
		c.peers.Add(status, "peers", remedy, "%s: %s", name, notices)
		return
	case pb.SledState_SLED_STATE_DOWN:
		if c.selfAway {
			remedy := fmt.Sprintf("if this machine is online, check that %s runs, and HTTPS_PROXY", s.GetPeerAddress())
			c.peers.Add(doctor.Warn, "peers", remedy, "%s is away, and works alone until it reaches %s%s",
				c.self, name, strings.TrimSuffix(": "+notices, ": "))
			return
		}
		remedy := fmt.Sprintf(`start it and open %s to %s; if it is gone for good, run "sledctl retire %s"`,
			s.GetPeerAddress(), c.self, name)
		c.peers.Add(doctor.Fail, "peers", remedy, "%s is down (last contact: %s)%s",
			name, cmp.Or(formatTime(s.GetLastContactTime()), "none"), strings.TrimSuffix(": "+notices, ": "))
		return
	}
	c.up++
	if notices != "" {
		status, remedy := c.judgeNotices(s)
		c.peers.Add(status, "peers", remedy, "%s: %s", name, notices)
	}
	apart := max(s.GetLag(), s.GetAhead())
	c.mostLag = max(c.mostLag, apart)
	if apart >= worryingLag {
		const remedy = "run doctor again; if that does not fall, check the disks of both and the network between them"
		c.lag.Add(doctor.Warn, "lag", remedy, "%s lacks %s that %s holds, and holds %d that it lacks",
			name, count(s.GetLag(), "event"), c.self, s.GetAhead())
	}
	c.checkClock(name, s.GetClockSkew().AsDuration())
}

// judgeNotices says how bad the notices of a member that is up are, and what to do.
func (c *memberCheck) judgeNotices(s *pb.Sled) (status, remedy string) {
	var remedies []string
	if s.GetDiskFull() {
		remedies = append(remedies, fmt.Sprintf(
			`free some space on %s, or run "sledctl session delete" on any member; it needs no restart`, s.GetName()))
	}
	if s.GetCannotDial() {
		remedies = append(remedies, fmt.Sprintf(
			"open the peer port of %s to %s, or correct its --advertise; until then, what %[1]s holds may not spread",
			c.self, s.GetName()))
	}
	if len(remedies) == 0 {
		return doctor.Warn, "do what the notice says, or read the log of " + s.GetName()
	}
	return doctor.Fail, strings.Join(remedies, "; ")
}

func (c *memberCheck) checkClock(name string, skew time.Duration) {
	if skew.Abs() <= worryingSkew {
		return
	}
	way := "behind"
	if skew > 0 {
		way = "ahead of"
	}
	c.clock.Add(doctor.Warn, "clock", "run NTP on both; events' times and invites' expiry suffer, delivery does not",
		"%s is %s %s %s", name, skew.Abs().Round(time.Second), way, c.self)
}
