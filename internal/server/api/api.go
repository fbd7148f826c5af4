// Package api serves package sledmesh.v1 over gRPC, and the same calls as
// HTTP/JSON. It checks each caller's access, and passes the call to the service that answers it.
package api

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/server/connlimit"
	"github.com/sledmesh/sledmesh/internal/server/transfer"
	"github.com/sledmesh/sledmesh/internal/service/conversation"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/retention"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/service/work"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// maxRequest is large enough for the largest batch: 10,000 events with every field full.
	maxRequest = 64 << 20
	// maxHeader is large enough for a URL with a cursor of about 2,000 sleds.
	maxHeader = 64 << 10
	// bodyTime is how long an HTTP request has to arrive whole.
	bodyTime = 2 * time.Minute
	idleTime = 2 * time.Minute
	// extraCalls is how many calls one gRPC connection may carry beyond the node's limit of streams.
	extraCalls = 1024
	// workers is how many goroutines are kept to serve calls, which saves growing a new stack each
	// time. A call that finds them all busy gets a new goroutine.
	workers = 128
	// drainTime is how long calls in flight have to finish when the node stops.
	drainTime = 3 * time.Second
)

// headerTime is how long a new connection has for its handshake, and a request for its headers.
var headerTime = 10 * time.Second

// The defaults of Config's limits.
const (
	DefaultMaxConnections = 4096
	DefaultMaxStreams     = 16384
)

// Config is what an operator chooses about the API. The zero value is plain text, with the default limits.
type Config struct {
	// Certificate, if set, puts both ports behind TLS.
	Certificate *access.Certificate
	// AllowHosts are extra host names that an API without tokens accepts in the Host and Origin headers.
	AllowHosts []string
	// MaxConnections bounds each port. MaxStreams bounds the node's streams and waiting calls.
	MaxConnections, MaxStreams int
	// GitHubSecret signs GitHub's webhooks. Without one they are refused.
	GitHubSecret string
	// Pprof serves /debug/pprof/.
	Pprof bool
	// Hook, if set, answers sledhook on the local socket.
	Hook Hook
}

// Options configures Serve.
type Options struct {
	Config
	Store  *store.Store
	Roster *roster.Roster
	Peers  *replicate.Replicator

	Events        *feed.Feed
	Sessions      *session.Service
	Conversations *conversation.Service
	Work          *work.Service
	Retention     *retention.Service
	// Memory is the budget that calls and connections are charged to.
	Memory *budget.Budget
	// Join makes this node a member of the cluster that issued an invite.
	Join func(ctx context.Context, token string) error
	// Notices returns what an operator should know about this node.
	Notices    func() []string
	Now        func() time.Time
	GRPC, HTTP net.Listener
	// Socket is the local socket, if the node has one.
	Socket  net.Listener
	Metrics *prometheus.Registry
	Logger  *slog.Logger
}

// Server is a running API.
type Server struct {
	opts    Options
	health  *health.Server
	network *grpc.Server
	http    *http.Server

	gate        *access.Gate
	transfers   *transfer.Tracker
	handlers    map[string]handler // by full name
	methods     map[string]*method // by full name
	metrics     metrics
	openStreams atomic.Int64 // includes calls that wait for events
	hooks       atomic.Int64

	// stopping is cancelled by Close. It ends watches, streams and long polls.
	stopping context.Context
	stop     context.CancelFunc
	wg       sync.WaitGroup

	// requests counts the HTTP requests in flight, for which net/http does not wait, and the calls of hooks.
	// Once closed is set, none is added.
	requests sync.WaitGroup
	closing  sync.RWMutex
	closed   bool
	// callers counts the connections of the local socket, and the goroutine that accepts them.
	callers sync.WaitGroup
	// abort ends the HTTP requests and the local connections that outlast drainTime.
	abort context.CancelFunc
}

