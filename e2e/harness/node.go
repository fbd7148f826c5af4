package harness

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Options describes a node. The zero value is a lone sled with the default name.
type Options struct {
	Name    string
	Gateway bool
	// Dir is the data directory. Default: a new one.
	Dir string
	// Port is --port. With 0, a restart keeps the peer and gossip ports but not
	// the API's; with one from FreePort it keeps all four.
	Port int
	// Join is an invite, for the first start only.
	Join string
	// Args are further flags, and Env further variables.
	Args, Env []string
	// BinDir holds the programs. Default: what BinDir returns.
	BinDir string
	// Namespace is the network that the node and its sledctl run in. Default: the host's.
	Namespace *Namespace
}

// Node is a sledd or gateway. Its Process is that of the latest start, and
// changes to its Options take effect at the next.
type Node struct {
	*Process
	Options
	// The addresses of the latest start.
	GRPC, HTTP, Peers, Gossip string

	t testing.TB
}

// New returns a node that has not started.
func New(t testing.TB, o Options) *Node {
	t.Helper()
	if o.Dir == "" {
		o.Dir = filepath.Join(t.TempDir(), "data")
	}
	if o.BinDir == "" {
		o.BinDir = BinDir(t)
	}
	return &Node{Options: o, t: t}
}

// Start starts a node, and returns when it is ready.
func Start(t testing.TB, o Options) *Node {
	t.Helper()
	n := New(t, o)
	n.Start()
	return n
}

// Cluster starts a node of each name on ports from FreePort, joins them to the
// first, and waits until they all see each other. Names that begin "gateway" are gateways.
func Cluster(t testing.TB, names ...string) []*Node {
	t.Helper()
	var nodes []*Node
	for i, name := range names {
		o := Options{Name: name, Gateway: strings.HasPrefix(name, "gateway"), Port: FreePort(t)}
		if i > 0 {
			o.Join = nodes[0].Invite()
		}
		nodes = append(nodes, Start(t, o))
	}
	Converge(t, nodes...)
	return nodes
}

// Command returns the node's command line. Run it to see a start that must fail.
func (n *Node) Command() Command {
	program := "sledd"
	if n.Gateway {
		program = "gateway"
	}
	args := []string{
		filepath.Join(n.BinDir, program), "--data", n.Dir, "--port", strconv.Itoa(n.Port), "--log-format", "json",
	}
	if n.Name != "" {
		args = append(args, "--name", n.Name)
	}
	if n.Join != "" {
		args = append(args, "--join", n.Join)
	}
	return Command{Args: append(args, n.Args...), Env: n.Env, Namespace: n.Namespace}
}

// Start starts a node that is not running, and returns when it is ready.
func (n *Node) Start() {
	n.t.Helper()
	n.Process = n.Command().Start(n.t)
	var ready struct{ Name, GRPC, HTTP, Peers, Gossip string }
	if err := json.Unmarshal([]byte(n.WaitLog(`"msg":"ready"`)), &ready); err != nil {
		n.t.Fatalf("read the ready line: %v", err)
	}
	n.Name = ready.Name
	n.GRPC, n.HTTP, n.Peers, n.Gossip = ready.GRPC, ready.HTTP, ready.Peers, ready.Gossip
	n.Join = ""
}

// Restart stops the node cleanly if it is running, and starts it.
func (n *Node) Restart() {
	n.t.Helper()
	if n.Running() {
		n.Stop()
	}
	n.Start()
}

// Sledctl returns a sledctl command that calls the node.
func (n *Node) Sledctl(args ...string) Command {
	args = append([]string{filepath.Join(n.BinDir, "sledctl"), "--addr", n.GRPC}, args...)
	return Command{Args: args, Namespace: n.Namespace}
}

// Ctl runs sledctl, which must succeed, and returns its standard output.
func (n *Node) Ctl(args ...string) string {
	n.t.Helper()
	return n.Sledctl(args...).Must(n.t)
}

// CtlJSON runs sledctl --json, which must succeed, and reads its output into reply.
func (n *Node) CtlJSON(reply proto.Message, args ...string) {
	n.t.Helper()
	if err := protojson.Unmarshal([]byte(n.Ctl(append([]string{"--json"}, args...)...)), reply); err != nil {
		n.t.Fatalf("sledctl --json %q: %v", args, err)
	}
}

// Invite returns a token that admits one node.
func (n *Node) Invite() string {
	n.t.Helper()
	return strings.TrimSpace(n.Ctl("invite"))
}

// Client returns a Go client of the nodes, which is closed when the test ends.
func Client(t testing.TB, nodes ...*Node) *client.Client {
	t.Helper()
	var addrs []string
	for _, n := range nodes {
		addrs = append(addrs, n.GRPC)
	}
	c, err := client.New(addrs, client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

// Converge waits until the nodes see each other up, and hold as many events of each log.
func Converge(t testing.TB, nodes ...*Node) {
	t.Helper()
	Eventually(t, "the nodes to converge", func() error {
		views := map[string]string{}
		for _, n := range nodes {
			r := n.Sledctl("--json", "sleds").Run()
			if r.Err != nil {
				return r.Err
			}
			views[n.Name] = r.Stdout
		}
		return Agree(views)
	})
}

// Agree takes what "sledctl --json sleds" printed on each node, by name. It
// returns nil if they see each other up, and hold as many events of each log.
func Agree(views map[string]string) error {
	var first string
	for name, view := range views {
		var reply pb.ListSledsResponse
		if err := protojson.Unmarshal([]byte(view), &reply); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		up := 0
		events := map[string]uint64{}
		for _, s := range reply.GetSleds() {
			if _, ours := views[s.GetName()]; ours && s.GetState() == pb.SledState_SLED_STATE_UP {
				up++
			}
			events[s.GetName()] = s.GetEvents()
		}
		if up < len(views) {
			return fmt.Errorf("%s sees %d of %d up: %s", name, up, len(views), view)
		}
		held := fmt.Sprint(events)
		if first != "" && held != first {
			return fmt.Errorf("%s holds %s, and another %s", name, held, first)
		}
		first = held
	}
	return nil
}
