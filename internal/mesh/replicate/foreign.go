package replicate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// In a merge the higher generation of a session or persona erases the lower. Between
// two clusters that would lose one that nobody deleted. So a node that changes cluster
// leaves its deletions behind, and is refused if anything that it holds would clash.

// trialBytes keeps a request within what the peer port takes from a stranger.
const trialBytes = 48 << 10

// tryEntities has the inviter check this node's entities. It changes nothing, and returns the deleted ones.
func (r *Replicator) tryEntities(ctx context.Context, t roster.Token, application *wire.AdoptRequest) ([]store.Key, error) {
	live, deleted, err := r.Store.Generations()
	for err == nil && len(live) > 0 {
		trial, n := proto.CloneOf(application), 0
		for size := proto.Size(trial); n < len(live) && (n == 0 || size < trialBytes); n++ {
			size += proto.Size(live[n]) + 3
		}
		trial.Trial, live = live[:n], live[n:]
		_, err = r.Transport.Adopt(ctx, t, trial)
	}
	return deleted, err
}

// checkTrial answers tryEntities.
func (r *Replicator) checkTrial(req *wire.AdoptRequest) error {
	var names []string
	for _, theirs := range req.GetTrial() {
		key, err := store.CheckKey(theirs.GetKey())
		if err != nil {
			return err
		}
		if clash, err := r.Store.Clashes(key, theirs.GetGeneration()); err != nil {
			return err
		} else if clash && key == store.SessionKey(key.ID()) {
			names = append(names, fmt.Sprintf("session %q", key.ID()))
		} else if clash {
			names = append(names, fmt.Sprintf("persona %q", key.ID()))
		}
	}
	if len(names) == 0 {
		return nil
	}
	if len(names) > 10 {
		names = slices.Replace(names, 10, len(names), "and more")
	}
	return fault.New(codes.FailedPrecondition, "sled %q and the cluster have both used these names, and deleted them a different number of times, so joining would erase one side's: %s; save what you need of them, delete them on %[1]q, and join again",
		req.GetName(), strings.Join(names, ", "))
}
