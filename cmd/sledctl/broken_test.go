//go:build unix

package main

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// broken is a node that fails half-way: it breaks off a backup, and passes on a
// real node's answer to a peek but hangs on the commit.
type broken struct {
	pb.UnimplementedClusterServiceServer
	pb.UnimplementedSessionServiceServer
	real *nodetest.Node
}

func brokenNode(t *testing.T, behind *nodetest.Node) string {
	return serveSessions(t, broken{real: behind})
}

func serveSessions(t *testing.T, sessions pb.SessionServiceServer) string {
	l, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	pb.RegisterClusterServiceServer(server, broken{})
	pb.RegisterSessionServiceServer(server, sessions)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
	return l.Addr().String()
}

func (broken) GetNode(context.Context, *pb.GetNodeRequest) (*pb.GetNodeResponse, error) {
	return &pb.GetNodeResponse{Name: "broken"}, nil
}

func (broken) Backup(_ *pb.BackupRequest, stream pb.ClusterService_BackupServer) error {
	_ = stream.Send(&pb.BackupResponse{Data: []byte("half")})
	return status.Error(codes.Internal, "the disk failed")
}

func (b broken) AssemblePromptContext(ctx context.Context, req *pb.AssemblePromptContextRequest) (*pb.AssemblePromptContextResponse, error) {
	return b.real.SessionClient.AssemblePromptContext(ctx, req)
}

func (broken) Commit(ctx context.Context, _ *pb.CommitRequest) (*pb.CommitResponse, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

// backlogged is a node on which reading a backlog misses any deadline. The rest works.
type backlogged struct{ broken }

func (b backlogged) AssemblePromptContext(ctx context.Context, req *pb.AssemblePromptContextRequest) (*pb.AssemblePromptContextResponse, error) {
	if req.GetCursor() == "" {
		return nil, status.FromContextError(context.DeadlineExceeded).Err()
	}
	return b.broken.AssemblePromptContext(ctx, req)
}

func (b backlogged) Commit(ctx context.Context, req *pb.CommitRequest) (*pb.CommitResponse, error) {
	return b.real.SessionClient.Commit(ctx, req)
}

// silentNode takes connections and never answers, like a frozen process.
func silentNode(t testing.TB) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	return l.Addr().String()
}
