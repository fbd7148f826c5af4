package peer

import (
	"context"
	"crypto/ed25519"
	"errors"
	"io"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// NewServer returns the gRPC server for a hub's peer port. c must be bound, and gets the tunnels that it accepts.
func NewServer(c *Client) *grpc.Server {
	s := grpc.NewServer(
		grpc.Creds(limitedTLS{credentials.NewTLS(tlsConfig(c.cert, nil)), c.r}),
		grpc.MaxConcurrentStreams(maxStreams), grpc.MaxHeaderListSize(8<<10), grpc.InTapHandle(limitCalls),
		grpc.ConnectionTimeout(5*time.Second),
		// Frees the streams of a member that vanished without closing them.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 30 * time.Second}),
		grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(4*window),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.WaitForHandlers(true))
	wire.RegisterPeerServiceServer(s, &server{r: c.r, client: c})
	return s
}

type server struct {
	wire.UnimplementedPeerServiceServer
	r      *replicate.Replicator
	client *Client
}

// caller returns the caller's key, if it speaks this node's protocol.
func (s *server) caller(ctx context.Context) (ed25519.PublicKey, error) {
	theirs := metadata.ValueFromIncomingContext(ctx, protocolHeader)
	if len(theirs) != 1 || theirs[0] != strconv.Itoa(protocol) && theirs[0] != strconv.Itoa(protocolWithFeatures) {
		return nil, fault.New(codes.FailedPrecondition,
			"%q speaks peer protocol %d, and the caller %.20q: upgrade the older of the two",
			s.r.Roster.View().Self.Name, protocol, theirs)
	}
	return connOf(ctx).key, nil
}

func (s *server) Exchange(stream wire.PeerService_ExchangeServer) error {
	key, err := s.caller(stream.Context())
	if err != nil {
		return err
	}
	// Read nothing from a stranger. Serve checks again at each call, so a retirement ends the stream.
	if err := s.r.Admit(key); err != nil {
		return stream.Send(s.r.Refusal(err))
	}
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		resp := s.r.Serve(stream.Context(), key, req)
		if err := stream.Send(resp); err != nil || resp.GetError() != nil {
			return err
		}
	}
}

func (s *server) Adopt(ctx context.Context, req *wire.AdoptRequest) (*wire.AdoptResponse, error) {
	key, err := s.caller(ctx)
	if err != nil {
		return nil, err
	}
	return s.r.Adopt(ctx, key, req)
}
