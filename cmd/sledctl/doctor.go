package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/hook"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// A busy cluster always has a few events on their way.
	worryingLag  = 100
	worryingSkew = 2 * time.Second
)

type doctorCmd struct{}

func (*doctorCmd) Help() string {
	return "It looks at the hooks of your user and of the current directory. It exits 1 if a check fails, and 0 on warnings."
}

// finding is one line of the report.
type finding struct {
	Check  string `json:"check"`
	Agent  string `json:"agent"`  // whose hooks, or ""
	Status string `json:"status"` // ok, warn or fail
	Detail string `json:"detail"`
	Remedy string `json:"remedy"`
}

type report []finding

func (r *report) add(status, check, remedy, format string, args ...any) {
	*r = append(*r, finding{Check: check, Status: status, Detail: fmt.Sprintf(format, args...), Remedy: remedy})
}

func (*doctorCmd) Run(ctx context.Context, a *app) error {
	var r report
	if err := a.call(ctx, r.checkCluster); err != nil {
		detail, remedy := explain(err), `see that the node is running, and that --addr, --token and --tls are right`
		if e, ok := errors.AsType[*connectError](err); ok {
			detail, remedy = explain(e.cause), e.remedy
		}
		r.add("fail", "daemon", remedy, "%s", detail)
	}
	project, err := os.Getwd()
	if err != nil {
		return err
	}
	before := len(r)
	for _, agent := range hook.Agents {
		var hooks report
		hooks.checkHooks(agent, project)
		for _, f := range hooks {
			f.Agent = agent.Name
			r = append(r, f)
		}
	}
	if len(r) == before {
		r.add("warn", "hooks", `if you use one, run "sledctl hook install claude" (or codex, or gemini)`, "missing: no coding agent was found on this machine")
	}

	if a.JSON {
		err = json.NewEncoder(a.stdout).Encode(map[string]report{"checks": r})
	} else {
		var rows [][]string
		for _, f := range r {
			if rows = append(rows, []string{f.Status, strings.TrimSpace(f.Agent + " " + f.Check), f.Detail}); f.Remedy != "" {
				rows = append(rows, []string{" ", " ", "-> " + f.Remedy})
			}
		}
		err = a.table(rows...)
	}
	if err == nil && slices.ContainsFunc(r, func(f finding) bool { return f.Status == "fail" }) {
		return exitStatus(1)
	}
	return err
}

func (r *report) checkCluster(ctx context.Context, cl *client.Client) error {
	asked := time.Now()
	node, err := cl.Cluster().GetNode(ctx, &pb.GetNodeRequest{})
	if err != nil {
		return err
	}
	took := time.Since(asked)
	sleds, err := cl.Cluster().ListSleds(ctx, &pb.ListSledsRequest{})
	if err != nil {
		return err
	}
	r.add("ok", "daemon", "", "%s (%s, version %s) answers in %s", node.GetName(), enumWord(node.GetRole()), node.GetVersion(), took.Round(100*time.Microsecond))

	// The node read its clock at some moment of the call; only the rest is certain.
	skew := asked.Sub(node.GetTime().AsTime())
	if skew < 0 {
		skew = min(skew+took, 0)
	}
	r.checkSleds(node.GetName(), skew, sleds)
	return nil
}

