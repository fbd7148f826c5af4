package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"google.golang.org/grpc"

	"github.com/sledmesh/sledmesh/internal/wire/codec"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The floor row is append-1 with a gRPC server that does nothing but write and
// sync, over a stream: about the best that any store behind gRPC could do.

// syncServer writes each event's text over a file of a fixed size, which is the cheapest sync.
type syncServer struct {
	pb.UnimplementedEventServiceServer
	path string
}

func newSyncServer(path string) *grpc.Server {
	server := grpc.NewServer(grpc.StaticStreamWindowSize(codec.Window))
	pb.RegisterEventServiceServer(server, syncServer{path: path})
	return server
}

func (s syncServer) StreamAppendEvents(stream pb.EventService_StreamAppendEventsServer) error {
	const size = 4 << 20
	file, err := os.Create(s.path)
	if err != nil {
		return err
	}
	defer file.Close()
	for range size / 4096 {
		if _, err := file.Write(make([]byte, 4096)); err != nil {
			return err
		}
	}
	for at := int64(0); ; at = (at + eventBytes) % (size - eventBytes) {
		req, err := stream.Recv()
		if err != nil {
			return err
		}
		if _, err := file.WriteAt([]byte(payloadOf(req.GetCalls()[0].GetEvents()[0])), at); err != nil {
			return err
		}
		if err := syscall.Fdatasync(int(file.Fd())); err != nil {
			return fmt.Errorf("sync: %w", err)
		}
		if err := stream.Send(&pb.StreamAppendEventsResponse{}); err != nil {
			return err
		}
	}
}

func (l *lab) floorRow() ([]figure, error) {
	p, conn, err := l.startSelf(filepath.Join(l.scratch, "floor"), grpc.WithStaticStreamWindowSize(codec.Window))
	if err != nil {
		return nil, err
	}
	stream, err := pb.NewEventServiceClient(conn).StreamAppendEvents(l.ctx)
	if err != nil {
		return nil, err
	}
	w := work{
		call: func(_, n int) error {
			calls := []*pb.AppendEventsRequest{{Events: eventsFrom(n, 1)}}
			err := stream.Send(&pb.StreamAppendEventsRequest{Calls: calls})
			if err == nil {
				_, err = stream.Recv()
			}
			return err
		},
		check: func([]int) error { return nil }, // it keeps nothing
	}
	systems, err := l.systems(1)
	if err != nil {
		return nil, err
	}
	floor := contender{"gRPC and a sync", []*process{p}, func(int) (work, error) { return w, nil }}
	contenders := []contender{systems[0].appending(1, 1), floor}
	for _, peer := range systems[1:] {
		contenders = append(contenders, peer.appending(1, 1))
	}
	return l.race("", 1, 1, contenders)
}
