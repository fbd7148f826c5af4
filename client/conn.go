package client

import (
	"context"
	"path"
	"strings"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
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

	pb.HistoryService_SyncMessages_FullMethodName:   true,
	pb.HistoryService_SearchMessages_FullMethodName: true,
	pb.HistoryService_Recall_FullMethodName:         true,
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

// direct is the connection to one node, for a generated stub.
type direct struct {
	grpc.ClientConnInterface
	node *node
}

func (d direct) Invoke(ctx context.Context, method string, req, reply any, opts ...grpc.CallOption) error {
	_, err := d.node.invoke(ctx, method, req, reply, opts...)
	return err
}

// invoke makes one unary call. If sent is false, the node certainly did not act on it.
func (n *node) invoke(
	ctx context.Context, method string, req, reply any, opts ...grpc.CallOption,
) (sent bool, err error) {
	var p peer.Peer // set only once the call is on a connection
	err = n.conn.Invoke(ctx, method, req, reply, append([]grpc.CallOption{grpc.Peer(&p)}, opts...)...)
	if m, ok := req.(proto.Message); ok && status.Code(err) == codes.Internal {
		if invalid := checkUTF8(m); invalid != nil {
			return false, invalid
		}
	}
	return p.Addr != nil, err
}

// checkUTF8 refuses a request that has text which protobuf cannot encode, and names the field as a
// node would. gRPC's own error for it is an internal one that names nothing.
func checkUTF8(req proto.Message) error {
	return protorange.Range(req.ProtoReflect(), func(v protopath.Values) error {
		if text, ok := v.Index(-1).Value.Interface().(string); ok && !utf8.ValidString(text) {
			return fault.Invalid(strings.TrimPrefix(v.Path[1:].String(), "."), "is not valid UTF-8")
		}
		return nil
	})
}
