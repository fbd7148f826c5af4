package api

import (
	"context"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type eventService struct {
	pb.UnimplementedEventServiceServer
	*Server
}

func (s *eventService) AppendEvents(
	ctx context.Context, req *pb.AppendEventsRequest,
) (*pb.AppendEventsResponse, error) {
	return s.opts.Events.Append(ctx, req)
}

func (s *eventService) StreamAppendEvents(stream pb.EventService_StreamAppendEventsServer) error {
	return eachRequest(s.Server, stream, func(req *pb.StreamAppendEventsRequest) error {
		return s.appendFrame(stream, req.GetCalls())
	})
}

// appendFrame answers one message of the stream, which carries several append calls.
func (s *eventService) appendFrame(
	stream pb.EventService_StreamAppendEventsServer, calls []*pb.AppendEventsRequest,
) error {
	events := 0
	for _, call := range calls {
		events += max(len(call.GetEvents()), 1)
	}
	if events > model.MaxBatch && len(calls) > 1 {
		return fault.Invalid("calls", "hold %d events in all; the limit is %d", events, model.MaxBatch)
	}
	resp := &pb.StreamAppendEventsResponse{Outcomes: make([]*pb.AppendOutcome, len(calls))}
	all := make([]pb.AppendOutcome, len(calls))
	unary := s.methods[pb.EventService_AppendEvents_FullMethodName]
	caller := grant.From(stream.Context())
	allowed := caller.Rate.Available(len(calls))
	caller.Rate.Spend(allowed)
	succeeded := 0
	for i, outcome := range s.opts.Events.AppendAll(stream.Context(), calls[:allowed]) {
		resp.Outcomes[i] = &all[i]
		all[i].Response = outcome.Response
		if outcome.Err == nil {
			succeeded++
		} else {
			resp.Outcomes[i].Error = fault.ToProto(s.finish(unary, caller, outcome.Err))
		}
	}
	for i := allowed; i < len(calls); i++ {
		resp.Outcomes[i] = &pb.AppendOutcome{Error: fault.ToProto(s.finish(unary, caller, s.overRate(caller)))}
	}
	unary.ok.Add(float64(succeeded))
	return stream.Send(resp)
}

func (s *eventService) ListEvents(ctx context.Context, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	return s.opts.Events.List(ctx, req)
}

func (s *eventService) WatchEvents(req *pb.WatchEventsRequest, stream pb.EventService_WatchEventsServer) error {
	ctx, cancel := s.untilStop(stream.Context())
	defer cancel()
	return s.opts.Events.Watch(ctx, req, stream.Send)
}

func (s *eventService) ListStories(ctx context.Context, req *pb.ListStoriesRequest) (*pb.ListStoriesResponse, error) {
	return s.opts.Events.Stories(ctx, req)
}
