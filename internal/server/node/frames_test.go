package node_test

import (
	"context"
	"crypto/ed25519"
	"errors"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// unplugged is a network on which nobody answers.
type unplugged struct{ replicate.Transport }

func (unplugged) Reset(roster.Member) {}

func (unplugged) Identify(context.Context, string) (ed25519.PublicKey, error) {
	return nil, errors.ErrUnsupported
}

func (unplugged) Call(context.Context, roster.Member, *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	return nil, errors.ErrUnsupported
}

func openEngine(t testing.TB, fs vfs.FS, name string) *node.Engine {
	config := node.EngineConfig{Dir: "/data", Name: name, FS: fs}
	e := must(node.OpenEngine(config, func(ed25519.PrivateKey) (replicate.Transport, error) { return unplugged{}, nil }))(t)
	if err := e.Start(name+":1", name+":2"); err != nil {
		t.Fatal(err)
	}
	return e
}

// Whatever a member sends, the node answers, goes on serving, and starts again.
func FuzzPeerFrame(f *testing.F) {
	disk := vfs.NewCrashableMem()
	a, b := openEngine(f, disk, "a"), openEngine(f, vfs.NewMem(), "b")
	invite, _, err := a.Roster.Invite(time.Hour, 1)
	if err != nil {
		f.Fatal(err)
	}
	key := b.Roster.View().Self.Key
	must(a.Roster.Adopt(key, must(b.Roster.Application(invite))(f), ""))(f)
	batch := &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "x", IdempotencyKey: "k"}, {Story: "y"}}}
	must(b.Events.Append(f.Context(), batch))(f)
	must(b.Sessions.Update(f.Context(), &pb.UpdateSessionRequest{Session: "s", Settings: &pb.SessionSettings{Persona: "qa"}}))(f)
	must(b.Sessions.Context(f.Context(), &ask{Session: "s", RequestId: "r"}))(f)
	segment := must(b.Store.Fetch(&wire.Log{Sled: "b"}, b.Store.OwnHead().Run, 1, 1000))(f)
	transcript := &wire.Segment{Log: &wire.Log{Session: "s"}, Run: 1, First: 1, Records: []byte("\x01x")}
	session := must(b.Store.Export(entity.SessionKey("s"), true))(f)
	for _, req := range []*wire.ExchangeRequest{
		{Call: &wire.ExchangeRequest_Hello{Hello: &wire.Status{LogsDigest: 1}}},
		{Call: &wire.ExchangeRequest_Push{Push: &wire.Push{Segment: segment, Entities: []*wire.Entity{session}}}},
		{Call: &wire.ExchangeRequest_Push{Push: &wire.Push{Segment: transcript, Entities: []*wire.Entity{{Key: "r", Doc: a.Roster.View().Doc.Encode()}}}}},
		{Call: &wire.ExchangeRequest_Fetch{Fetch: &wire.Fetch{Log: transcript.GetLog(), Run: 1, First: 1}}},
		{Call: &wire.ExchangeRequest_Compare{Compare: &wire.Compare{Groups: []uint64{1}}}},
		{Call: &wire.ExchangeRequest_List{List: &wire.List{Buckets: []uint32{1 << 20}}}},
		{Call: &wire.ExchangeRequest_Get{Get: &wire.Get{Keys: []string{"ss", ""}}}},
		{Call: &wire.ExchangeRequest_HandOver{HandOver: &wire.HandOver{Session: session}}},
		{Call: &wire.ExchangeRequest_Append{Append: must(proto.Marshal(batch))(f)}},
	} {
		f.Add(must(proto.Marshal(req))(f))
	}
	if err := errors.Join(a.Close(), b.Close()); err != nil {
		f.Fatal(err)
	}

	f.Fuzz(func(t *testing.T, frame []byte) {
		req := &wire.ExchangeRequest{}
		if proto.Unmarshal(frame, req) != nil {
			return
		}
		fs := disk.CrashClone(vfs.CrashCloneCfg{})
		for range 2 {
			e := openEngine(t, fs, "a")
			ctx, cancel := context.WithTimeout(t.Context(), time.Second) // an append may ask for copies
			must(proto.Marshal(e.Peers.Serve(ctx, key, req)))(t)
			cancel()
			must(proto.Marshal(must(e.Sessions.Context(t.Context(), &ask{Session: "s"}))(t)))(t)
			must(proto.Marshal(must(e.Sessions.List(t.Context(), &pb.ListSessionsRequest{}))(t)))(t)
			must(proto.Marshal(must(e.Events.List(t.Context(), &pb.ListEventsRequest{}))(t)))(t)
			must(proto.Marshal(must(e.Events.Stories(t.Context(), &pb.ListStoriesRequest{}))(t)))(t)
			if err := e.Close(); err != nil {
				t.Fatal(err)
			}
		}
	})
}
