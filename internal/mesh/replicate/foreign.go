package replicate

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// A merge lets the higher generation of a session or persona erase the lower one. Generations count
// deletions within one cluster. So when a node joins another cluster, a merge could erase something
// that nobody deleted. To prevent that, the node forgets its own deletions, and the join is refused
// if any of its live entities clashes with the cluster's.

// trialBytes keeps a request within what the peer port takes from a caller that is not a member.
const trialBytes = 48 << 10

// checkEntitiesWithInviter has the inviter look for clashes with this node's live entities.
// It changes nothing, and returns the keys of the deleted ones.
func (r *Replicator) checkEntitiesWithInviter(
	ctx context.Context, invite roster.Token, application *wire.AdoptRequest,
) (deleted []entity.Key, err error) {
	var live []*wire.Generation
	err = r.Store.EachRecord(func(key entity.Key, record *wire.SessionState) {
		if record.GetExists() {
			live = append(live, &wire.Generation{Key: string(key), Generation: record.GetGeneration()})
		} else if record.GetGeneration() > 0 {
			deleted = append(deleted, key)
		}
	})
	for err == nil && len(live) > 0 {
		trial, n := proto.CloneOf(application), 0
		for size := proto.Size(trial); n < len(live) && (n == 0 || size < trialBytes); n++ {
			size += proto.Size(live[n]) + 3
		}
		trial.Trial, live = live[:n], live[n:]
		_, err = r.Transport.Adopt(ctx, invite, trial)
	}
	return deleted, err
}

// checkTrial is the inviter's side of checkEntitiesWithInviter.
func (r *Replicator) checkTrial(req *wire.AdoptRequest) error {
	var names []string
	for _, theirs := range req.GetTrial() {
		key, err := entity.ParseKey(theirs.GetKey())
		if err != nil {
			return err
		}
		ours, err := r.Store.Peek(key)
		if err != nil {
			return err
		}
		if ours.ClashesWith(theirs.GetGeneration()) {
			names = append(names, key.Describe())
		}
	}
	if len(names) == 0 {
		return nil
	}
	if len(names) > 10 {
		names = slices.Replace(names, 10, len(names), "and more")
	}
	return fault.New(codes.FailedPrecondition,
		"sled %q and the cluster have both used these names, and deleted them a different number of times, "+
			"so joining would erase one side's: %s; save what you need of them, delete them on %[1]q, and join again",
		req.GetName(), strings.Join(names, ", "))
}

// forgetDeletion turns a deleted entity into one that was never written.
func (r *Replicator) forgetDeletion(ctx context.Context, key entity.Key) error {
	x, err := r.Store.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer x.Unlock()
	if !x.Exists {
		x.Reset(entity.State{})
	}
	return r.Store.Save(x)
}
