package session

import (
	"context"
	"time"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// waitForNews answers q as soon as its block is not empty, or when its wait is over.
func (s *Service) waitForNews(ctx context.Context, q *Query) (resp *pb.AssemblePromptContextResponse, err error) {
	timeUp := time.NewTimer(q.GetWait().AsDuration())
	defer timeUp.Stop()
	for {
		storeChanged := s.store.Changed()
		peersChanged := s.peers.Changed()
		if resp == nil || s.mayHaveNews(ctx, q) {
			resp, err = s.answer(ctx, q)
			if err != nil || resp.GetText() != "" {
				return resp, err
			}
		}
		select {
		case <-storeChanged:
		case <-peersChanged:
		case <-timeUp.C:
			return resp, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// mayHaveNews saves a waiting call a hand-over and a write when no sled in its scope has news.
func (s *Service) mayHaveNews(ctx context.Context, q *Query) bool {
	st, err := s.store.Peek(entity.SessionKey(q.GetSession()))
	return err != nil || s.events.Backlog(ctx, q.scopeIn(&st), s.marksFor(q, &st)).Count > 0
}
