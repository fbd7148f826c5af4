package client_test

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// withSockets says whether proxies also stand before the local socket. Every test runs both ways.
var withSockets bool

type bothWays struct{ *testing.M }

func (m bothWays) Run() int {
	failed := m.M.Run()
	withSockets = true
	return max(failed, m.M.Run())
}

// proxy gives a node an address that outlasts a restart, and loses its replies on demand.
type proxy struct {
	addr        string
	node        *nodetest.Node
	mute        atomic.Bool
	socketDials atomic.Int64

	mu     sync.Mutex
	target string // "" while the node is out of reach
	conns  []net.Conn
}

func newProxy(t testing.TB, n *nodetest.Node) *proxy {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{addr: l.Addr().String(), node: n, target: n.GRPCAddress}
	var wg sync.WaitGroup
	t.Cleanup(func() { p.cut(); wg.Wait() })
	serve := func(l net.Listener, dial func(target string) (net.Conn, error)) {
		t.Cleanup(func() { l.Close() })
		wg.Go(func() {
			for in, err := l.Accept(); err == nil; in, err = l.Accept() {
				if out := p.dial(in, dial); out == nil {
					in.Close()
				} else {
					wg.Go(func() { _, _ = io.Copy(out, in); out.Close() })
					wg.Go(func() { _, _ = io.Copy(muted{in, &p.mute}, out); in.Close() })
				}
			}
		})
	}
	serve(l, func(target string) (net.Conn, error) { return net.Dial("tcp", target) })
	if withSockets {
		serve(must(socket.Listen(t.Context(), p.addr)), func(target string) (net.Conn, error) {
			p.socketDials.Add(1)
			return socket.Dial(target)
		})
	}
	return p
}

func (p *proxy) dial(in net.Conn, dial func(string) (net.Conn, error)) net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.target == "" {
		return nil
	}
	out, err := dial(p.target)
	if err != nil {
		return nil
	}
	p.conns = append(p.conns, in, out)
	return out
}

type muted struct {
	io.Writer
	mute *atomic.Bool
}

func (m muted) Write(b []byte) (int, error) {
	if m.mute.Load() {
		return len(b), nil
	}
	return m.Writer.Write(b)
}

func (p *proxy) point(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// cut breaks the connections, and takes no more until heal.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		c.Close()
	}
	p.target, p.conns = "", nil
}

func (p *proxy) heal() {
	p.mute.Store(false)
	p.point(p.node.GRPCAddress)
}

func (p *proxy) stop() {
	p.point("")
	p.node.Stop()
}

func (p *proxy) start() {
	p.node.Start()
	p.heal()
}

// fleet is a cluster, and a client that reaches each node through a proxy, in the order named.
type fleet struct {
	cluster *nodetest.Cluster
	*client.Client
	t       *testing.T
	ctx     context.Context
	via     map[string]*proxy
	retries atomic.Int64
}

func newFleet(t *testing.T, names ...string) *fleet {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cluster := nodetest.New(t, names...)
	f := &fleet{cluster: cluster, t: t, ctx: ctx, via: map[string]*proxy{}}
	var addrs []string
	for _, name := range names {
		f.via[name] = newProxy(t, cluster.Node(name))
		addrs = append(addrs, f.via[name].addr)
	}
	f.Client = must(client.New(addrs, client.Options{OnRetry: func(error) { f.retries.Add(1) }}))
	t.Cleanup(func() { f.Close() })
	if node := must(f.Node(ctx)); node.GetName() != names[0] {
		t.Fatalf("the client chose %q", node.GetName())
	}
	return f
}

// stored returns "sled:story" for each event that a node holds.
func (f *fleet) stored(name string) (events []string) {
	for req := (&pb.ListEventsRequest{}); ; {
		page := must(f.via[name].node.EventClient.ListEvents(f.ctx, req))
		events = append(events, names(page.GetEvents())...)
		req.PageToken = page.GetNextPageToken()
		if req.PageToken == "" {
			return events
		}
	}
}

// loseReply starts a call, and cuts the client off from a node once that has acted on it.
func (f *fleet) loseReply(name string, call func() error, acted func() bool) <-chan error {
	nodetest.Eventually(f.t, "the call will be the next thing sent", f.KnowsItsNode)
	f.via[name].mute.Store(true)
	done := make(chan error, 1)
	go func() { done <- call() }()
	nodetest.Eventually(f.t, "the node acts on the call", acted)
	f.via[name].cut()
	return done
}

func names(events []*pb.Event) (names []string) {
	for _, e := range events {
		names = append(names, e.GetSled()+":"+e.GetStory())
	}
	return names
}

func batch(stories ...string) *pb.AppendEventsRequest {
	req := &pb.AppendEventsRequest{}
	for _, story := range stories {
		req.Events = append(req.Events, &pb.Event{Story: story})
	}
	return req
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
