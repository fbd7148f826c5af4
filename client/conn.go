package client

import (
	"context"
	"path"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Conn returns a connection, for any generated stub, that follows the client
// from node to node. A call waits until some node answers. One that fails after
// it was sent is repeated only if that is always safe, as for Get, List, Commit
// and CreateClaim. A stream that breaks is not reopened.
func (c *Client) Conn() grpc.ClientConnInterface { return conn{c} }

var alsoRepeatable = map[string]bool{
	pb.SessionService_Commit_FullMethodName:      true,
	pb.WorkService_ResolveStory_FullMethodName:   true,
	pb.WorkService_ReportPresence_FullMethodName: true,
	pb.WorkService_CreateClaim_FullMethodName:    true,
	pb.WorkService_CheckPaths_FullMethodName:     true,
	pb.WorkService_WaitForWake_FullMethodName:    true,
}

type conn struct{ c *Client }

func (c conn) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	name := path.Base(method)
	repeatable := strings.HasPrefix(name, "Get") || strings.HasPrefix(name, "List") || alsoRepeatable[method]
	return c.c.retry(ctx, func(t target) (bool, error) {
		sent, err := t.invoke(ctx, method, req, reply, opts...)
		return interrupted(err) && (repeatable || !sent), err
	})
}

func (c conn) NewStream(
	ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption,
) (stream grpc.ClientStream, err error) {
	err = c.c.retry(ctx, func(t target) (again bool, err error) {
		stream, err = t.conn.NewStream(ctx, desc, method, opts...)
		return interrupted(err), err
	})
	return stream, err
}

// invoke makes one unary call. If sent is false, the node certainly did not act on it.
func (n *node) invoke(
	ctx context.Context, method string, req, reply any, opts ...grpc.CallOption,
) (sent bool, err error) {
	var p peer.Peer // set only once the call is on a connection
	err = n.conn.Invoke(ctx, method, req, reply, append([]grpc.CallOption{grpc.Peer(&p)}, opts...)...)
	return p.Addr != nil, err
}
