// Package api serves package sledmesh.v1 over gRPC, and the same calls as
// HTTP/JSON. It only carries calls to the packages that answer them.
package api

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/test/bufconn"

	"github.com/sledmesh/sledmesh/internal/conversation"
	"github.com/sledmesh/sledmesh/internal/fault"
	"github.com/sledmesh/sledmesh/internal/feed"
	"github.com/sledmesh/sledmesh/internal/session"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// maxRequest holds the largest batch: 10,000 events with every field full.
	maxRequest = 64 << 20
	// drainTime is how long calls in flight have to finish when the node stops.
	drainTime = 3 * time.Second
)

// Options configures Serve.
type Options struct {
	Feed          *feed.Feed
	Sessions      *session.Service
	Conversations *conversation.Service
	// Join has this node adopted with an invite.
	Join func(ctx context.Context, token string) error
	// Notices returns what an operator should know about this node.
	Notices    func() []string
	GRPC, HTTP net.Listener
	Metrics    *prometheus.Registry
	Logger     *slog.Logger
}

// Server is a running API.
type Server struct {
	opts   Options
	health *health.Server
	// network answers gRPC clients. inner answers loopback, through which every
	// HTTP route makes its calls, so that both ways in pass the same interceptors.
	network, inner *grpc.Server
	loopback       *grpc.ClientConn
	http           *http.Server

	// stopping ends the calls that would otherwise go on: watches, streams and long polls.
	stopping context.Context
	stop     context.CancelFunc
	wg       sync.WaitGroup
}

// Serve starts to answer on both listeners, and closes them at Close.
func Serve(opts Options) (*Server, error) {
	s := &Server{opts: opts, health: health.NewServer()}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.network, s.inner = s.newGRPC(), s.newGRPC()

	pipe := bufconn.Listen(256 << 10)
	var err error
	s.loopback, err = grpc.NewClient("passthrough:///inner",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return pipe.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(4*maxRequest)))
	if err != nil {
		return nil, err
	}
	handler, err := s.routes()
	if err != nil {
		return nil, errors.Join(err, s.loopback.Close())
	}
	s.http = &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(opts.Logger.Handler(), slog.LevelDebug),
	}
	s.run(func() error { return s.network.Serve(opts.GRPC) })
	s.run(func() error { return s.inner.Serve(pipe) })
	s.run(func() error { return s.http.Serve(opts.HTTP) })
	return s, nil
}

func (s *Server) run(serve func() error) {
	s.wg.Go(func() {
		if err := serve(); err != nil && s.stopping.Err() == nil {
			s.opts.Logger.Error("the API has stopped listening", "error", err)
		}
	})
}

func (s *Server) newGRPC(extra ...grpc.ServerOption) *grpc.Server {
	g := grpc.NewServer(append(extra,
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.WaitForHandlers(true),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			resp, err := handle(ctx, req)
			return resp, s.status(err)
		}),
		grpc.ChainStreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return s.status(handle(srv, stream))
		}))...)
	pb.RegisterEventServiceServer(g, &eventService{Server: s})
	pb.RegisterSessionServiceServer(g, &sessionService{Server: s})
	pb.RegisterPromptServiceServer(g, &promptService{Server: s})
	pb.RegisterClusterServiceServer(g, &clusterService{Server: s})
	for name := range g.GetServiceInfo() {
		s.health.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	healthpb.RegisterHealthServer(g, s.health)
	reflection.Register(g)
	return g
}

// status gives every error a code.
func (s *Server) status(err error) error {
	if err == nil {
		return nil
	}
	e := fault.From(err)
	if e.Code == codes.Canceled && s.stopping.Err() != nil {
		return fault.New(codes.Unavailable, "%q is stopping", s.opts.Feed.Store.Name())
	}
	if e.Code == codes.Internal {
		s.opts.Logger.Error("a call failed", "error", err)
	}
	return e
}

// untilStop returns a context that also ends when the server stops.
func (s *Server) untilStop(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	release := context.AfterFunc(s.stopping, cancel)
	return ctx, func() { release(); cancel() }
}

// Close lets the calls in flight finish, ends the others, and waits for all.
func (s *Server) Close() {
	s.health.Shutdown()
	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	defer context.AfterFunc(ctx, s.network.Stop)()
	s.wg.Go(s.network.GracefulStop)
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // the listener is closed already
	}
	_ = s.loopback.Close() // fails only if closed already
	s.inner.Stop()
	s.wg.Wait()
}