// checkSleds judges the members as the node named self sees them. ownSkew is this machine's.
func (r *report) checkSleds(self string, ownSkew time.Duration, list *pb.ListSledsResponse) {
	var peers, lag, clock report
	checkClock := func(name string, skew time.Duration) {
		if skew.Abs() > worryingSkew {
			way := map[bool]string{true: "ahead of", false: "behind"}[skew > 0]
			clock.add("warn", "clock", "run NTP on both; events' times and invites' expiry suffer, delivery does not",
				"%s is %s %s %s", name, skew.Abs().Round(time.Second), way, self)
		}
	}
	checkClock("this machine", ownSkew)
	up, mostLag := 0, uint64(0)
	for _, s := range list.GetSleds() {
		name, notices := s.GetName(), strings.Join(s.GetNotices(), "; ")
		switch s.GetState() {
		case pb.SledState_SLED_STATE_RETIRED:
			if s.GetLocal() {
				peers.add("fail", "peers", `run "sledctl invite" on a member, then "sledctl join TOKEN" here`, "%s was retired, and hears of nothing", name)
			}
			continue
		case pb.SledState_SLED_STATE_DOWN:
			peers.add("fail", "peers", fmt.Sprintf(`start it and open %s to %s; if it is gone for good, run "sledctl retire %s"`, s.GetPeerAddress(), self, name),
				"%s is down (last contact: %s)%s", name, cmp.Or(formatTime(s.GetLastContactTime()), "none"), strings.TrimSuffix(": "+notices, ": "))
			continue
		}
		if up++; notices != "" {
			peers.add("warn", "peers", "read the log of "+name, "%s: %s", name, notices)
		}
		if mostLag = max(mostLag, s.GetLag(), s.GetAhead()); max(s.GetLag(), s.GetAhead()) >= worryingLag {
			lag.add("warn", "lag", "run doctor again; if that does not fall, check the disks of both and the network between them",
				"%s lacks %s that %s holds, and holds %d that it lacks", name, count(s.GetLag(), "event"), self, s.GetAhead())
		}
		checkClock(name, s.GetClockSkew().AsDuration())
	}
	if list.GetLimited() { // what it shows can be a problem, but never an all-clear
		peers.add("warn", "peers", "run doctor with a token that has no --sleds", "the token is limited to some sleds, so other members and lag were not checked")
		*r = slices.Concat(*r, peers, clock)
		return
	}
	if len(peers) == 0 && up == 1 {
		peers.add("ok", "peers", "", `%s is alone; "sledctl invite" admits another machine`, self)
	} else if len(peers) == 0 {
		peers.add("ok", "peers", "", "all %d members are up", up)
	}
	if len(lag) == 0 {
		lag.add("ok", "lag", "", "at most %s among the members that are up", count(mostLag, "event"))
	}
	if len(clock) == 0 {
		clock.add("ok", "clock", "", "every clock is within %s of %s's", worryingSkew, self)
	}
	*r = slices.Concat(*r, peers, lag, clock)
}

// checkHooks says nothing of an agent that is not on this machine.
func (r *report) checkHooks(agent hook.Agent, project string) {
	const check = "hooks"
	install := fmt.Sprintf(`run "sledctl hook install %s"`, agent.Name)
	_, err := exec.LookPath(agent.Name)
	present, before := err == nil, len(*r)
	places, gone := map[string][]string{}, map[string]bool{} // files by event; programs
	for _, file := range agent.AllSettings(project) {
		if _, err := os.Stat(filepath.Dir(file)); err == nil {
			present = true
		}
		settings, err := hook.ReadSettings(agent, file)
		if err != nil {
			r.add("fail", check, "mend the file; then "+install, "%v", err)
			continue
		}
		for _, e := range settings.Entries() {
			places[e.Event] = append(places[e.Event], file)
			// Only a shell can tell what a path with a variable in it means.
			if _, err := exec.LookPath(e.Program); err != nil && !strings.ContainsAny(e.Program, "$~") && !gone[e.Program] {
				gone[e.Program] = true
				r.add("fail", check, install, "%s runs %s, which is not there", file, e.Program)
			}
		}
	}
	if !present {
		return
	}

	var missing, doubled, files []string
	for _, event := range agent.Events(true) {
		if len(places[event]) == 0 && slices.Contains(agent.Events(false), event) {
			missing = append(missing, event)
		} else if len(places[event]) > 1 {
			doubled = append(doubled, event)
		}
		files = append(files, places[event]...)
	}
	slices.Sort(files)
	where := strings.Join(slices.Compact(files), " and ")
	if len(missing) > 0 {
		r.add("warn", check, install, "missing: %s", strings.Join(missing, ", "))
	}
	if len(doubled) > 0 {
		r.add("warn", check, fmt.Sprintf(`run "sledctl hook uninstall %s --level project", or within one file, %s`, agent.Name, install),
			"doubled: %s, in %s", strings.Join(doubled, ", "), where)
	}

	if len(files) == 0 { // no hook will run, so a failure would never clear
		return
	}
	stamp := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	switch h := agent.History(); {
	case h.LastFailure.After(h.LastSuccess):
		r.add("fail", check, "mend that; this clears when the hook next works", "last failure, at %s: %s", stamp(h.LastFailure), h.Failure)
	case len(*r) > before:
	case h.LastSuccess.IsZero():
		r.add("warn", check, agent.AfterInstall, "installed in %s, and have not run yet", where)
	case h.Failure != "":
		r.add("ok", check, "", "in %s; last ran at %s; last failure, at %s: %s", where, stamp(h.LastSuccess), stamp(h.LastFailure), h.Failure)
	default:
		r.add("ok", check, "", "in %s; last ran at %s", where, stamp(h.LastSuccess))
	}
}
