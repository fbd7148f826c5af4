//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// troubles returns the checks that are not ok, each of which must have a remedy.
func (c ctl) troubles() (text string) {
	c.t.Helper()
	for _, f := range gjson.Get(c.try("--json", "doctor").out, `checks.#(status!="ok")#`).Array() {
		if text += fmt.Sprintf("%s %s: %s\n", f.Get("status"), f.Get("check"), f.Get("detail")); f.Get("remedy").Str == "" {
			c.t.Errorf("no remedy for %s", f.Raw)
		}
	}
	return text
}

func TestDoctorFindsMissingDoubledAndBrokenHooks(t *testing.T) {
	settings := filepath.Join(newHome(t), ".claude", "settings.json")
	c, _ := alone(t)
	has(t, c.troubles(), "no coding agent")
	check(os.Mkdir(filepath.Dir(settings), 0o700))
	equal(t, c.troubles(), "warn hooks: missing: SessionStart, UserPromptSubmit, PreToolUse, Stop, SessionEnd\n")
	equal(t, gjson.Get(c.ok("--json", "doctor"), `checks.#(check=="hooks").agent`).Str, "claude")
	c.ok("hook", "install", "claude")
	has(t, c.troubles(), "have not run yet")
	c.told(prompt)
	equal(t, c.troubles(), "")
	c.ok("hook", "install", "claude", "--level", "project")
	has(t, c.troubles(), "doubled: SessionStart, UserPromptSubmit")

	moved := strings.ReplaceAll(string(must(os.ReadFile(settings))), must(os.Executable()), "/gone/sledctl")
	check(os.WriteFile(settings, []byte(moved), 0o600))
	has(t, c.troubles(), "runs /gone/sledctl, which is not there")
	check(os.WriteFile(settings, []byte("{"), 0o600))
	has(t, c.troubles(), "fail hooks", "not valid JSON")
}

func TestDoctorForgetsTheFailureOfHooksThatAreUninstalled(t *testing.T) {
	newHome(t)
	c, _ := alone(t)
	c.ok("hook", "install", "claude")
	ctl{t: t, addr: deadAddr, stdin: prompt}.ok("hook", "claude")
	has(t, c.troubles(), "last failure")
	c.ok("hook", "uninstall", "claude")
	lacks(t, c.ok("doctor"), "last failure")
}

func TestDoctorFindsADeadDaemonAndADownPeer(t *testing.T) {
	newHome(t)
	r := ctl{t: t, addr: deadAddr}.try("doctor")
	equal(t, r.code, 1)
	has(t, r.out, "fail  daemon", `-> start one with "sledd"`)

	cluster := nodetest.New(t, "gw", "beta")
	c := on(t, cluster.Node("gw"))
	has(t, c.ok("doctor"), "all 2 members are up")
	cluster.Cut("beta")
	nodetest.Eventually(t, "beta is reported", func() bool { return strings.Contains(c.troubles(), "fail peers: beta is down") })
}

func TestDoctorGivesNoAllClearWithALimitedToken(t *testing.T) {
	newHome(t)
	c := on(t, nodetest.New(t, "alpha", "beta").Node("alpha"))
	admin := strings.TrimSpace(c.ok("token", "create", "--role", "admin"))
	t.Setenv("SLEDMESH_TOKEN", strings.TrimSpace(c.ok("--token", admin, "token", "create", "--role", "read", "--sleds", "alpha")))
	has(t, c.troubles(), "warn peers: the token is limited to some sleds, so other members and lag were not checked")
	equal(t, gjson.Get(c.ok("--json", "doctor"), `checks.#(status=="ok")#.check`).Raw, `["daemon"]`)
}

func TestDoctorFindsLagSkewAndNotices(t *testing.T) {
	const up = pb.SledState_SLED_STATE_UP
	r := checkSleds("gw", time.Minute, &pb.ListSledsResponse{Sleds: []*pb.Sled{
		{Name: "fine", State: up, Lag: 3, ClockSkew: durationpb.New(time.Second)},
		{Name: "gone", State: pb.SledState_SLED_STATE_RETIRED, Lag: 900},
		{Name: "slow", State: up, Lag: 500, ClockSkew: durationpb.New(-time.Hour), Notices: []string{"two processes use this name"}},
	}})
	var got string
	for _, f := range r {
		got += f.Status + " " + f.Check + ": " + f.Detail + "\n"
	}
	equal(t, got, `warn peers: slow: two processes use this name
warn lag: slow lacks 500 events that gw holds, and holds 0 that it lacks
warn clock: this machine is 1m0s ahead of gw
warn clock: slow is 1h0m0s behind gw
`)
}

func TestDoctorPassesWhileAnOutboundOnlyMemberIsAway(t *testing.T) {
	hub := &pb.Sled{Name: "hub", State: pb.SledState_SLED_STATE_UP, PeerAddress: "hub:7402", Local: true}
	laptop := &pb.Sled{Name: "laptop", State: pb.SledState_SLED_STATE_AWAY, OutboundOnly: true}
	list := &pb.ListSledsResponse{Sleds: []*pb.Sled{hub, laptop}}
	equal(t, checkSleds("hub", 0, list)[0].Detail, "1 up, and 1 outbound-only member away")

	hub.Local, hub.State, laptop.Local = false, pb.SledState_SLED_STATE_DOWN, true
	onLaptop := checkSleds("laptop", 0, list)
	equal(t, onLaptop.Failed(), false)
	equal(t, onLaptop[0].Detail, "laptop is away, and works alone until it reaches hub")
}

func TestDoctorOnARetiredSledBlamesNoOtherMember(t *testing.T) {
	r := checkSleds("gone", 0, &pb.ListSledsResponse{Sleds: []*pb.Sled{
		{Name: "alpha", State: pb.SledState_SLED_STATE_DOWN},
		{Name: "gone", State: pb.SledState_SLED_STATE_RETIRED, Local: true},
		{Name: "hub", State: pb.SledState_SLED_STATE_DOWN},
	}})
	equal(t, len(r), 1)
	equal(t, r[0].Detail, "gone was retired, and hears of nothing")
}
