package partition

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/e2e/internal/expect"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

var sleepFor = flag.Duration("sleep", 0, "how long a laptop stays asleep after its hub has missed it, such as 5m")

// agree waits until the hosts and the laptops see each other up, and hold the same events.
func agree(t *testing.T, hosts []*host, laptops ...*laptop) {
	t.Helper()
	var nodes []*harness.Node
	for _, h := range hosts {
		nodes = append(nodes, h.Node)
	}
	for _, l := range laptops {
		nodes = append(nodes, l.Node)
	}
	harness.Converge(t, nodes...)
}

// read makes a context call, and returns the stories and the mail that it was told. It fails the test if that is flagged.
func read(t *testing.T, n *harness.Node, session string) (told []string) {
	t.Helper()
	var reply pb.AssemblePromptContextResponse
	n.CtlJSON(&reply, "context", session)
	if reply.GetMayRepeat() || reply.GetProvisional() {
		t.Fatalf("%s did not get the session from its home: %v", n.Name, &reply)
	}
	for _, e := range reply.GetEvents() {
		told = append(told, e.GetStory()+e.GetNote())
	}
	return told
}

func wantRead(t *testing.T, n *harness.Node, session string, want ...string) {
	t.Helper()
	if got := read(t, n, session); !slices.Equal(got, want) {
		t.Fatalf("%s told %q; want %q", n.Name, got, want)
	}
}

func waitShown(t *testing.T, n *harness.Node, text string, command ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%q on %s", text, n.Name), func() error {
		if shown := strings.Join(strings.Fields(n.Ctl(command...)), " "); !strings.Contains(shown, text) {
			return fmt.Errorf("it shows %s", shown)
		}
		return nil
	})
}

func TestTwoSledsBehindNATJoinAndShareTheirWork(t *testing.T) {
	network, hubs := newCluster(t, "gateway")
	ann := network.newLaptop("ann")
	ann.cable()
	if refused := ann.Command().Run(); refused.Status != 1 || !strings.Contains(refused.Stderr, "--outbound-only") {
		t.Fatalf("a join that cannot be dialled back: %+v", refused)
	}
	ann.join()
	bob := network.addLaptop("bob")
	if ports := (harness.Command{Args: []string{"ss", "-Hlntu"}, Namespace: ann.Namespace}).Must(t); strings.Count(ports, "\n") != 2 ||
		!strings.Contains(ports, "127.0.0.1:7400") || !strings.Contains(ports, "127.0.0.1:7401") {
		t.Errorf("it listens on more than its API:\n%s", ports)
	}

	for i, l := range []*laptop{ann, bob, ann, bob} {
		story := fmt.Sprint("story", i)
		expect.Log([]*laptop{bob, ann}[i%2], story)
		agree(t, hubs, ann, bob)
		wantRead(t, l.Node, "shared", story)
		wantRead(t, hubs[0].Node, "shared")
	}
	ann.Ctl("mail", "send", "shared", "hello", "--session", "writer")
	agree(t, hubs, ann, bob)
	wantRead(t, bob.Node, "shared", "hello")
	waitShown(t, ann.Node, "told", "mail", "list")
	wantRead(t, ann.Node, "shared")

	ann.Ctl("claim", "story0", "--strict", "--session", "writer")
	if refused := bob.Sledctl("claim", "story0", "--session", "shared").Run(); refused.Status != 3 {
		t.Errorf("a second claim: %+v", refused)
	}

	bob.Stop()
	waitShown(t, ann.Node, "bob sled away", "sleds")
	ann.Ctl("claim", "story1", "--strict", "--session", "writer")
	bob.Start()
	agree(t, hubs, ann, bob)
}

func TestASledBehindNATSleepsAndReturnsAtAnotherAddress(t *testing.T) {
	network, hubs := newCluster(t, "gateway")
	hub, ann := hubs[0], network.addLaptop("ann")
	expect.Log(ann, "before")
	agree(t, hubs, ann)
	wantRead(t, ann.Node, "s", "before")

	ann.Pause()
	ann.Namespace.IP("link", "set", "eth0", "down")
	expect.Log(hub, "meanwhile")
	waitShown(t, hub.Node, "ann sled away", "sleds")
	doctor := hub.Sledctl("doctor")
	doctor.Env = []string{"HOME=" + t.TempDir()}
	if report := doctor.Must(t); !strings.Contains(report, "1 outbound-only member away") {
		t.Errorf("the doctor says:\n%s", report)
	}
	if told := hub.Sledctl("context", "other").Run(); told.Stderr != "" || !strings.Contains(told.Stdout, "meanwhile") {
		t.Errorf("a session on the hub: %+v", told)
	}
	time.Sleep(*sleepFor) // The length of the fault is what is tested.

	ann.Resume()
	expect.Log(ann, "offline")
	wantRead(t, ann.Node, "s", "offline")
	ann.changePublicAddress()
	ann.Namespace.IP("link", "set", "eth0", "up")
	ann.takeAddress("192.168.1.77")
	agree(t, hubs, ann)
	wantRead(t, hub.Node, "s", "meanwhile")

	// This time nobody is told: the old connection only falls silent.
	ann.changePublicAddress()
	expect.Log(ann, "moved")
	agree(t, hubs, ann)
	wantRead(t, ann.Node, "s", "moved")
}

