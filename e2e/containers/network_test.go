package containers

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// newNetwork makes a network from which nothing else can be reached.
func newNetwork(t *testing.T) string {
	name := uniqueName()
	docker(t, "network", "create", "--internal", name)
	atEnd(t, dockerCommand("network", "rm", name))
	return name
}

// startCluster starts a sled of each name, and joins the others to the first.
func startCluster(t *testing.T, image, network string, names ...string) (members []member) {
	var invite string
	for _, name := range names {
		m := member{t, name, docker(t, "run", "--detach", "--network", network, "--network-alias", name, "--hostname", name,
			"--dns", "127.0.0.1", image, "sledd", "--log-level", "debug", "--join="+invite)}
		atEnd(t, dockerCommand("rm", "--force", "--volumes", m.id))
		t.Cleanup(func() {
			if t.Failed() {
				logs := m.logs()
				t.Logf("%s wrote:\n%s", name, logs[max(0, len(logs)-4<<10):])
			}
		})
		harness.Eventually(t, name+" to be ready", func() error { return m.sledctl("sleds").Run().Err })
		if members = append(members, m); invite == "" {
			invite = strings.TrimSpace(m.ctl("invite", "--uses", fmt.Sprint(len(names))))
		}
	}
	converge(t, members...)
	return members
}

func (m member) move(from, to string) {
	m.t.Helper()
	docker(m.t, "network", "disconnect", from, m.id)
	docker(m.t, "network", "connect", "--alias", m.name, to, m.id)
}

// waitLogged waits until any of the members has logged a match, past the bytes in skip.
func waitLogged(t *testing.T, members []member, skip map[string]int, pattern string) {
	t.Helper()
	re := regexp.MustCompile(pattern)
	harness.Eventually(t, "a log line", func() error {
		if slices.ContainsFunc(members, func(m member) bool { return re.MatchString(m.logs()[skip[m.name]:]) }) {
			return nil
		}
		return fmt.Errorf("none matches %s", pattern)
	})
}

// memberlist drops a member 30 s after it is declared dead, at the end of a round of probes.
const forgetTheDead = 30*time.Second + 10*time.Second

func testLongPartition(t *testing.T, c *compose) {
	main, side := newNetwork(t), newNetwork(t)
	all := startCluster(t, c.name, main, "first", "alpha", "beta", "gamma", "delta")
	first, left, right := all[0], all[1:3], all[3:]
	first.log("old")
	converge(t, all...)
	for _, m := range all[1:] {
		waitLogged(t, []member{m}, nil, `push/pull sync|Stream connection`) // it has joined the gossip
	}

	docker(t, "kill", first.id)
	for _, m := range right {
		m.move(main, side)
	}
	for _, sides := range [][2][]member{{left, right}, {right, left}} {
		for _, m := range sides[1] {
			waitLogged(t, sides[0], nil, `Marking `+m.name+`/\w+ as failed`)
		}
	}
	forgotten := time.After(forgetTheDead)

	left[0].log("left")
	right[0].log("right")
	converge(t, left...)
	converge(t, right...)
	left[1].wantTold("on-the-left", "first old", "alpha left")
	right[1].wantTold("on-the-right", "first old", "gamma right")

	<-forgotten // the length of the fault is what is tested
	left[0].waitDown(right...)
	written := map[string]int{}
	for _, m := range left {
		written[m.name] = len(m.logs())
	}
	for _, m := range right {
		m.move(side, main)
	}
	converge(t, all[1:]...)
	left[1].wantTold("on-the-left", "gamma right")
	right[1].wantTold("on-the-right", "alpha left")
	waitLogged(t, left, written, `(push/pull sync with|Stream connection from).*\b(`+regexp.QuoteMeta(right[0].ip())+`|`+regexp.QuoteMeta(right[1].ip())+`):`)
}

func testNewAddresses(t *testing.T, c *compose) {
	old, fresh := newNetwork(t), newNetwork(t)
	all := startCluster(t, c.name, old, "alpha", "beta", "gamma", "delta")
	all[0].log("before")
	converge(t, all...)
	all[0].wantTold("s", "alpha before")

	var ips []string
	for _, m := range all {
		ips = append(ips, m.ip())
		docker(t, "stop", "--time", "60", m.id)
		if status := m.inspect("{{.State.ExitCode}}"); status != "0" {
			t.Errorf("%s stopped with status %s", m.name, status)
		}
		m.move(old, fresh)
	}
	for _, m := range slices.Backward(all) {
		docker(t, "start", m.id)
		if slices.Contains(ips, m.ip()) {
			t.Fatalf("%s is on %s, which was in use before", m.name, m.ip())
		}
	}
	converge(t, all...)
	all[3].log("after")
	converge(t, all...)
	all[1].wantTold("s", "delta after")
}
