package work

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/claim"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// A claim's time is not measured by any wall clock. Each node counts it on its own monotonic clock,
// from the moment at which it first saw the claim's latest renewal. That moment is never before the
// renewal was made. So a wrong clock, a slow link or a restart can only make a claim last longer.

// entry is one version of a claim, as this node sees it. It is never changed in place.
type entry struct {
	*wire.Claim
	// name is the printed name of its story, or "".
	name     string
	globs    []claim.Glob
	deadline time.Time
	// seen is when this version arrived.
	seen time.Time
}

func newEntry(c *wire.Claim, now time.Time) *entry {
	e := &entry{Claim: c, seen: now, deadline: now.Add(time.Duration(c.GetTtlNanos()))}
	if c.GetStory() != "" {
		e.name = model.PrintedName(c.GetProject(), c.GetStory())
	}
	for _, glob := range c.GetPaths() {
		e.globs = append(e.globs, claim.NewGlob(glob))
	}
	return e
}

func (e *entry) ended() bool { return e.GetEnd() != wire.ClaimEnd_CLAIM_END_UNSPECIFIED }

func (e *entry) live(now time.Time) bool { return !e.ended() && now.Before(e.deadline) }

// renewable reports whether the claim holds, or has only lapsed. Whoever claims the same removes a lapsed claim.
func (e *entry) renewable() bool { return !e.ended() || e.GetEnd() == wire.ClaimEnd_CLAIM_END_LAPSED }

// duplicates reports whether two entries are versions of one claim that cover the same. Versions with
// different paths are parts of the claim, and each holds or loses by itself.
func (e *entry) duplicates(other *entry) bool {
	return e.GetId() == other.GetId() && slices.Equal(e.GetPaths(), other.GetPaths())
}

// overlaps reports whether two entries of one table cover the same story, or could cover the same file.
func (e *entry) overlaps(other *entry) bool {
	if e.globs == nil {
		return e.GetStory() == other.GetStory()
	}
	for _, glob := range e.globs {
		if slices.ContainsFunc(other.globs, glob.Overlaps) {
			return true
		}
	}
	return false
}

// table is the claims on one project's stories, or on one repository's paths. It is never changed in place.
type table struct {
	key     entity.Key
	entries []*entry // in the order of claim.CompareVersions
	// rivals are the pairs that have not ended, and of which only one can stay. They come from a
	// partition. Duplicates are rivals too.
	rivals [][2]*entry
}

// with returns the table that holds claims, and keeps what t knows of them.
func (t *table) with(claims []*wire.Claim, now time.Time) *table {
	next := &table{key: t.key, entries: make([]*entry, len(claims))}
	var added []*entry
	removed := map[*entry]bool{}
	old := t.entries
	for i, c := range claims {
		for len(old) > 0 && claim.CompareVersions(old[0].Claim, c) < 0 {
			removed[old[0]], old = true, old[1:]
		}
		if len(old) > 0 && claim.CompareVersions(old[0].Claim, c) == 0 && sameText(old[0].Claim, c) {
			next.entries[i], old = old[0], old[1:]
			continue
		}
		next.entries[i] = newEntry(c, now)
		added = append(added, next.entries[i])
	}
	for _, e := range old {
		removed[e] = true
	}
	keepDeadlines(added, removed)
	next.rivals = slices.DeleteFunc(slices.Clone(t.rivals), func(p [2]*entry) bool {
		return removed[p[0]] || removed[p[1]]
	})
	next.findRivals(added)
	return next
}

// sameText is false for two copies of one version of which one has been redacted.
func sameText(a, b *wire.Claim) bool {
	return a == b || a.GetStory() == b.GetStory() && a.GetProject() == b.GetProject() && a.GetAgent() == b.GetAgent() &&
		a.GetRepository() == b.GetRepository() && a.GetRequestId() == b.GetRequestId() &&
		slices.Equal(a.GetPaths(), b.GetPaths())
}

// keepDeadlines gives a new version its claim's old deadline, unless the version is a renewal.
func keepDeadlines(added []*entry, removed map[*entry]bool) {
	deadlines := map[uint64]time.Time{}
	for e := range removed {
		deadlines[e.GetRenewal()] = e.deadline
	}
	for _, e := range added {
		if deadline, known := deadlines[e.GetRenewal()]; known {
			e.deadline = deadline
		}
		if e.ended() && e.deadline.After(e.seen) {
			e.deadline = e.seen
		}
	}
}

