// Package connlimit bounds a listener's open connections. One past the limit is
// closed at once, where netutil.LimitListener would leave its client waiting.
package connlimit

import (
	"net"
	"net/netip"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type listener struct {
	net.Listener
	most    int
	refused prometheus.Counter

	mu     sync.Mutex
	open   int
	byHost map[netip.Addr]int
}

// Listen limits a TCP listener to most connections, of which one other machine
// can hold half. port labels its metrics.
func Listen(tcp net.Listener, most int, port string, metrics prometheus.Registerer) net.Listener {
	l := &listener{Listener: tcp, most: most, byHost: map[netip.Addr]int{}}
	with, labels := promauto.With(metrics), prometheus.Labels{"port": port}
	l.refused = with.NewCounter(prometheus.CounterOpts{
		Name: "sledmesh_connections_refused_total", Help: "Connections closed at once because the port was at its limit.", ConstLabels: labels,
	})
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "sledmesh_connections", Help: "Open connections.", ConstLabels: labels}, func() float64 {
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
		host := c.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
		if l.take(host) {
			return &conn{TCPConn: c.(*net.TCPConn), release: sync.OnceFunc(func() { l.release(host) })}, nil
		}
		l.refused.Inc()
		_ = c.Close() // nothing was written
	}
}

func (l *listener) take(host netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open >= l.most || !host.IsLoopback() && 2*l.byHost[host] >= l.most {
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
	if l.byHost[host]--; l.byHost[host] == 0 {
		delete(l.byHost, host)
	}
}

type conn struct {
	*net.TCPConn
	release func()
}

func (c *conn) Close() error {
	c.release()
	return c.TCPConn.Close()
}
