// Package transfer keeps slow callers from tying up the node's memory. It charges each connection
// to the memory budget, and tracks transfers: requests that have not fully arrived, and replies
// that the caller has not read. While memory is short, it closes the connections whose overdue
// transfers hold the most. Closing is the only way to make gRPC drop a reply that it has queued.
package transfer

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/connlimit"
	"github.com/sledmesh/sledmesh/internal/service/grant"
)

const (
	// A transfer is overdue after grace, plus a second for each bytesPerSecond of its size.
	grace          = 5 * time.Second
	bytesPerSecond = 4 << 20
	sweepInterval  = 250 * time.Millisecond
)

// Tracker knows the open connections of a node's API. It is safe for concurrent use.
type Tracker struct {
	memory  *budget.Budget
	evicted atomic.Int64

	mu    sync.Mutex
	conns map[*Conn]struct{}
	hosts map[netip.Addr]*host
}

// host is a machine other than this one. Its connections have one share between them.
type host struct {
	share grant.Share
	conns int
}

// NewTracker returns a Tracker that charges connections to memory.
func NewTracker(memory *budget.Budget) *Tracker {
	return &Tracker{memory: memory, conns: map[*Conn]struct{}{}, hosts: map[netip.Addr]*host{}}
}

// Evicted returns how many connections were closed to free memory.
func (t *Tracker) Evicted() int64 { return t.evicted.Load() }

// Run frees memory whenever a call has found none, until stop is closed.
func (t *Tracker) Run(stop <-chan struct{}) {
	for short := t.memory.Short(); ; {
		select {
		case <-short:
		case <-stop:
			return
		}
		select {
		case <-time.After(sweepInterval):
		case <-stop:
			return
		}
		short = t.memory.Short()
		t.evict(time.Now(), t.memory.Stats().Limit/16)
	}
}

// evict closes connections, largest first, until overdue transfers hold at most tolerated bytes.
func (t *Tracker) evict(now time.Time, tolerated int) {
	type debtor struct {
		conn  *Conn
		bytes int
	}
	var debtors []debtor
	total := 0
	t.mu.Lock()
	for c := range t.conns {
		if bytes := c.overdue(now); bytes > 0 {
			debtors = append(debtors, debtor{c, bytes})
			total += bytes
		}
	}
	t.mu.Unlock()
	slices.SortFunc(debtors, func(a, b debtor) int { return cmp.Compare(b.bytes, a.bytes) })
	for ; total > tolerated; debtors = debtors[1:] {
		total -= debtors[0].bytes
		t.evicted.Add(1)
		_ = debtors[0].conn.Close() // its server sees the failure, and ends its calls
	}
}

// Costs is the memory that a server holds for each of its connections.
type Costs struct {
	// Open is held while the connection is open, and Writing only during a write to its socket.
	Open, Writing int
}

// Listen tracks the connections of a listener. One for which there is no memory is closed at once.
func (t *Tracker) Listen(inner net.Listener, costs Costs) net.Listener {
	return &listener{Listener: inner, tracker: t, costs: costs}
}

type listener struct {
	net.Listener
	tracker *Tracker
	costs   Costs
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := l.tracker.add(socket.(connlimit.Socket), l.costs)
		if c.account.TakeNow(l.costs.Open) == nil {
			c.limitSendQueue()
			return c, nil
		}
		_ = c.Close() // nothing was written
	}
}

func (t *Tracker) add(socket connlimit.Socket, costs Costs) *Conn {
	c := &Conn{Socket: socket, tracker: t, costs: costs, transfers: map[*Transfer]struct{}{}}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.conns[c] = struct{}{}
	if address := c.host(); address.IsLoopback() {
		c.Share = &grant.Share{} // this machine's programs have nothing else to tell them apart
	} else {
		h := cmp.Or(t.hosts[address], &host{})
		h.conns++
		t.hosts[address] = h
		c.Share = &h.share
	}
	c.account = t.memory.Open(&c.Share.Memory)
	return c
}

func (t *Tracker) remove(c *Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.conns, c)
	if h := t.hosts[c.host()]; h != nil {
		h.conns--
		if h.conns == 0 {
			delete(t.hosts, c.host())
		}
	}
}
