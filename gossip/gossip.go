// Package gossip finds out which members are alive, and spreads a few bytes
// about each, with hashicorp/memberlist. All its traffic is encrypted.
package gossip

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

// Observer is the state that gossip spreads and reports to. Its methods must
// return at once, and must not call the Mesh.
type Observer interface {
	// Beacon returns the few bytes that this member tells the others about itself: at most 512.
	Beacon() []byte
	// Heard reports that a member is alive, with its beacon if that came too.
	Heard(name string, beacon []byte)
	// Lost reports that a member left, or stopped answering.
	Lost(name string)
}

// Config describes this member.
type Config struct {
	Name string
	// Cluster labels every packet; those of another cluster are dropped.
	Cluster string
	// Key is the cluster's AES key.
	Key []byte
	// Host and Port are where to listen, on UDP and TCP. Port 0 picks a free one.
	Host string
	Port int
	// AdvertiseHost and AdvertisePort are where others reach it. Port 0 means the one bound.
	AdvertiseHost string
	AdvertisePort int
	Observer      Observer
	Logger        *slog.Logger
}

// Mesh is a running member.
type Mesh struct {
	list    *memberlist.Memberlist
	keyring *memberlist.Keyring
	events  *events
	closing sync.Once
}

// Start listens. The member is alone until it joins another, or is joined.
func Start(ctx context.Context, c Config) (*Mesh, error) {
	conf := memberlist.DefaultLANConfig()
	logger := cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	bind, advertise, err := addresses(ctx, c, logger)
	if err != nil {
		return nil, err
	}
	conf.BindAddr, conf.AdvertiseAddr = bind.String(), advertise.String()
	conf.Keyring, err = memberlist.NewKeyring(nil, c.Key)
	if err != nil {
		return nil, fmt.Errorf("gossip key: %w", err)
	}
	conf.BindPort = c.Port
	conf.AdvertisePort = cmp.Or(c.AdvertisePort, c.Port)
	// memberlist refuses a known name at a new address until its old entry is dead.
	// A random suffix gives each process its own name, so a restart never has to wait.
	conf.Name = c.Name + "/" + rand.Text()[:8]
	conf.Label = c.Cluster
	conf.TCPTimeout = 2 * time.Second
	conf.SuspicionMult = 3
	conf.SuspicionMaxTimeoutMult = 2
	conf.EnableCompression = false // the packets are tiny, and LZW allocates large tables for each
	ev := &events{observer: c.Observer, self: conf.Name, alive: map[string]int{}}
	conf.Events = ev
	conf.Ping = ev
	conf.Logger = log.New(debugWriter{logger}, "", 0)
	list, err := memberlist.Create(conf)
	if err != nil {
		return nil, fmt.Errorf("start gossip: %w", err)
	}
	return &Mesh{list: list, keyring: conf.Keyring, events: ev}, nil
}

// Port returns the advertised port.
func (m *Mesh) Port() int {
	_, port, _ := net.SplitHostPort(m.events.address())
	n, _ := strconv.Atoi(port)
	return n
}

// Alive reports whether a member is thought to be running.
func (m *Mesh) Alive(name string) bool {
	m.events.mu.Lock()
	defer m.events.mu.Unlock()
	return m.events.alive[name] > 0
}

// Join exchanges member lists with the member at host:port. memberlist forgets
// the dead, so a long partition heals only if one side calls Join again.
func (m *Mesh) Join(address string) error {
	_, err := m.list.Join([]string{address})
	return err
}

// SetKey replaces the cluster's key. The old one is no longer accepted.
func (m *Mesh) SetKey(key []byte) error {
	old := m.keyring.GetPrimaryKey()
	if bytes.Equal(old, key) {
		return nil
	}
	return errors.Join(m.keyring.AddKey(key), m.keyring.UseKey(key), m.keyring.RemoveKey(old))
}

// Close tells the others that this member is leaving, and stops. The Observer
// is not called once it has returned.
func (m *Mesh) Close() (err error) {
	m.closing.Do(func() {
		m.events.mu.Lock()
		m.events.observer = nil
		m.events.mu.Unlock()
		_ = m.list.Leave(300 * time.Millisecond) // if this is lost, the others' probes find the member gone
		err = m.list.Shutdown()
	})
	return err
}

// events passes memberlist's callbacks to the Observer. Callbacks can still arrive after
// shutdown, and are then dropped.
//
// Beacons travel on the acknowledgements of probes, which are sent anyway. Broadcasts
// would have to be relayed by each member, which would add traffic to an idle cluster.
type events struct {
	self string

	mu       sync.Mutex
	observer Observer
	addr     string
	alive    map[string]int // how many processes of each member are alive
}

func (e *events) address() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.addr
}

// notify reports on a process. change is 1 if it joined, -1 if it left, and 0 if it answered a probe.
func (e *events) notify(n *memberlist.Node, change int, beacon []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n.Name == e.self {
		e.addr = n.Address()
		return
	}
	name, _, _ := strings.Cut(n.Name, "/")
	e.alive[name] += change
	switch {
	case e.observer == nil:
	case change >= 0:
		e.observer.Heard(name, bytes.Clone(beacon))
	case e.alive[name] == 0:
		e.observer.Lost(name)
	}
}

func (e *events) NotifyJoin(n *memberlist.Node)  { e.notify(n, 1, nil) }
func (e *events) NotifyLeave(n *memberlist.Node) { e.notify(n, -1, nil) }
func (e *events) NotifyUpdate(*memberlist.Node)  {}

func (e *events) NotifyPingComplete(n *memberlist.Node, _ time.Duration, beacon []byte) {
	e.notify(n, 0, beacon)
}

func (e *events) AckPayload() []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.observer == nil {
		return nil
	}
	return e.observer.Beacon()
}

type debugWriter struct{ logger *slog.Logger }

func (w debugWriter) Write(p []byte) (int, error) {
	w.logger.Debug(strings.TrimSpace(string(p)))
	return len(p), nil
}
