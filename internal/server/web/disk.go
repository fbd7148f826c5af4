package web

import (
	"context"
	"time"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// diskRest is how long the disk's page rests between looks, each of which plans a whole pass.
const diskRest = 3 * time.Second

// diskView is what takes the node's disk, the policy, and the redactions.
type diskView struct {
	*api
	read time.Time
}

func (v *diskView) refresh(ctx context.Context, _ []*pb.Sled) (panels, error) {
	if time.Since(v.read) < diskRest {
		return nil, nil
	}
	resp, err := v.retention.GetRetention(ctx, &pb.GetRetentionRequest{})
	v.read = time.Now()
	return panels{"retention": message{resp}}, err
}
