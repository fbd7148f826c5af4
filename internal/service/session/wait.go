package session

import (
	"cmp"
	"context"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// waitForNews answers q as soon as its block is not empty, or when its wait is over. Events that
// are not for it cause no work and no write meanwhile. Its last answer moves the marks over them.
func (s *Service) waitForNews(ctx context.Context, q *Query) (*pb.AssemblePromptContextResponse, error) {
	waiting, cancel := context.WithTimeout(ctx, q.GetWait().AsDuration())
	defer cancel()
	for {
		resp, again, err := s.answerAndWait(ctx, waiting, q)
		if err != nil || !again {
			return resp, err
		}
	}
}

// answerAndWait answers q. If the block is empty it then waits, and reports whether another answer may differ.
func (s *Service) answerAndWait(
	ctx, waiting context.Context, q *Query,
) (resp *pb.AssemblePromptContextResponse, again bool, err error) {
	edited, release := s.store.Edited(entity.SessionKey(q.GetSession()))
	defer release()
	resp, err = s.answer(ctx, q)
	if err != nil || resp.GetText() != "" || q.emptyRead == nil {
		return resp, false, err
	}
	last := q.emptyRead
	before := last.marks
	round, cancel := context.WithTimeout(waiting, cmp.Or(2*s.usePace(), maxWait)) // waiting is a use of the session
	defer cancel()
	last.marks, err = s.events.Wait(round, last.filter.Filter, last.marks, last.backlog, edited)
	switch {
	case ctx.Err() != nil:
		return nil, false, ctx.Err()
	case waiting.Err() != nil:
		return resp, !sameMarks(before, last.marks), nil
	case round.Err() != nil:
		return resp, true, nil
	default:
		return resp, true, err
	}
}
