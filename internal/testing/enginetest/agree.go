package enginetest

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Agree reports whether two members hold the same. An outbound-only one may lack any session.
func Agree(a, b *node.Engine) bool { return Difference(a, b) == "" }

// Difference names one thing in which two members do not Agree, or is "".
func Difference(a, b *node.Engine) string {
	var ofA, ofB wire.Status
	switch err := cmp.Or(proto.Unmarshal(a.Peers.Beacon(), &ofA), proto.Unmarshal(b.Peers.Beacon(), &ofB)); {
	case err != nil:
		return err.Error()
	case ofA.GetLogsDigest() != ofB.GetLogsDigest():
		return fmt.Sprintf("their logs: %s against %s", describeLogs(a), describeLogs(b))
	case ofA.GetRosterHash() != ofB.GetRosterHash():
		return "their rosters"
	case ofA.GetEntitiesDigest() == ofB.GetEntitiesDigest():
		return ""
	}
	return cmp.Or(entityLacking(a, b), entityLacking(b, a))
}

func describeLogs(e *node.Engine) string {
	return fmt.Sprintf("heads %v, floors %v, story floors %v, forgotten %v",
		e.Store.Heads(), e.Store.Floors(), e.Store.StoryFloors(), e.Store.ForgottenHeads())
}

// entityLacking names an entity of other's of which holder should have the same copy, and has not.
func entityLacking(holder, other *node.Engine) (found string) {
	partial := holder.Roster.View().Self.OutboundOnly()
	err := other.Store.EachRecord(func(key entity.Key, _ *wire.SessionState) {
		// Unlike Store.Hash, Export does not show a write that callers cannot see yet.
		ours, ourErr := holder.Store.Export(key, false)
		theirs, theirErr := other.Store.Export(key, false)
		mayLack := ours.GetHash() == 0 && partial && key.IsSession()
		if ourErr != nil || theirErr != nil || ours.GetHash() != theirs.GetHash() && !mayLack {
			found = fmt.Sprintf("%q: %v against %v", key, ours, theirs)
		}
	})
	if err != nil {
		return err.Error()
	}
	return found
}
