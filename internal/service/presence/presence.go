// Package presence knows which agents are working, idle or gone, on every sled.
//
// Reports live in memory. Each node sends those of its own agents to the other members, through a
// hub if it is not connected to them. It writes one to disk only if the agent is new, has changed or has
// gone, and otherwise every ten minutes. That is enough to know the agents' names after a restart.
package presence

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	// An agent is forgotten keepFor after its last report, or once its sled has maxPerSled newer ones.
	keepFor    = 7 * 24 * time.Hour
	maxPerSled = 4096
	saveEvery  = 10 * time.Minute
)

// Store keeps this node's own agents.
type Store interface {
	Name() string
	SaveAgent(agent *wire.Presence, forgotten []string) error
	Agents() ([]*wire.Presence, error)
}

// Identity is what an agent says about itself.
type Identity struct{ Session, Name, Tool, Repository, Branch string }

// Agent is one agent's last report. It is never changed in place.
type Agent struct {
	Identity
	Sled string
	// Reported is by this process's monotonic clock.
	Reported time.Time

	state pb.AgentState
	ttl   time.Duration
	// process names the process that took the report, and number orders the reports which that one took.
	process, number uint64
	// relayed says that the report came through a hub.
	relayed bool
	// version orders the reports as they arrived here.
	version uint64
	// saved is set only in this node's own agents.
	saved time.Time
}

// State returns what the agent is doing now.
func (a *Agent) State() pb.AgentState {
	if time.Since(a.Reported) >= a.ttl {
		return pb.AgentState_AGENT_STATE_GONE
	}
	return a.state
}

// Gone reports whether the agent's session has ended, or its report has expired.
func (a *Agent) Gone() bool { return a.State() == pb.AgentState_AGENT_STATE_GONE }

func (a *Agent) toWire() *wire.Presence {
	return &wire.Presence{
		Session: a.Session, Name: a.Name, Tool: a.Tool, Repository: a.Repository, Branch: a.Branch,
		State: int32(a.state), TtlNanos: int64(a.ttl), AgeNanos: int64(time.Since(a.Reported)),
	}
}

func fromWire(sled string, p *wire.Presence, age time.Duration) *Agent {
	return &Agent{
		Identity: Identity{p.GetSession(), p.GetName(), p.GetTool(), p.GetRepository(), p.GetBranch()},
		Sled:     sled, Reported: time.Now().Add(-min(max(age, 0), keepFor)),
		state: pb.AgentState(p.GetState()), ttl: time.Duration(p.GetTtlNanos()),
		process: p.GetProcess(), number: p.GetNumber(),
	}
}

// Registry holds the cluster's agents. It is safe for concurrent use.
type Registry struct {
	// Redactions may be set before the first use.
	Redactions redaction.Source

	store   Store
	now     func() time.Time
	process uint64
	changed wake.Signal

	mu        sync.RWMutex
	bySession map[string]*Agent
	own       []*Agent // by version
	// arrivals has the reports by version. Some are no longer in bySession.
	arrivals []*Agent
	version  uint64
	// redactedBy has been applied to all the reports.
	redactedBy *redaction.Rules
}

// Open loads this node's own agents. now is the wall clock.
func Open(store Store, now func() time.Time) (*Registry, error) {
	r := &Registry{store: store, now: now, process: rand.Uint64(), bySession: map[string]*Agent{}}
	saved, err := store.Agents()
	slices.SortFunc(saved, func(a, b *wire.Presence) int { return cmp.Compare(a.GetUnixNanos(), b.GetUnixNanos()) })
	for _, p := range saved {
		a := fromWire(store.Name(), p, now().Sub(time.Unix(0, p.GetUnixNanos())))
		if a.state == pb.AgentState_AGENT_STATE_WORKING { // its turn has probably ended since
			a.state = pb.AgentState_AGENT_STATE_IDLE
		}
		r.putOwn(a)
	}
	return r, err
}

// Report records a report that has been checked. An identity without a tool keeps what was reported last.
func (r *Registry) Report(id Identity, state pb.AgentState, ttl time.Duration) *Agent {
	r.mu.Lock()
	id = id.redacted(r.applyRedactions())
	a := &Agent{Identity: id, Sled: r.store.Name(), Reported: time.Now(), state: state, ttl: ttl}
	last := r.bySession[id.Session]
	if last != nil && id.Tool == "" {
		a.Identity = last.Identity
	}
	switch {
	case id.Name != "":
		a.Name = id.Name
	case last != nil:
		a.Name = last.Name
	default:
		a.Name = r.unusedName(id.Session)
	}
	ended := func(a *Agent) bool { return a.state == pb.AgentState_AGENT_STATE_GONE }
	save := last == nil || last.Identity != a.Identity || ended(last) != ended(a) || time.Since(last.saved) >= saveEvery
	var forgotten []string
	if save {
		a.saved, forgotten = a.Reported, r.forgetOwn()
	} else {
		a.saved = last.saved
	}
	r.putOwn(a)
	r.mu.Unlock()
	r.changed.Fire()
	if save {
		record := a.toWire()
		record.UnixNanos, record.AgeNanos = r.now().UnixNano(), 0
		_ = r.store.SaveAgent(record, forgotten) // presence must go on while the disk is full
	}
	return a
}

func (r *Registry) putOwn(a *Agent) {
	r.own = slices.DeleteFunc(r.own, func(old *Agent) bool { return old.Session == a.Session })
	r.own = append(r.own, a)
	r.put(a)
	a.process, a.number = r.process, a.version
}

