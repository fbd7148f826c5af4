package partition

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/e2e/internal/expect"
)

func TestASledThatIsCutOffKeepsWorkingAndCatchesUp(t *testing.T) {
	network, all := newCluster(t, "gateway", "alpha", "beta", "gamma")
	gateway, alpha, beta, gamma := all[0], all[1], all[2], all[3]
	expect.Log(alpha, "before")
	converge(t, all...)
	expect.Told(t, gateway, "s", "alpha before")

	gamma.plugInto(sideBridge)
	expect.Down(t, gateway, "gamma")
	expect.Log(gamma, "cut-off")
	expect.Log(beta, "connected")
	converge(t, gateway, alpha, beta)
	expect.Told(t, gateway, "s", "beta connected")
	expect.Told(t, gamma, "lonely", "alpha before", "gamma cut-off")

	gamma.plugInto(mainBridge)
	converge(t, all...)
	expect.Told(t, gateway, "s", "gamma cut-off")
	expect.Told(t, gamma, "lonely", "beta connected")

	delta := network.adopt("delta")
	expect.Log(delta, "newcomer")
	converge(t, network.hosts...)
	expect.Told(t, gateway, "s", "delta newcomer")
}

func waitLogged(t *testing.T, logs func() string, pattern string) {
	t.Helper()
	re := regexp.MustCompile(pattern)
	harness.Eventually(t, "a log line", func() error {
		if !re.MatchString(logs()) {
			return fmt.Errorf("none matches %s", pattern)
		}
		return nil
	})
}

const (
	// memberlist forgets a member 30 s after it is declared dead, at the end of a round of probes.
	timeToForget = 30*time.Second + 10*time.Second
	// gossipExchange matches what memberlist logs when it exchanges state with a member.
	gossipExchange = `(push/pull sync with|Stream connection from)`
)

func TestALongPartitionHealsWithTheFirstNodeGone(t *testing.T) {
	_, all := newCluster(t, "first", "alpha", "beta", "gamma", "delta")
	first, alpha, beta, gamma, delta := all[0], all[1], all[2], all[3], all[4]
	expect.Log(first, "old")
	converge(t, all...)
	for _, h := range all[1:] {
		waitLogged(t, h.Logs, gossipExchange)
	}

	leftLogs := logsOf(alpha, beta)
	rightLogs := logsOf(gamma, delta)
	first.Kill()
	gamma.plugInto(sideBridge)
	delta.plugInto(sideBridge)
	waitLogged(t, leftLogs, `Marking gamma/\w+ as failed`)
	waitLogged(t, leftLogs, `Marking delta/\w+ as failed`)
	waitLogged(t, rightLogs, `Marking alpha/\w+ as failed`)
	waitLogged(t, rightLogs, `Marking beta/\w+ as failed`)
	forgotten := time.After(timeToForget)

	expect.Log(alpha, "left")
	expect.Log(gamma, "right")
	converge(t, alpha, beta)
	converge(t, gamma, delta)
	expect.Told(t, beta, "on-the-left", "first old", "alpha left")
	expect.Told(t, delta, "on-the-right", "first old", "gamma right")

	<-forgotten // The length of the fault is what is tested.
	expect.Down(t, alpha, "gamma", "delta")
	leftLogs = logsOf(alpha, beta)
	gamma.plugInto(mainBridge)
	delta.plugInto(mainBridge)
	converge(t, all[1:]...)
	expect.Told(t, beta, "on-the-left", "gamma right")
	expect.Told(t, delta, "on-the-right", "alpha left")
	waitLogged(t, leftLogs, gossipExchange+`.*\b(`+regexp.QuoteMeta(gamma.ip)+`|`+regexp.QuoteMeta(delta.ip)+`):`)
}

func TestMembersThatAllRestartOnNewAddressesFindEachOther(t *testing.T) {
	_, all := newCluster(t, "alpha", "beta", "gamma", "delta")
	alpha, beta, delta := all[0], all[1], all[3]
	expect.Log(alpha, "before")
	converge(t, all...)
	expect.Told(t, alpha, "s", "alpha before")

	for _, h := range all {
		h.Stop()
		h.moveToSubnet(2)
	}
	for _, h := range slices.Backward(all) {
		h.Start()
	}
	converge(t, all...)
	expect.Log(delta, "after")
	converge(t, all...)
	expect.Told(t, beta, "s", "delta after")
}