func (t *table) findRivals(added []*entry) {
	for _, e := range added {
		if e.ended() {
			continue
		}
		for _, other := range t.entries {
			if other == e && len(added) == len(t.entries) {
				break // the later entries will each be compared with this one
			}
			if other == e || other.ended() {
				continue
			}
			if e.duplicates(other) || e.GetSession() != other.GetSession() && e.overlaps(other) {
				t.rivals = append(t.rivals, [2]*entry{e, other})
			}
		}
	}
}

// losers returns the live entries that lose to another, each with its winner.
func (t *table) losers(now time.Time) map[*entry]*entry {
	if len(t.rivals) == 0 {
		return nil
	}
	pairs := slices.Clone(t.rivals)
	for i, p := range pairs {
		if outranks(p[1], p[0]) {
			pairs[i] = [2]*entry{p[1], p[0]}
		}
	}
	slices.SortFunc(pairs, func(a, b [2]*entry) int { return claim.CompareRanks(a[0].Claim, b[0].Claim) })
	losers := map[*entry]*entry{}
	for _, p := range pairs {
		if winner, loser := p[0], p[1]; winner.live(now) && loser.live(now) && losers[winner] == nil {
			losers[loser] = winner
		}
	}
	return losers
}

func outranks(a, b *entry) bool { return claim.CompareRanks(a.Claim, b.Claim) < 0 }

// holding returns a test of whether one of t's entries holds at a moment.
func (t *table) holding(now time.Time) func(*entry) bool {
	losers := t.losers(now)
	return func(e *entry) bool { return e.live(now) && losers[e] == nil }
}

// tables holds every table that has claims.
type tables struct {
	mu    sync.RWMutex
	byKey map[entity.Key]*table
	// sweepDue wakes Run.
	sweepDue chan struct{}
	// redactedBy has been applied to all the tables.
	redactedBy *redaction.Rules
	redactions redaction.Source
}

// lockToRead takes the read lock, once the tables are redacted by the rules in force.
func (ts *tables) lockToRead() {
	ts.mu.RLock()
	if ts.redactedBy == ts.redactions.Rules() {
		return
	}
	ts.mu.RUnlock()
	ts.mu.Lock()
	ts.redactedBy = ts.redactions.Rules()
	for _, t := range ts.byKey {
		ts.put(t)
	}
	ts.mu.Unlock()
	ts.mu.RLock()
}

// put keeps a table, as redacted. It drops one that is empty, or whose key holds a redacted text, as the
// store does. The caller holds ts.mu.
func (ts *tables) put(t *table) {
	if rules := ts.redactedBy; rules != nil {
		claims := &wire.Claims{}
		for _, e := range t.entries {
			claims.Claims = append(claims.Claims, e.Claim)
		}
		if t.key.Redacted(rules.Name) != t.key {
			t = &table{key: t.key}
		} else if redacted := rules.Claims(claims); redacted != claims {
			t = t.with(redacted.GetClaims(), time.Now())
		}
	}
	ts.byKey[t.key] = t
	if len(t.entries) == 0 {
		delete(ts.byKey, t.key)
	}
}

// get returns an empty table for an unknown key.
func (ts *tables) get(key entity.Key) *table {
	ts.lockToRead()
	defer ts.mu.RUnlock()
	if t := ts.byKey[key]; t != nil {
		return t
	}
	return &table{key: key}
}

func (ts *tables) all() []*table {
	ts.lockToRead()
	defer ts.mu.RUnlock()
	return slices.Collect(maps.Values(ts.byKey))
}

// update takes in a table that is on disk. The caller has locked its entity.
func (ts *tables) update(key entity.Key, claims *wire.Claims) {
	t := ts.get(key).with(claims.GetClaims(), time.Now())
	ts.mu.Lock()
	first := len(ts.byKey) == 0
	ts.put(t)
	ts.mu.Unlock()
	if first || len(t.rivals) > 0 {
		select {
		case ts.sweepDue <- struct{}{}:
		default:
		}
	}
}
