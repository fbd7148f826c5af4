// Package replicate moves logs, entities and the roster between members.
//
// There is a link to each member. It pushes this node's own writes at once, and
// repairs: it compares what both sides hold, and pulls what is missing here,
// whoever wrote it. Pushes are only for speed; repair alone converges. A link
// keeps no queue, only a position and a bounded set of keys, so a slow or dead
// peer costs the others nothing.
//
// Members that cannot be dialled take part through hubs: see spoke.go.
package replicate

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Transport reaches other nodes. The far side hands each call to its Replicator.
type Transport interface {
	// Call runs Serve on the node at to's address, if that has to's key. If to is outbound-only,
	// it uses a connection which that member has opened.
	Call(ctx context.Context, to roster.Member, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error)
	// Reset drops the connection to a member, and fails the calls on it.
	Reset(to roster.Member)
	// Identify returns the key of the node at an address.
	Identify(ctx context.Context, address string) (ed25519.PublicKey, error)
	// Adopt runs Adopt on the inviter.
	Adopt(ctx context.Context, invite roster.Token, req *wire.AdoptRequest) (*wire.AdoptResponse, error)
}

// Handlers answer the calls that belong to higher layers.
type Handlers struct {
	HandOver func(ctx context.Context, asker string, ask *wire.HandOver) (*wire.Entity, wire.Kept, error)
	Append   func(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error)
	Agents   Agents
	Snapshot func(ctx context.Context, ask *wire.Snapshot) (*wire.Block, error)
	Pass     func(ctx context.Context, ask *wire.Pass) (*pb.Removal, error)
	// PauseFirstHome keeps this node from acting as the first home until resume is called.
	PauseFirstHome func(ctx context.Context) (resume func(), err error)
}

// Options configures New.
type Options struct {
	Store     *store.Store
	Roster    *roster.Roster
	Transport Transport
	// Seeds are peer addresses to try while members are down, in case they have all moved.
	Seeds []string
	// Now is the wall clock. It is only reported; nothing is decided by it.
	Now     func() time.Time
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Replicator is this node's links. It is safe for concurrent use.
type Replicator struct {
	Options
	handlers Handlers
	instance uint64
	links    atomic.Pointer[map[string]*link] // by adoption id; never changed in place
	changed  wake.Signal                      // what is known of the peers
	catchUp  atomic.Pointer[catchUp]          // nil once this node has caught up
	leaving  atomic.Bool                      // Leave has been called
	refused  prometheus.Counter
	repairs  prometheus.Histogram

	// spoke says that this node is outbound-only. Start sets it.
	spoke     bool
	hubLinks  atomic.Pointer[[]*link]
	lastHeads atomic.Pointer[logHeads]
	liveness  liveness
	holdings  holdings
	borrowed  borrowed

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup

	mu sync.Mutex
	// pulls is full while some link pulls a thing: a sled's log, "" for hubs' entities, or "/NAME" for a spoke's.
	pulls    map[string]chan struct{}
	searches searches
	seeds    []string
}

// New returns a Replicator that does nothing until Start.
func New(opts Options) *Replicator {
	r := &Replicator{Options: opts, instance: rand.Uint64() | 1, pulls: map[string]chan struct{}{}, seeds: opts.Seeds}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.links.Store(&map[string]*link{})
	r.hubLinks.Store(&[]*link{})
	r.holdings.byKey = map[entity.Key]*holding{}
	r.borrowed = borrowed{keys: map[entity.Key]bool{}, due: make(chan struct{}, 1)}
	r.refused = promauto.With(opts.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "sledmesh_peer_records_refused_total", Help: "Malformed records and documents that peers sent.",
	})
	r.repairs = promauto.With(opts.Metrics).NewHistogram(prometheus.HistogramOpts{
		Name:    "sledmesh_peer_repair_seconds",
		Help:    "Time for one round of fetching what a member has and this node lacks.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
	})
	return r
}

