package replicate

import (
	"context"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/feature"
)

// pruneThreshold is how many deleted names, or retired members, it takes before pruning is worth its price.
// The price is that the cluster can no longer go back to the first release.
const pruneThreshold = 64

// Edit changes the document of a session or persona, which the caller has locked. Once the document
// holds many deleted names, new names are written so that they can be pruned.
func (r *Replicator) Edit(ctx context.Context, doc crdt.Doc, edits map[string][]byte) (crdt.Doc, error) {
	if deletedNames(doc) >= pruneThreshold && r.tryPruning(ctx) {
		return doc.SetAs(r.instance, edits)
	}
	return doc.Set(edits)
}

func deletedNames(doc crdt.Doc) int { return len(slices.Collect(doc.Deleted())) }

// tryPruning reports whether pruning is in use, and starts to use it if every member supports it.
func (r *Replicator) tryPruning(ctx context.Context) bool {
	for _, m := range r.Roster.View().Peers() {
		if !slices.Contains(m.Features, feature.Pruning) {
			return false // without asking the members at every edit
		}
	}
	return slices.Contains(r.Roster.Supported(), feature.Pruning) && r.UseFeature(ctx, feature.Pruning) == nil
}

// pruneLoop starts pruning when a deletion or a retirement leaves the roster at the threshold or past it.
// What the roster held at the start is no reason, so that an upgrade alone can always be undone.
func (r *Replicator) pruneLoop() {
	names, members := goneFrom(r.Roster.View())
	for {
		changed := r.Roster.Changed()
		oldNames, oldMembers := names, members
		names, members = goneFrom(r.Roster.View())
		if names > max(oldNames, pruneThreshold-1) || members > max(oldMembers, pruneThreshold-1) {
			r.tryPruning(r.ctx)
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
			return
		}
	}
}

// goneFrom counts a roster's deleted names and retired members.
func goneFrom(v *roster.View) (names, members int) {
	for _, m := range v.Members {
		if !m.Active() {
			members++
		}
	}
	return deletedNames(v.Doc), members
}