// Serve starts to answer on the listeners, and closes them at Close.
func Serve(opts Options) (*Server, error) {
	opts.MaxConnections = cmp.Or(opts.MaxConnections, DefaultMaxConnections)
	opts.MaxStreams = cmp.Or(opts.MaxStreams, DefaultMaxStreams)
	opts.Memory = cmp.Or(opts.Memory, budget.New(defaultMemory))
	s := &Server{
		opts: opts, health: health.NewServer(), gate: access.NewGate(opts.Roster),
		transfers: transfer.NewTracker(opts.Memory), handlers: map[string]handler{},
	}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.network = s.newGRPC()
	if err := s.instrument(); err != nil {
		return nil, err
	}
	handler, err := s.routes()
	if err != nil {
		return nil, err
	}
	var serving context.Context
	serving, s.abort = context.WithCancel(context.Background())
	s.http = &http.Server{
		Handler: handler, MaxHeaderBytes: maxHeader,
		ReadHeaderTimeout: headerTime, ReadTimeout: bodyTime, IdleTimeout: idleTime,
		HTTP2:       &http.HTTP2Config{MaxReceiveBufferPerStream: window},
		BaseContext: func(net.Listener) context.Context { return serving },
		ErrorLog:    slog.NewLogLogger(opts.Logger.Handler(), slog.LevelDebug),
	}
	if opts.Certificate != nil {
		s.http.TLSConfig = opts.Certificate.Config()
	}
	grpcPort := s.transfers.Listen(connlimit.Listen(opts.GRPC, opts.MaxConnections, "grpc", opts.Metrics), grpcCosts)
	httpPort := s.transfers.Listen(connlimit.Listen(opts.HTTP, opts.MaxConnections, "http", opts.Metrics), httpCosts)
	s.wg.Go(func() { s.gate.Run(s.stopping.Done()) })
	s.wg.Go(func() { s.transfers.Run(s.stopping.Done()) })
	s.run(func() error { return s.network.Serve(grpcPort) })
	if opts.Socket != nil {
		limited := connlimit.Listen(opts.Socket, opts.MaxConnections, "socket", opts.Metrics)
		s.callers.Go(func() { s.acceptLocal(serving, s.transfers.Listen(limited, socketCosts)) })
	}
	s.run(func() error {
		if opts.Certificate == nil {
			return s.http.Serve(httpPort)
		}
		return s.http.ServeTLS(httpPort, "", "")
	})
	return s, nil
}

func (s *Server) run(serve func() error) {
	s.wg.Go(func() {
		if err := serve(); err != nil && s.stopping.Err() == nil {
			s.opts.Logger.Error("the API has stopped listening", "error", err)
		}
	})
}

func (s *Server) newGRPC() *grpc.Server {
	options := []grpc.ServerOption{
		grpc.ConnectionTimeout(headerTime),
		grpc.MaxHeaderListSize(maxHeader),
		grpc.MaxConcurrentStreams(uint32(s.opts.MaxStreams + extraCalls)),
		grpc.ForceServerCodecV2(codec.Codec{}),
		grpc.WaitForHandlers(true),
		grpc.NumStreamWorkers(workers),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(4 * codec.Window),
		grpc.ReadBufferSize(readBuffer), grpc.WriteBufferSize(codec.Buffer),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
			MinTime: 5 * time.Second, PermitWithoutStream: true,
		}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, MaxConnectionIdle: idleTime}),
		grpc.InTapHandle(s.admitCall),
	}
	if s.opts.Certificate != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.opts.Certificate.Config())))
	}
	g := registrar{grpc.NewServer(options...), s}
	pb.RegisterEventServiceServer(g, &eventService{Server: s})
	pb.RegisterSessionServiceServer(g, &sessionService{Server: s})
	pb.RegisterPromptServiceServer(g, &promptService{Server: s})
	pb.RegisterHistoryServiceServer(g, &historyService{Server: s})
	pb.RegisterWorkServiceServer(g, &workService{Server: s})
	pb.RegisterRetentionServiceServer(g, &retentionService{Server: s})
	pb.RegisterAdminServiceServer(g, &adminService{Server: s})
	pb.RegisterClusterServiceServer(g, &clusterService{Server: s})
	for name := range g.GetServiceInfo() {
		s.health.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	healthpb.RegisterHealthServer(g, s.health)
	reflection.Register(g)
	return g.Server
}

// status converts an error to one with a gRPC code, and logs it if it is internal.
func (s *Server) status(err error) error {
	if err == nil {
		return nil
	}
	e := fault.From(err)
	if e.Code == codes.Canceled && s.stopping.Err() != nil {
		return fault.New(codes.Unavailable, "%q is stopping", s.opts.Store.Name())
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
	if s.opts.Socket != nil {
		_ = s.opts.Socket.Close() // before the gRPC port, whose next owner takes the socket's name too
	}
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	defer context.AfterFunc(ctx, s.abort)()
	defer context.AfterFunc(ctx, s.network.Stop)()
	s.wg.Go(s.network.GracefulStop)
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close() // the listener is closed already
	}
	s.callers.Wait()
	s.abort()
	s.closing.Lock()
	s.closed = true
	s.closing.Unlock()
	s.requests.Wait()
	s.wg.Wait()
}

// beginRequest adds a request to s.requests, or reports false if the server has closed.
func (s *Server) beginRequest() bool {
	s.closing.RLock()
	defer s.closing.RUnlock()
	if !s.closed {
		s.requests.Add(1)
	}
	return !s.closed
}
