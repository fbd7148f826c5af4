package replicate

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
)

const (
	// A member that answers neither a hello nor any other call in this time is down.
	helloTimeout = 2 * time.Second
	// A call that carries data has longer: one record can be tens of MiB. If the
	// member is down, the failed hello ends the call.
	dataTimeout = time.Minute
	// A call that is this slow prompts a hello.
	slowCall = time.Second

	minBatch = 32 << 10
	maxBatch = 1 << 20

	// maxKeys bounds each of a link's sets. Repair finds what did not fit.
	maxKeys = 1 << 14

	// conflictTime is how long a sign of two processes with one key is reported.
	conflictTime = time.Minute
)

// health is the state of this node's own connection to a member.
type health int

const (
	untried health = iota
	up
	down
)

// link is all that this node knows of one member, and the goroutines that talk to it.
type link struct {
	r    *Replicator
	kind kind
	stop context.CancelFunc
	// changed is fired when the member, its process or its health changes, or what it asks of this node.
	changed wake.Signal
	// fed says that the member is a spoke which wants this node to relay to it.
	fed  atomic.Bool
	held held
	// Each of these wakes one of the link's goroutines. hurry ends the pause between two pushes of events.
	helloDue, repairDue, pushDue, hurry chan struct{}
	// batch is how many bytes a call carries. It grows while calls are quick, so
	// that on a slow line data does not keep a hello waiting.
	batch atomic.Int64
	// answers counts the calls that the member has answered. While that grows, the member is not down.
	answers atomic.Uint64

	mu      sync.Mutex
	member  roster.Member
	health  health
	problem string // why it is down, or why its last repair failed
	// badRoster says why its roster is refused. Logs and sessions are still repaired meanwhile.
	badRoster string
	// diskFull and dialBack are what the member last said of its disk, and of its calls to this node.
	diskFull       bool
	dialBack       dialBack
	lastComparison time.Time // of entities
	contact        time.Time
	lastHello      time.Time // when its last hello was answered
	// helloFeatures is what its last hello listed. It is nil before the first.
	helloFeatures *[]feature.Name
	// instance identifies the member's process. If an earlier one is heard from again, two
	// processes share the member's key, which is a conflict.
	instance         uint64
	earlierInstances []uint64
	lastConflict     time.Time

	// roundTrips are the last few, oldest first.
	roundTrips []time.Duration

	report    report
	sightings sightings
	wanted    []wanted
	acked     crdt.Pos // how far the member holds this process's run
	// copyWaiters are signalled when the member may hold more of this node's log.
	copyWaiters map[chan struct{}]bool
	dirty       map[entity.Key]bool // to push; true if its document changed too
	transcripts map[entity.Key]bool // to pull
}

// openLink is called with r.mu held.
func (r *Replicator) openLink(m roster.Member) *link {
	l := &link{
		r:         r,
		kind:      r.kindOf(m),
		member:    m,
		helloDue:  make(chan struct{}, 1),
		repairDue: make(chan struct{}, 1),
		pushDue:   make(chan struct{}, 1),
		hurry:     make(chan struct{}, 1),

		copyWaiters: map[chan struct{}]bool{},
	}
	l.batch.Store(minBatch)
	var ctx context.Context
	ctx, l.stop = context.WithCancel(r.ctx)
	loops := []func(context.Context){l.helloLoop, l.repairLoop, l.pushEntities, l.pushAgents}
	switch l.kind {
	case hubToHub:
		loops = append(loops, l.pushEvents, l.relayEvents, l.pushLiveness)
	case hubToSpoke:
		loops = append(loops, l.relayEvents, l.pushLiveness)
	case spokeToHub:
		loops = append(loops, l.pushEvents)
	case spokeToSpoke:
		l.health = down
		return l
	}
	r.wg.Go(func() {
		var wg sync.WaitGroup
		for _, loop := range loops {
			wg.Go(func() { loop(ctx) })
		}
		wg.Wait()
		r.Transport.Reset(l.peer())
		l.dropHoldings()
	})
	return l
}

func (l *link) peer() roster.Member {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.member
}

func (l *link) setMember(m roster.Member) {
	l.mu.Lock()
	old := l.member
	l.member = m
	l.mu.Unlock()
	if old.PeerAddress != m.PeerAddress {
		l.r.Transport.Reset(old)
	}
}

// process identifies the member's process that was last heard from.
func (l *link) process() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.instance
}

func (l *link) is(h health) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.health == h
}

// helloSoon asks for a hello now. A repair follows if the hello shows the member to be ahead.
func (l *link) helloSoon() { signal(l.helloDue) }

func (l *link) setHealth(h health, problem string) {
	l.mu.Lock()
	was, name := l.health, l.member.Name
	l.health = h
	if h != was || h == down {
		l.problem = problem
	}
	if h == down {
		l.dialBack = dialBack{}
	}
	if h == down && was != down {
		l.roundTrips = nil // it may come back on another line
	}
	if h == down && l.kind == hubToSpoke { // being away is no fault, and leaves nothing to wait for
		l.problem, l.wanted = "", nil
	}
	l.mu.Unlock()
	if h == was {
		return
	}
	l.changed.Fire()
	l.r.sighted()
	l.r.changed.Fire()
	// A member that is gone may have reached only some members with its last writes.
	var prompted []*link
	switch {
	case h == up:
		l.r.Logger.Info("sled is up", "sled", name)
	case was == up && l.kind == hubToSpoke:
		l.r.Logger.Info("sled is away", "sled", name, "cause", problem)
		prompted = l.r.hubs()
	case was == up:
		if !l.r.leaving.Load() { // The retirement ends its connections, and Leave warns of real trouble.
			l.r.Logger.Warn("sled is down", "sled", name, "cause", problem)
		}
		prompted = l.r.allLinks()
	}
	if l.r.spoke {
		prompted = l.r.hubs() // it may need other hubs now, or another to relay
	}
	for _, other := range prompted {
		other.helloSoon()
	}
}

// noteContact records a message from one of the member's processes.
func (l *link) noteContact(instance uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.contact = l.r.Now()
	if instance == l.instance {
		return
	}
	if slices.Contains(l.earlierInstances, instance) {
		if !l.conflicted() {
			l.r.Logger.Error("two processes use one sled's identity: "+
				"stop the copy, and give it a new name and data directory", "sled", l.member.Name)
		}
		l.lastConflict = time.Now()
		l.r.sighted()
	} else if l.instance != 0 {
		signal(l.helloDue)
		l.r.changed.Fire()
	}
	l.changed.Fire() // the new process knows nothing of this node's agents
	l.earlierInstances = append(l.earlierInstances[max(0, len(l.earlierInstances)-3):], l.instance)
	l.instance = instance
}

func (l *link) conflicted() bool {
	return !l.lastConflict.IsZero() && time.Since(l.lastConflict) < conflictTime
}
