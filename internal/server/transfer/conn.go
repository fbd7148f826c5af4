package transfer

import (
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/connlimit"
	"github.com/sledmesh/sledmesh/internal/service/grant"
)

// sendQueue is the most bytes that the kernel should queue for a caller that is not reading. Left
// alone it queues megabytes, and a cgroup counts them as the node's.
const sendQueue = 64 << 10

// Conn is a tracked connection.
type Conn struct {
	connlimit.Socket
	// Share is used by the connection's calls that have no token.
	Share *grant.Share

	tracker *Tracker
	costs   Costs
	account *budget.Account

	mu        sync.Mutex
	transfers map[*Transfer]struct{} // nil once closed
}

// localAddr leads back to its connection. Both gRPC and net/http pass it to each call.
type localAddr struct {
	net.Addr
	conn *Conn
}

// LocalAddr returns an address that ConnAt recognises.
func (c *Conn) LocalAddr() net.Addr { return localAddr{c.Socket.LocalAddr(), c} }

// ConnAt returns the connection whose LocalAddr is local.
func ConnAt(local net.Addr) *Conn { return local.(localAddr).conn }

func (c *Conn) host() netip.Addr { return connlimit.HostOf(c) }

// limitSendQueue ignores failures, because the connection works without the limit.
func (c *Conn) limitSendQueue() {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, sendQueue)
		})
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	if c.costs.Writing > 0 {
		c.account.Add(c.costs.Writing)
		defer c.account.Give(c.costs.Writing)
		writing := Transfer{Account: c.account}
		c.Begin(&writing, len(p))
		defer c.End(&writing)
	}
	return c.Socket.Write(p)
}

// Close closes the socket, and gives back the memory of the replies that were never sent.
func (c *Conn) Close() error {
	c.mu.Lock()
	transfers := c.transfers
	c.transfers = nil
	c.mu.Unlock()
	if transfers != nil {
		c.tracker.remove(c)
		c.account.Close()
	}
	for t := range transfers {
		t.abandon()
	}
	return c.Socket.Close()
}

// Transfer is memory that is held until the caller sends or reads some bytes.
type Transfer struct {
	Account *budget.Account
	// Queued says that no call is left to close Account. The connection closes it if the transfer never ends.
	Queued bool

	due time.Time
}

func (t *Transfer) abandon() {
	if t.Queued {
		t.Account.Close()
	}
}

// Begin starts the clock for a transfer of size bytes, or starts it again.
func (c *Conn) Begin(t *Transfer, size int) {
	due := time.Now().Add(grace + time.Duration(size)*time.Second/bytesPerSecond)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.transfers == nil {
		t.abandon()
		return
	}
	t.due = due
	c.transfers[t] = struct{}{}
}

// End stops tracking a transfer. It does nothing for one that is not tracked.
func (c *Conn) End(t *Transfer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.transfers, t)
}

// overdue returns the bytes that late transfers hold.
func (c *Conn) overdue(now time.Time) (bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for t := range c.transfers {
		if now.After(t.due) {
			bytes += t.Account.Held()
		}
	}
	return bytes
}
