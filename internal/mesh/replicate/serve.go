package replicate

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Admit fails, with UNAUTHENTICATED, unless key is an active member's. If it is
// retired, the error's field names its adoption, and so the member finds out.
func (r *Replicator) Admit(key ed25519.PublicKey) error {
	_, err := r.admit(key)
	return err
}

func (r *Replicator) admit(key ed25519.PublicKey) (*link, error) {
	v := r.Roster.View()
	m, known := v.WithKey(key)
	if known && !m.Active() {
		return nil, &fault.Error{Code: codes.Unauthenticated, Field: m.ID, Message: fmt.Sprintf("sled %q is retired", m.Name)}
	}
	if known {
		if l := r.linkTo(m); l != nil {
			return l, nil
		}
	}
	return nil, fault.New(codes.Unauthenticated, "%q does not know this node as a member of its cluster", v.Self.Name)
}

// Refusal is the response that carries err.
func (r *Replicator) Refusal(err error) *wire.ExchangeResponse {
	refusal := fault.ToProto(err)
	refusal.Message = string([]rune(refusal.GetMessage())) // valid UTF-8, whatever a peer's bytes put in it
	raw, _ := proto.Marshal(refusal)
	return &wire.ExchangeResponse{Instance: r.instance, Error: raw}
}

// Serve answers one call from the node that has proved to hold key. The response must not be changed.
func (r *Replicator) Serve(ctx context.Context, key ed25519.PublicKey, req *wire.ExchangeRequest) *wire.ExchangeResponse {
	l, err := r.admit(key)
	if err != nil {
		return r.Refusal(err)
	}
	l.heard(req.GetInstance())
	if l.is(down) {
		l.repairSoon()
	}
	resp := &wire.ExchangeResponse{Instance: r.instance}
	switch call := req.GetCall().(type) {
	case *wire.ExchangeRequest_Hello:
		resp.Hello = l.serveHello(call.Hello)
	case *wire.ExchangeRequest_Push:
		resp.Pushed, err = l.servePush(ctx, call.Push)
	case *wire.ExchangeRequest_Fetch:
		f := call.Fetch
		resp.Segment, err = r.Store.Fetch(f.GetLog(), f.GetRun(), f.GetFirst(), int(min(max(f.GetMaxBytes(), minBatch), maxBatch)))
	case *wire.ExchangeRequest_Compare:
		resp.Buckets = r.serveCompare(call.Compare.GetGroups())
	case *wire.ExchangeRequest_List:
		err = answer(resp, call.List.GetBuckets(), r.Store.Hashes)
	case *wire.ExchangeRequest_Get:
		err = answer(resp, call.Get.GetKeys(), r.export)
	case *wire.ExchangeRequest_HandOver:
		var session *wire.Entity
		session, err = r.handlers.HandOver(ctx, l.peer().Name, call.HandOver.GetSession())
		resp.Entities, err = []*wire.Entity{session}, r.count(err)
	case *wire.ExchangeRequest_Append:
		resp.Appended, err = r.serveAppend(ctx, call.Append, time.Duration(req.GetTimeoutNanos()))
		poke(l.hurry) // the member waits for the events before it answers its caller
	case *wire.ExchangeRequest_CatchUp:
		err = l.catchUp(ctx)
	default:
		err = fault.New(codes.Unimplemented, "%q does not know this call: upgrade it", r.Store.Name())
	}
	if err != nil {
		return r.Refusal(err)
	}
	return resp
}

func (l *link) servePush(ctx context.Context, push *wire.Push) (*wire.Pushed, error) {
	r, pushed := l.r, &wire.Pushed{}
	if seg := push.GetSegment(); seg != nil {
		var err error
		pushed.Head, err = r.Store.Put(ctx, seg)
		switch {
		case errors.Is(err, crdt.ErrNoParent):
			pushed.Repairing = true
			l.repairSoon()
		case err != nil:
			return nil, r.count(err)
		case pushed.GetHead() < seg.GetFirst():
			pushed.Repairing = len(r.turn(seg.GetLog().GetSled())) > 0
		}
	}
	if len(push.GetEntities()) == 0 {
		return pushed, nil
	}
	err := r.merge(ctx, push.GetEntities())
	for _, e := range push.GetEntities() {
		key, keyErr := store.CheckKey(e.GetKey())
		if keyErr == nil && !r.holdsTranscript(key, e.GetSession().GetGeneration(), store.FromTip(e.GetSession().GetTranscriptTip())) {
			l.wantTranscript(key)
		}
	}
	return pushed, err
}

func (l *link) wantTranscript(key store.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.transcripts == nil {
		l.transcripts = map[store.Key]bool{}
	}
	if len(l.transcripts) < maxKeys {
		l.transcripts[key] = true
	}
	poke(l.repair)
}

// serveCompare returns the buckets that are not empty, in the groups that differ.
func (r *Replicator) serveCompare(theirs []uint64) (differing []*wire.Bucket) {
	buckets := r.Store.Digests()
	groups := groupDigests(buckets)
	for i, digest := range buckets {
		if g := i / groupSize; digest != 0 && (g >= len(theirs) || theirs[g] != groups[g]) {
			differing = append(differing, &wire.Bucket{Index: uint32(i), Digest: digest})
		}
	}
	return differing
}

// answer fills resp with the entities for as many of asked as fit in a batch.
func answer[T any](resp *wire.ExchangeResponse, asked []T, find func(T) ([]*wire.Entity, error)) error {
	size := 0
	for _, item := range asked {
		entities, err := find(item)
		if err != nil {
			return err
		}
		for _, e := range entities {
			size += proto.Size(e)
		}
		resp.Entities = append(resp.Entities, entities...)
		if resp.Answered++; size >= 4*minBatch {
			break
		}
	}
	return nil
}

func (r *Replicator) export(name string) ([]*wire.Entity, error) {
	key, err := store.CheckKey(name)
	if err != nil {
		return nil, r.count(err)
	}
	entity, err := r.Store.Export(key, true)
	return []*wire.Entity{entity}, err
}

func (r *Replicator) serveAppend(ctx context.Context, raw []byte, timeout time.Duration) ([]byte, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var req pb.AppendEventsRequest
	if err := proto.Unmarshal(raw, &req); err != nil {
		return nil, r.count(fmt.Errorf("%w append: %w", store.ErrMalformed, err))
	}
	req.Sled = "" // never forward it again
	resp, err := r.handlers.Append(ctx, &req)
	if err != nil {
		return nil, err
	}
	return proto.Marshal(resp)
}

// catchUp returns when this replica holds what the member holds now.
func (l *link) catchUp(ctx context.Context) error {
	if _, err := l.hello(ctx); err != nil {
		return err
	}
	// The repair loop may have taken this hello's turn to compare, and not be done.
	return errors.Join(l.pullEntities(ctx), l.pull(ctx))
}
