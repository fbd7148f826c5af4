package conversation

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/prompt/recall"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Search answers SearchMessages, from this replica alone.
func (s *Service) Search(ctx context.Context, req *pb.SearchMessagesRequest) (*pb.SearchMessagesResponse, error) {
	size, err := paging.Size(req.GetPageSize(), 1000)
	if err != nil {
		return nil, err
	}
	query, err := recall.ParseQuery(req.GetQuery())
	if err != nil {
		return nil, fault.Invalid("query", "%v", err)
	}
	log, end, err := s.lockPage(ctx, req.GetSession(), "", req.GetPageToken())
	if err != nil {
		return nil, err
	}
	matches, next, err := s.unlockToScan(ctx, log).Search(ctx, query, end, size)
	if err != nil {
		return nil, status(err)
	}
	resp := &pb.SearchMessagesResponse{}
	for _, match := range matches {
		m := describeStored(match.Stored)
		m.Rewound = match.Rewound
		resp.Matches = append(resp.Matches, &pb.MessageMatch{Message: m, Excerpt: match.Excerpt})
	}
	if next > 0 {
		resp.NextPageToken = log.pageToken(next)
	}
	return resp, nil
}

// Recall answers Recall, from this replica alone.
func (s *Service) Recall(ctx context.Context, req *pb.RecallRequest) (*pb.RecallResponse, error) {
	log, _, err := s.lockPage(ctx, req.GetSession(), "", "")
	if err != nil {
		return nil, err
	}
	text, err := s.unlockToScan(ctx, log).Answer(ctx, req.GetArguments())
	if err != nil {
		return nil, status(err)
	}
	return &pb.RecallResponse{Text: text}, nil
}

// unlockToScan unlocks a branch's session, and returns the branch as an archive to search.
func (s *Service) unlockToScan(ctx context.Context, b branch) recall.Archive {
	log := unlockedBranch{branch: b, service: s, key: b.entity.Key(), generation: b.entity.Generation}
	b.entity.Unlock()
	return recall.Archive{Log: log, Allow: func(sleds []string) error { return checkSledsAllowed(ctx, sleds) }}
}

// unlockedBranch locks its session only for each Read, so that a long scan does not hold up the conversation.
type unlockedBranch struct {
	branch
	service    *Service
	key        entity.Key
	generation uint64
}

func (u unlockedBranch) Read(from, to uint64, fn func(uint64, []byte) error) error {
	x, err := u.service.store.Lock(u.ctx, u.key)
	if err != nil {
		return err
	}
	defer x.Unlock()
	if x.Generation != u.generation {
		return fault.New(codes.Aborted, "the session was deleted during the search")
	}
	u.entity = x
	return u.branch.Read(from, to, fn)
}