func TestSledsBehindNATLoseNothingWhenAHubIsKilledUnderLoad(t *testing.T) {
	network, hubs := newCluster(t, "gateway", "first")
	laptops := []*laptop{network.addLaptop("ann"), network.addLaptop("bob")}
	agree(t, hubs, laptops...)
	told := read(t, laptops[0].Node, "s")

	var logged atomic.Int64
	var stop atomic.Bool
	var writers sync.WaitGroup
	finish := func() {
		stop.Store(true)
		writers.Wait()
	}
	defer finish()
	for _, l := range laptops {
		writers.Go(func() {
			for !stop.Load() {
				if r := l.Sledctl("log", fmt.Sprint("story", logged.Add(1)), "--to", "coding", "--copies", "2").Run(); r.Err != nil {
					t.Error(r.Err)
					return
				}
			}
		})
	}
	passAround := func() {
		for i := range 10 {
			told = append(told, read(t, laptops[i%2].Node, "s")...)
		}
	}
	for _, hub := range hubs { // one of the two is the one that relays
		passAround()
		killed := time.AfterFunc(20*time.Millisecond, hub.Kill)
		passAround()
		if killed.Stop() {
			hub.Kill()
		}
		hub.Wait()
		passAround()
		hub.Start()
		for _, l := range laptops {
			waitShown(t, hub.Node, l.Name+" sled up", "sleds")
			harness.Eventually(t, "a laptop to reconnect", func() error {
				if shown := l.Sledctl("sleds").Run(); shown.Stderr != "" {
					return fmt.Errorf("it says %s", shown.Stderr)
				}
				return nil
			})
		}
	}
	finish()
	agree(t, hubs, laptops...)
	passAround()
	slices.Sort(told)
	if all, once := len(told), len(slices.Compact(told)); all != once || all != int(logged.Load()) {
		t.Errorf("%d events were logged, and the session was told of %d, %d times in all", logged.Load(), once, all)
	}
}

func TestASlowLineThatLosesPacketsGivesNoFalseFlag(t *testing.T) {
	network, hubs := newCluster(t, "gateway")
	ann, far := network.addLaptop("ann"), network.newLaptop("far")
	lost := far.cableBadly(150 * time.Millisecond)
	far.join()
	agree(t, hubs, ann, far)

	var told []string
	logs, lostBefore, rounds := logsOf(hubs...), lost.Load(), 0
	for ; rounds < 20 || lost.Load() < lostBefore+4; rounds++ {
		n := []*harness.Node{far.Node, ann.Node, far.Node, hubs[0].Node}[rounds%4]
		expect.Log(n, fmt.Sprint("story", rounds))
		told = append(told, read(t, n, "s")...)
	}
	slices.Sort(told)
	if all, once := len(told), len(slices.Compact(told)); all != once || strings.Contains(logs(), "sled is away") {
		t.Errorf("in %d rounds the session was told of %q, and the hub wrote:\n%s", rounds, told, logs())
	}
}

func TestASledWhoseOnlyWayOutIsAProxyTakesPart(t *testing.T) {
	network, hubs := newCluster(t, "gateway")
	ann := network.newLaptop("ann")
	ann.cable()
	ann.setForwarding(false)
	ann.Namespace.SetHosts(nil)
	ann.Env = append(ann.Env, "HTTPS_PROXY="+ann.startProxy())
	ann.join()

	hubs[0].Ctl("log", "forwarded", "--to", "coding", "--sled", "ann")
	wantRead(t, ann.Node, "s", "forwarded")
	hubs[0].Restart()
	expect.Log(hubs[0], "later")
	agree(t, hubs, ann)
	wantRead(t, hubs[0].Node, "s", "later")
}
