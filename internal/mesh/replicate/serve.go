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
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Admit fails with UNAUTHENTICATED unless key is an active member's. A retired member learns
// from the error that it is retired.
func (r *Replicator) Admit(key ed25519.PublicKey) error {
	_, err := r.admit(key)
	return err
}

func (r *Replicator) admit(key ed25519.PublicKey) (*link, error) {
	v := r.Roster.View()
	m, known := v.WithKey(key)
	if known && !m.Active() {
		return nil, &fault.Error{
			Code:     codes.Unauthenticated,
			Message:  fmt.Sprintf("sled %q is retired", m.Name),
			Reason:   fault.Retired,
			Metadata: map[string]string{"adoption": m.ID},
			Field:    m.ID, // where the first release looks for the adoption
		}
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
	return &wire.ExchangeResponse{Instance: r.instance, Error: wire.Encode(fault.ToProto(err))}
}

// Serve answers one call from the node that has proved to hold key. The response must not be changed.
func (r *Replicator) Serve(
	ctx context.Context, key ed25519.PublicKey, req *wire.ExchangeRequest,
) *wire.ExchangeResponse {
	l, err := r.admit(key)
	if err != nil {
		return r.Refusal(err)
	}
	l.noteContact(req.GetInstance())
	if isOwnHello(req) {
		l.noteFeatures(req.GetHello())
	}
	if err := l.checkFeatures(); err != nil {
		// With this code even the first release counts the link as down, and shows the message.
		return r.Refusal(fault.New(codes.Unauthenticated, "%v", err))
	}
	if l.is(down) || l.kind == hubToSpoke && l.is(untried) {
		l.helloSoon()
	}
	if err := r.followFormat(req.GetUsesFeatures()); err != nil {
		return r.Refusal(err)
	}
	if err := l.shareRedactions(ctx, req); err != nil {
		return r.Refusal(err)
	}
	resp, err := l.dispatch(ctx, req)
	if err != nil {
		return r.Refusal(err)
	}
	resp.Instance = r.instance
	resp.UsesFeatures = r.Store.FormatRaised()
	return resp
}

func (l *link) serve(ctx context.Context, req *wire.ExchangeRequest) (resp *wire.ExchangeResponse, err error) {
	r := l.r
	resp = &wire.ExchangeResponse{}
	switch call := req.GetCall().(type) {
	case *wire.ExchangeRequest_Hello:
		resp.Hello = l.serveHello(call.Hello)
	case *wire.ExchangeRequest_Push:
		resp.Pushed, err = l.servePush(ctx, call.Push)
	case *wire.ExchangeRequest_Fetch:
		f := call.Fetch
		size := min(max(f.GetMaxBytes(), minBatch), maxBatch)
		resp.Segment, err = r.Store.Fetch(f.GetLog(), f.GetRun(), f.GetFirst(), int(size))
	case *wire.ExchangeRequest_GetRemains:
		resp.Remains, err = r.Store.Remains(call.GetRemains.GetFrom())
	case *wire.ExchangeRequest_Pass:
		var removal *pb.Removal
		removal, err = r.handlers.Pass(ctx, call.Pass)
		resp.Removal = wire.Encode(removal)
	case *wire.ExchangeRequest_UsedWithinNanos:
		resp.UsedKeys = r.Store.UsedWithin(time.Duration(call.UsedWithinNanos))
	case *wire.ExchangeRequest_Compare:
		resp.Buckets = l.serveCompare(call.Compare.GetGroups())
	case *wire.ExchangeRequest_List:
		err = answer(resp, call.List.GetBuckets(), l.hashes)
	case *wire.ExchangeRequest_Get:
		err = answer(resp, call.Get.GetKeys(), r.serveGet)
	case *wire.ExchangeRequest_HandOver:
		var session *wire.Entity
		session, resp.Kept, err = r.handlers.HandOver(ctx, l.peer().Name, call.HandOver)
		resp.Entities = []*wire.Entity{session}
		err = r.countRefused(err)
	case *wire.ExchangeRequest_Append:
		resp.Appended, err = r.serveAppend(ctx, call.Append, time.Duration(req.GetTimeoutNanos()))
		signal(l.hurry) // the member waits for the events before it answers its caller
	case *wire.ExchangeRequest_Agents:
		err = r.countRefused(r.handlers.Agents.Merge(l.peer().Name, call.Agents.GetReports()))
	case *wire.ExchangeRequest_CatchUp:
		err = l.catchUp(ctx)
	case *wire.ExchangeRequest_MoveFirstHome:
		err = r.giveFirstHome(ctx, call.MoveFirstHome)
	case *wire.ExchangeRequest_Leave:
		err = l.serveLeave(ctx)
	case *wire.ExchangeRequest_Snapshot:
		resp.Block, err = r.handlers.Snapshot(ctx, call.Snapshot)
	case *wire.ExchangeRequest_Liveness:
		l.noteLiveness(req.GetInstance(), call.Liveness)
	case *wire.ExchangeRequest_AskLiveness:
		resp.Liveness = l.livenessReport()
	case *wire.ExchangeRequest_SettleWith:
		err = l.serveSettle(ctx, call.SettleWith)
	default:
		err = fault.New(codes.Unimplemented, "%q does not know this call: upgrade it", r.Store.Name())
	}
	return resp, err
}

func (l *link) servePush(ctx context.Context, push *wire.Push) (*wire.Pushed, error) {
	r, pushed := l.r, &wire.Pushed{TakesAdvances: true}
	if seg := push.GetSegment(); seg != nil {
		var err error
		pushed.Head, err = r.Store.Put(ctx, seg)
		switch {
		case errors.Is(err, crdt.ErrNoParent):
			pushed.Repairing = true
			l.helloSoon()
		case err != nil:
			return nil, r.countRefused(err)
		case pushed.GetHead() < seg.GetFirst():
			pushed.Repairing = len(r.pullLock(seg.GetLog().GetSled())) > 0
		}
	}
	if err := l.takeRelayed(push); err != nil {
		return nil, err
	}
	var advanced []*wire.Entity
	advanced, pushed.NeedsWhole = r.expandAdvances(push.GetAdvances())
	return pushed, l.takeEntities(ctx, append(advanced, push.GetEntities()...))
}

// takeEntities merges the entities that the member has pushed.
func (l *link) takeEntities(ctx context.Context, entities []*wire.Entity) error {
	if len(entities) == 0 {
		return nil
	}
	if err := l.noteHeld(entities); err != nil {
		return err
	}
	defer l.relayToHubs(entities)
	err := l.r.merge(ctx, entities)
	if fault.Is(err, fault.DiskFull) {
		return nil // an error would make the member drop its next pushes, which may hold deletions
	}
	for _, e := range entities {
		key, keyErr := entity.ParseKey(e.GetKey())
		tip := wire.FromTip(e.GetSession().GetTranscriptTip())
		if keyErr == nil && !l.r.holdsTranscript(key, e.GetSession().GetGeneration(), tip) {
			l.wantTranscript(key)
		}
	}
	return err
}

func (l *link) wantTranscript(key entity.Key) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.transcripts == nil {
		l.transcripts = map[entity.Key]bool{}
	}
	if len(l.transcripts) < maxKeys {
		l.transcripts[key] = true
	}
	signal(l.repairDue)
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
		resp.Answered++
		if size >= 4*minBatch {
			break
		}
	}
	return nil
}

