package retention

import (
	"sync/atomic"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/store"
)

// Follower hands the roster's redactions to the store and to the services.
type Follower struct {
	Store interface {
		SetRedactions(r store.Redactor, digest uint64)
	}
	rules  atomic.Pointer[redaction.Rules]
	digest uint64 // only Follow touches it
}

// Follow takes each View of the roster in turn, before anything else can act on it.
func (f *Follower) Follow(v *roster.View) {
	if digest := v.RedactionsDigest(); digest != f.digest {
		rules := redaction.New(v.Redactions())
		f.Store.SetRedactions(rules, digest)
		f.rules.Store(rules)
		f.digest = digest
	}
}

// Redactions returns the cluster's redactions.
func (f *Follower) Redactions() *redaction.Rules { return f.rules.Load() }
