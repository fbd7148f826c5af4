package enginetest

import (
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Agree reports whether two members hold the same. An outbound-only one may lack any session.
func Agree(a, b *node.Engine) bool {
	var ofA, ofB wire.Status
	if proto.Unmarshal(a.Peers.Beacon(), &ofA) != nil || proto.Unmarshal(b.Peers.Beacon(), &ofB) != nil {
		return false
	}
	return ofA.GetLogsDigest() == ofB.GetLogsDigest() && ofA.GetRosterHash() == ofB.GetRosterHash() &&
		(ofA.GetEntitiesDigest() == ofB.GetEntitiesDigest() || holdsEntitiesOf(a, b) && holdsEntitiesOf(b, a))
}

// holdsEntitiesOf reports whether holder has the same copy of each entity of other's that it should have.
func holdsEntitiesOf(holder, other *node.Engine) bool {
	same, partial := true, holder.Roster.View().Self.OutboundOnly()
	err := other.Store.EachRecord(func(key entity.Key, _ *wire.SessionState) {
		// Unlike Store.Hash, Export does not show a write that callers cannot see yet.
		ours, ourErr := holder.Store.Export(key, false)
		theirs, theirErr := other.Store.Export(key, false)
		mayLack := ours.GetHash() == 0 && partial && key.IsSession()
		same = same && ourErr == nil && theirErr == nil && (ours.GetHash() == theirs.GetHash() || mayLack)
	})
	return same && err == nil
}