func (r *Replicator) serveGet(name string) ([]*wire.Entity, error) {
	exported, err := r.export(name, true)
	return []*wire.Entity{exported}, err
}

func (r *Replicator) export(name string, withDoc bool) (*wire.Entity, error) {
	key, err := entity.ParseKey(name)
	if err != nil {
		return nil, r.countRefused(err)
	}
	return r.Store.Export(key, withDoc)
}

func (r *Replicator) serveAppend(ctx context.Context, raw []byte, timeout time.Duration) ([]byte, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var req pb.AppendEventsRequest
	if err := proto.Unmarshal(raw, &req); err != nil {
		return nil, r.countRefused(fmt.Errorf("%w append: %w", wire.ErrMalformed, err))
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
	theirs, _, err := l.askStatus(ctx)
	if err != nil {
		return err
	}
	// pull would skip the entities if the repair loop has already begun on this hello. That may not
	// be done yet, so compare them here in any case.
	err = errors.Join(l.pullEntities(ctx), l.pull(ctx))
	if err == nil { // An older hello that ended later, or a failed call, may have changed what pull was to fetch.
		_, missing := l.r.readHeads(theirs.GetLogs())
		err = l.pullLogs(ctx, theirs.GetLogs(), missing)
	}
	if full := l.r.Store.Full(); err != nil && full != nil {
		return full // err would repeat it for each log
	}
	return err
}
