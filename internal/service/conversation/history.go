package conversation

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// historyStep is how many records are read at a time. A log can be read only forwards, so
// ListUsage goes back in steps.
const historyStep = 32

// ListUsage answers ListUsage, from this replica alone. It reads back from the
// end, so a page costs the same however long the transcript is.
func (s *Service) ListUsage(ctx context.Context, req *pb.ListUsageRequest) (*pb.ListUsageResponse, error) {
	size, err := paging.Size(req.GetPageSize(), 1000)
	if err != nil {
		return nil, err
	}
	log, end, err := s.lockPage(ctx, req.GetSession(), "", req.GetPageToken())
	if err != nil {
		return nil, err
	}
	defer log.entity.Unlock()
	if end == 0 || end > log.Len() {
		end = log.Len()
	}
	resp := &pb.ListUsageResponse{}
	for bytes := 0; end > 0 && bytes < pageBytes && len(resp.Entries) < size; {
		var entries []*pb.UsageEntry // one for each record; nil for the other kinds
		if err := log.Read(end-min(end, historyStep)+1, end, func(_ uint64, data []byte) error {
			entry, err := describeUsage(ctx, log, data)
			entries = append(entries, entry)
			bytes += len(data)
			return err
		}); err != nil {
			return nil, status(err)
		}
		if len(entries) == 0 {
			return nil, status(transcript.ErrDamaged)
		}
		for _, entry := range slices.Backward(entries) {
			if len(resp.Entries) == size {
				break
			}
			end--
			if entry != nil {
				resp.Entries = append(resp.Entries, entry)
			}
		}
	}
	if end > 0 {
		resp.NextPageToken = log.pageToken(end)
	}
	return resp, nil
}

// describeUsage returns a record as an entry, or nil if it is not one.
func describeUsage(ctx context.Context, log transcript.Log, data []byte) (*pb.UsageEntry, error) {
	r, body, err := transcript.Decode(data)
	switch {
	case err != nil:
		return nil, err
	case r.Usage != nil:
		u := r.Usage
		return &pb.UsageEntry{
			Time: timestamppb.New(time.UnixMilli(u.UnixMilli)), Model: u.Model,
			Report: describeVerdict(u.Usage, u.Verdict, u.Watch),
		}, nil
	case r.Compaction != nil:
		m, err := describe(ctx, log, r, body)
		return &pb.UsageEntry{Time: m.GetTime(), Compaction: m.GetCompaction()}, err
	}
	return nil, nil
}
