// Package connlimit limits a listener's open connections. A connection over the limit is
// closed at once. (netutil.LimitListener would leave its client waiting.)
package connlimit

import (
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type listener struct {
	net.Listener
	limit   int
	refused prometheus.Counter

	mu     sync.Mutex
	open   int
	byHost map[netip.Addr]int
}

// Listen lets a listener have at most limit open connections. A single remote host may
// hold half of them, and loopback may hold all. port is the label of the listener's metrics.
func Listen(inner net.Listener, limit int, port string, metrics prometheus.Registerer) net.Listener {
	l := &listener{Listener: inner, limit: limit, byHost: map[netip.Addr]int{}}
	factory := promauto.With(metrics)
	labels := prometheus.Labels{"port": port}
	l.refused = factory.NewCounter(prometheus.CounterOpts{
		Name:        "sledmesh_connections_refused_total",
		Help:        "Connections closed at once because the port was at its limit.",
		ConstLabels: labels,
	})
	gauge := prometheus.GaugeOpts{Name: "sledmesh_connections", Help: "Open connections.", ConstLabels: labels}
	factory.NewGaugeFunc(gauge, func() float64 {
		l.mu.Lock()
		defer l.mu.Unlock()
		return float64(l.open)
	})
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		c, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		host := HostOf(c)
		if l.take(host) {
			return &conn{Socket: c.(Socket), release: sync.OnceFunc(func() { l.release(host) })}, nil
		}
		l.refused.Inc()
		_ = c.Close() // nothing was written
	}
}

// take counts a new connection from host, or reports false if there is no room for it.
func (l *listener) take(host netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open >= l.limit || !host.IsLoopback() && 2*l.byHost[host] >= l.limit {
		return false
	}
	l.open++
	l.byHost[host]++
	return true
}

func (l *listener) release(host netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open--
	l.byHost[host]--
	if l.byHost[host] == 0 {
		delete(l.byHost, host)
	}
}

// Socket is what the servers use of a *net.TCPConn or a *net.UnixConn.
type Socket interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// HostOf returns the machine at the other end of a connection. For a Unix socket that is loopback.
func HostOf(c net.Conn) netip.Addr {
	if remote, ok := c.RemoteAddr().(*net.TCPAddr); ok {
		return remote.AddrPort().Addr().Unmap()
	}
	return netip.IPv6Loopback()
}

type conn struct {
	Socket
	release func()
}

func (c *conn) Close() error {
	c.release()
	return c.Socket.Close()
}
