package api_test

import (
	"errors"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	appendFrames  = pb.EventService_StreamAppendEvents_FullMethodName
	contextFrames = pb.SessionService_StreamAssemblePromptContext_FullMethodName
)

var oneAppend = &pb.StreamAppendEventsRequest{Calls: []*pb.AppendEventsRequest{{Events: []*pb.Event{{Story: "s"}}}}}

func openSocket(t *testing.T, n *nodetest.Node, service, token string) *socket.Conn {
	conn := sure(socket.Dial(n.GRPCAddress))
	t.Cleanup(func() { conn.Close() })
	if err := errors.Join(conn.SetDeadline(time.Now().Add(time.Minute)), conn.Open(service, token)); err != nil {
		t.Fatal(err)
	}
	return conn
}

func sendFrame(conn *socket.Conn, frame proto.Message) *socket.Conn {
	_ = conn.Send(sure(proto.MarshalOptions{}.MarshalAppend(make([]byte, socket.HeaderSize), frame))) // the reply has the reason
	return conn
}

// firstError returns the failure of a connection, or else that of the first append in its next reply.
func firstError(conn *socket.Conn) error {
	b, failed, err := conn.Receive(nil, mib)
	var reply pb.StreamAppendEventsResponse
	failure := &pb.CallError{}
	switch {
	case err != nil:
		return err
	case failed:
		err = proto.Unmarshal(b, failure)
	default:
		err = proto.Unmarshal(b, &reply)
		failure = reply.GetOutcomes()[0].GetError()
	}
	if err != nil || failure == nil {
		return err
	}
	return fault.FromProto(failure)
}

func TestTheLocalSocketObeysTokensRolesLimitsAndRevocations(t *testing.T) {
	n := nodetest.New(t).Add("alpha")
	early := sendFrame(openSocket(t, n, appendFrames, ""), oneAppend)
	wantCode(t, firstError(early), codes.OK, "")
	admin := mint(n, adminRole)
	wantCode(t, firstError(early), codes.Unauthenticated, "token")
	create := func(name string, role pb.TokenRole, sleds ...string) string {
		return sure(n.ClusterClient.CreateToken(as(t, admin), &pb.CreateTokenRequest{Name: name, Role: role, Sleds: sleds})).GetSecret()
	}
	for token, want := range map[string]codes.Code{
		"": codes.Unauthenticated, admin + "x": codes.Unauthenticated,
		create("reader", readRole): codes.PermissionDenied, create("other", writeRole, "beta"): codes.PermissionDenied,
	} {
		wantCode(t, firstError(sendFrame(openSocket(t, n, appendFrames, token), oneAppend)), want, "")
	}
	writer := sendFrame(openSocket(t, n, appendFrames, create("ci", writeRole)), oneAppend)
	wantCode(t, firstError(writer), codes.OK, "")
	sure(n.ClusterClient.RevokeToken(as(t, admin), &pb.RevokeTokenRequest{Id: "ci"}))
	wantCode(t, firstError(writer), codes.Unauthenticated, "revoked")
	wantMetric(t, n, admin, "sledmesh_events_appended_total 2")
}

func TestBadInputOnTheLocalSocketIsNamedAndChangesNothing(t *testing.T) {
	n, memory := nodeWithMemory(t, 1024*mib)
	before := memory.Stats().Used
	for _, service := range []string{"", "nothing", pb.EventService_AppendEvents_FullMethodName, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"} {
		wantCode(t, firstError(openSocket(t, n, service, "")), codes.Unimplemented, "has no service")
	}
	for bytes, want := range map[string]string{
		"\x00\xff\xff\xff\xff":         "the limit is",
		"\x00\x00\x00\x00\x02\x0a\x05": "malformed",
		"\x00\x00\x00\x00\x09\x0a":     "cut short",
	} {
		conn := openSocket(t, n, appendFrames, "")
		sure(io.WriteString(conn, bytes))
		_ = conn.Conn.(interface{ CloseWrite() error }).CloseWrite() // the node may have hung up
		err := firstError(conn)
		wantCode(t, err, fault.From(err).Code, want)
	}
	nodetest.Eventually(t, "the memory is given back", func() bool { return memory.Stats().Used <= before })
	if held := eventsHeld(t, n); held != 0 {
		t.Errorf("%d events were logged", held)
	}
}

func TestANodeStopsThoughALocalCallerNeverReadsItsReply(t *testing.T) {
	n, memory := nodeWithMemory(t, 1024*mib)
	batch, _ := batchOf(mib)
	sure(n.EventClient.AppendEvents(t.Context(), batch))
	frame := &pb.StreamAssemblePromptContextRequest{Calls: []*contextCall{{Session: "s", MaxBytes: 256 << 10}}}
	sendFrame(openSocket(t, n, contextFrames, ""), frame)
	nodetest.Eventually(t, "the reply is charged", func() bool { return memory.Stats().Used > mib })
	address := n.GRPCAddress
	n.Stop()
	if conn, err := socket.Dial(address); err == nil {
		t.Errorf("%v still answers", conn.RemoteAddr())
	}
}
