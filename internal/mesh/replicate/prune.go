package replicate

import (
	"context"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/feature"
)

// crowd is how many deleted names, or retired members, it takes before pruning is worth its price.
// The price is that the cluster can no longer go back to the first release.
const crowd = 64

// Edit changes the document of a session or persona, which the caller has locked. Once the document
// is crowded with deleted names, new names are written so that they can be pruned.
func (r *Replicator) Edit(ctx context.Context, doc crdt.Doc, edits map[string][]byte) (crdt.Doc, error) {
	if crowded(doc) && r.tryPruning(ctx) {
		return doc.SetAs(r.instance, edits)
	}
	return doc.Set(edits)
}

func crowded(doc crdt.Doc) bool { return len(slices.Collect(doc.Deleted())) >= crowd }

// tryPruning reports whether pruning is in use, and starts to use it if every member supports it.
func (r *Replicator) tryPruning(ctx context.Context) bool {
	for _, m := range r.Roster.View().Peers() {
		if !slices.Contains(m.Features, feature.Pruning) {
			return false // without asking the members at every edit
		}
	}
	return slices.Contains(r.Roster.Supported(), feature.Pruning) && r.UseFeature(ctx, feature.Pruning) == nil
}

// pruneLoop starts pruning once the roster is crowded.
func (r *Replicator) pruneLoop() {
	for {
		changed := r.Roster.Changed()
		v := r.Roster.View()
		if crowded(v.Doc) || len(v.Members)-len(v.Peers()) > crowd {
			r.tryPruning(r.ctx)
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
			return
		}
	}
}