// Start opens a link to each member, and keeps doing so as the roster changes.
func (r *Replicator) Start(handlers Handlers) {
	r.handlers = handlers
	r.spoke = r.Roster.View().Self.OutboundOnly()
	r.Store.OnWrite(func(key entity.Key, docChanged bool) {
		for _, l := range r.hubs() {
			l.offer(key, docChanged)
		}
	})
	r.Store.OnChange(r.entityChanged)
	changed := r.Roster.Changed()
	r.followRoster()
	r.spawn(func() {
		for {
			select {
			case <-r.ctx.Done():
				return
			case <-changed:
			}
			changed = r.Roster.Changed()
			for _, l := range r.followRoster() {
				if !l.crowded() {
					l.helloSoon() // which spreads the roster
				}
			}
		}
	})
	r.beginCatchUp()
	r.spawn(r.seedLoop)
	r.spawn(r.announceFull)
	r.spawn(r.pruneLoop)
	r.spawn(r.tidyLoop)
	if r.spoke {
		r.spawn(r.returnClaims)
	}
}

// Close stops every link, and waits for them.
func (r *Replicator) Close() {
	r.mu.Lock()
	r.stop()
	r.mu.Unlock()
	r.wg.Wait()
}

func (r *Replicator) spawn(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() == nil {
		r.wg.Go(f)
	}
}

// followRoster makes the links match the roster, and returns them.
func (r *Replicator) followRoster() map[string]*link {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, links := *r.links.Load(), map[string]*link{}
	if r.ctx.Err() != nil {
		return old
	}
	v := r.Roster.View()
	for _, m := range v.Peers() {
		links[m.ID] = old[m.ID]
		if links[m.ID] == nil || links[m.ID].kind != r.kindOf(m) {
			links[m.ID] = r.openLink(m)
		}
		links[m.ID].setMember(m)
	}
	for id, l := range old {
		if links[id] != l {
			l.stop()
			defer r.sighted()
		}
	}
	oldHubs, hubs := r.hubs(), rankHubs(v.Self, links)
	r.links.Store(&links)
	r.hubLinks.Store(&hubs)
	for _, l := range hubs {
		l.changed.Fire() // it may have spokes to relay for now
		if r.spoke && !slices.Equal(hubs, oldHubs) {
			l.helloSoon()
		}
	}
	r.changed.Fire()
	return links
}

// linkTo returns the link to an active member other than this node, or nil.
func (r *Replicator) linkTo(m roster.Member) *link {
	if l := (*r.links.Load())[m.ID]; l != nil || !m.Active() || m.ID == r.Roster.View().Self.ID {
		return l
	}
	return r.followRoster()[m.ID]
}

func (r *Replicator) linkNamed(name string) *link {
	if m, ok := r.Roster.View().Named(name); ok {
		return r.linkTo(m)
	}
	return nil
}

func (r *Replicator) allLinks() []*link { return slices.Collect(maps.Values(*r.links.Load())) }

// eachLink runs f on every link at once, and waits.
func (r *Replicator) eachLink(f func(*link)) {
	var wg sync.WaitGroup
	for _, l := range *r.links.Load() {
		wg.Go(func() { f(l) })
	}
	wg.Wait()
}

// lockPull keeps two links from pulling the same thing.
func (r *Replicator) lockPull(ctx context.Context, what string) (unlock func(), err error) {
	lock := r.pullLock(what)
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *Replicator) pullLock(what string) chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pulls[what] == nil {
		r.pulls[what] = make(chan struct{}, 1)
	}
	return r.pulls[what]
}

// countRefused counts a peer's malformed record, and returns err.
func (r *Replicator) countRefused(err error) error {
	if errors.Is(err, wire.ErrMalformed) {
		r.refused.Inc()
	}
	return err
}

// sleep waits for d, or for wake, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// signal wakes the reader of a channel of capacity 1, without waiting for it.
func signal(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Go runs f until the Replicator closes, which closes stop and waits for f.
func (r *Replicator) Go(f func(stop <-chan struct{})) { r.spawn(func() { f(r.ctx.Done()) }) }