func (r *Registry) put(a *Agent) {
	r.version++
	a.version = r.version
	r.bySession[a.Session] = a
	r.arrivals = append(r.arrivals, a)
	if len(r.arrivals) > 2*len(r.bySession) {
		r.arrivals = slices.DeleteFunc(r.arrivals, func(old *Agent) bool { return r.bySession[old.Session] != old })
	}
}

// forgetOwn makes room for one more of this node's agents, and returns the sessions that it has dropped.
func (r *Registry) forgetOwn() (sessions []string) {
	for len(r.own) >= maxPerSled || len(r.own) > 0 && time.Since(r.own[0].Reported) >= keepFor {
		oldest := r.own[0]
		r.own = r.own[1:]
		sessions = append(sessions, oldest.Session)
		if r.bySession[oldest.Session] == oldest {
			delete(r.bySession, oldest.Session)
		}
	}
	return sessions
}

// Changed is closed when a report next arrives.
func (r *Registry) Changed() <-chan struct{} { return r.changed.Next() }

// Since returns up to most of the reports that arrived after a version and that send accepts, and the
// version to go on from. relayed says that a report came through a hub.
func (r *Registry) Since(
	version uint64, most int, send func(sled string, relayed bool) bool,
) (reports []*wire.Presence, last uint64) {
	r.lockToRead()
	defer r.mu.RUnlock()
	first, _ := slices.BinarySearchFunc(r.arrivals, version+1, func(a *Agent, v uint64) int {
		return cmp.Compare(a.version, v)
	})
	for _, a := range r.arrivals[first:] {
		if len(reports) == most {
			break
		}
		version = a.version
		if r.bySession[a.Session] != a || !send(a.Sled, a.relayed) {
			continue
		}
		report := a.toWire()
		report.Process, report.Number = a.process, a.number
		if a.Sled != r.store.Name() {
			report.Sled = a.Sled
		}
		reports = append(reports, report)
	}
	return reports, version
}

// Merge takes in reports that were made to another sled. That is the sender, unless a report names one.
func (r *Registry) Merge(sender string, reports []*wire.Presence) error {
	defer r.changed.Fire()
	r.mu.Lock()
	defer r.mu.Unlock()
	rules := r.applyRedactions()
	grown := map[string][]*Agent{}
	defer r.forgetOthers(grown)
	for _, p := range reports {
		a := fromWire(cmp.Or(p.GetSled(), sender), p, time.Duration(p.GetAgeNanos()))
		a.relayed = a.Sled != sender
		_, nameErr := scope.SledName(a.Sled)
		if err := cmp.Or(a.Check(), nameErr); err != nil {
			return fmt.Errorf("%w report of an agent: %w", wire.ErrMalformed, err)
		}
		a.Identity = a.redacted(rules)
		last := r.bySession[a.Session]
		if last == nil {
			grown[a.Sled] = nil
		}
		if a.Sled != r.store.Name() && (last == nil || a.replaces(last)) {
			r.put(a)
		}
	}
	return nil
}

// replaces reports whether a is later than another report of its session.
func (a *Agent) replaces(last *Agent) bool {
	switch {
	case a.Sled != last.Sled:
		return a.Reported.After(last.Reported)
	case a.process != last.process:
		return true
	}
	// Reports that take different ways can overtake each other.
	return a.number > last.number || a.number == last.number && !a.relayed
}

// forgetOthers drops the other sleds' old agents, and those past one sled's share. grown has a
// key for each sled that has new agents.
func (r *Registry) forgetOthers(grown map[string][]*Agent) {
	if len(grown) == 0 {
		return
	}
	for session, a := range r.bySession {
		if time.Since(a.Reported) >= keepFor {
			delete(r.bySession, session)
		} else if ofSled, ok := grown[a.Sled]; ok {
			grown[a.Sled] = append(ofSled, a)
		}
	}
	for _, ofSled := range grown {
		if len(ofSled) > maxPerSled {
			slices.SortFunc(ofSled, latestFirst)
			for _, a := range ofSled[maxPerSled:] {
				delete(r.bySession, a.Session)
			}
		}
	}
}

func latestFirst(a, b *Agent) int { return b.Reported.Compare(a.Reported) }

// OfSession returns a session's agent, or nil.
func (r *Registry) OfSession(session string) *Agent {
	r.lockToRead()
	defer r.mu.RUnlock()
	return r.bySession[session]
}

// NameOf returns the name of a session's agent, or "".
func (r *Registry) NameOf(session string) string {
	if a := r.OfSession(session); a != nil {
		return a.Name
	}
	return ""
}

// All returns the agents, in no order.
func (r *Registry) All() []*Agent {
	r.lockToRead()
	defer r.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(r.bySession)), func(a *Agent) bool {
		return time.Since(a.Reported) >= keepFor
	})
}

// Named returns the agent with a name, in any case, or nil. A name that the user sets passes from
// one conversation to the next, so of several agents it prefers one that is not gone, and then the
// one that reported last.
func (r *Registry) Named(name string) *Agent {
	named := slices.DeleteFunc(r.All(), func(a *Agent) bool { return !strings.EqualFold(a.Name, name) })
	slices.SortFunc(named, latestFirst)
	if len(named) == 0 {
		return nil
	}
	return named[max(0, slices.IndexFunc(named, func(a *Agent) bool { return !a.Gone() }))]
}
