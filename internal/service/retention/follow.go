package retention

import (
	"sync/atomic"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/store"
)

// Follower hands a store what the roster says about retention.
type Follower struct {
	Store interface {
		SetRedactions(r store.Redactor, digest uint64)
		SetForgotten(*forgotten.List)
	}
	rules atomic.Pointer[redaction.Rules]

	// Only Follow touches these. Records are only ever added, so their count tells whether they have changed.
	started bool
	digest  uint64
	records int
}

// Follow takes each View of the roster in turn, before anything else can act on it.
func (f *Follower) Follow(v *roster.View) {
	if digest := v.RedactionsDigest(); digest != f.digest || !f.started {
		rules := redaction.New(v.Redactions())
		f.Store.SetRedactions(rules, digest)
		f.rules.Store(rules)
		f.digest, f.started = digest, true
	}
	if records := v.ForgottenSleds(); len(records) != f.records {
		f.Store.SetForgotten(forgotten.NewList(records))
		f.records = len(records)
	}
}

// Redactions returns the cluster's redactions.
func (f *Follower) Redactions() *redaction.Rules { return f.rules.Load() }
