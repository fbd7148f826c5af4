// Package conversation serves PromptService: it runs the prompt engine over the store.
//
// A call that changes a transcript first locks the session at its home, the member that serves it.
// It adds records to a copy of the session's window, which is the part of the transcript that the
// next prompt needs. It then commits the records and the session's marks in one write. Slow work
// (counting tokens, and waiting for a model's summary) is done without the lock.
package conversation

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	cacheBytes = 256 << 20
	idleTime   = 5 * time.Minute
)

// Summarizer is a way to write summaries, which callers choose by name.
type Summarizer struct {
	Name string
	// Model is nil for the built-in one.
	Model prompt.Summarizer
}

// Config is what an operator chooses.
type Config struct {
	Profiles profile.Table
	// Summarizers are offered beside the built-in one. The first is the default.
	Summarizers []Summarizer
}

// Store holds the sessions and personas.
type Store interface {
	Lock(context.Context, entity.Key) (*store.Entity, error)
	Peek(entity.Key) (entity.State, error)
	Each(ctx context.Context, after entity.Key, visit func(entity.Key, entity.State) bool) error
}

// Sessions locks sessions at their homes. *session.Service implements it.
type Sessions interface {
	Try(ctx context.Context, id string, call func(context.Context) error) error
	OpenToEdit(ctx context.Context, id string) (*session.Turn, error)
	OpenTranscript(ctx context.Context, id string) (*session.Turn, error)
	Parse(*pb.AssemblePromptContextRequest) (*session.Query, error)
}

// Roster says who is in the cluster.
type Roster interface{ View() *roster.View }

// Editor changes documents in the way that every member can read. A *replicate.Replicator does.
type Editor interface {
	Edit(ctx context.Context, doc crdt.Doc, edits map[string][]byte) (crdt.Doc, error)
}

// Options configures New. Only Metrics may be nil.
type Options struct {
	Config
	Store    Store
	Sessions Sessions
	Roster   Roster
	Editor   Editor
	Now      func() time.Time
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Service serves the calls of PromptService. It is safe for concurrent use.
type Service struct {
	config   Config
	store    Store
	sessions Sessions
	roster   Roster
	editor   Editor
	now      func() time.Time
	windows  *transcript.Cache
	pauses   pauses
	logger   *slog.Logger
	metrics  metrics
}

// New returns a Service.
func New(opts Options) *Service {
	windows := transcript.NewCache(cacheBytes)
	return &Service{
		config:   opts.Config,
		store:    opts.Store,
		sessions: opts.Sessions,
		roster:   opts.Roster,
		editor:   opts.Editor,
		now:      opts.Now,
		windows:  windows,
		pauses:   newPauses(),
		logger:   opts.Logger,
		metrics:  newMetrics(opts.Metrics, windows),
	}
}

// Run drops idle sessions from memory until stop is closed.
func (s *Service) Run(stop <-chan struct{}) {
	tick := time.NewTicker(idleTime / 10)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			s.windows.Expire(time.Now().Add(-idleTime))
		case <-stop:
			return
		}
	}
}

// branch is one branch of a locked session's transcript, as a transcript.Log.
type branch struct {
	entity *store.Entity
	tip    crdt.Pos
}

func longestBranch(x *store.Entity) branch {
	if tips := x.Branches(); len(tips) > 0 {
		return branch{x, tips[0]}
	}
	return branch{entity: x}
}

func (b branch) Len() uint64 { return b.tip.Seq }

func (b branch) Read(from, to uint64, fn func(uint64, []byte) error) (err error) {
	if from > to {
		return nil
	}
	readErr := b.entity.ReadTranscript(b.tip, from-1, func(at crdt.Pos, record []byte) bool {
		err = fn(at.Seq, record)
		return err == nil && at.Seq < to
	})
	return errors.Join(err, readErr)
}

// turn is a locked session and a fork of its window. It must be unlocked.
type turn struct {
	*session.Turn
	window *transcript.Window
	// mayDiverge says that another node may be continuing the conversation, or may have done so.
	mayDiverge bool
}

// open locks a session and loads its window. With strict, it fails if the conversation may diverge.
func (s *Service) open(ctx context.Context, id string, strict bool) (_ *turn, err error) {
	t, err := s.sessions.OpenTranscript(ctx, id)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			t.Unlock()
		}
	}()
	divergence := t.HomeErr
	if divergence == nil && t.Behind() {
		divergence = errors.New("no member that is up has the end of its transcript")
	}
	if divergence != nil && strict {
		return nil, fault.New(codes.Unavailable,
			"cannot rule out that the conversation branches: %v; try again, or call without strict", divergence)
	}
	// Save the new home even if the call then fails. Otherwise each node would think that the
	// other has the session.
	if t.Exists {
		if err := t.Commit(); err != nil {
			return nil, err
		}
	}
	w, err := transcript.Load(longestBranch(t.Entity), s.windows.Get(id))
	if err != nil {
		return nil, status(err)
	}
	if err := checkSledsAllowed(ctx, w.Sleds); err != nil {
		return nil, err
	}
	if w.Position > 0 {
		s.windows.Put(id, w, time.Now())
	}
	return &turn{Turn: t, window: w.Fork(), mayDiverge: divergence != nil}, nil
}

// checkSledsAllowed refuses a transcript that holds events of sleds outside the caller's limit.
// Checking the session's marks is not enough, because a replica can receive a reminder before
// the marks that cover it.
func checkSledsAllowed(ctx context.Context, sleds []string) error {
	limit := grant.LimitOf(ctx)
	for _, sled := range sleds {
		if !limit.Has(sled) {
			return limit.Refuse("the session has read others: use another session id")
		}
	}
	return nil
}

// commit stores the fork's records, and whatever else the turn has changed, as one write.
func (s *Service) commit(ctx context.Context, t *turn) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if records := t.window.TakeStaged(); len(records) > 0 {
		if _, err := t.AppendTranscript(records...); err != nil {
			return err
		}
	}
	if err := t.Commit(); err != nil {
		return err
	}
	s.windows.Put(t.Key().ID(), t.window, time.Now())
	return nil
}

// status gives the prompt engine's errors their gRPC codes.
func status(err error) error {
	_, invalid := errors.AsType[*prompt.InvalidError](err)
	position, misplaced := errors.AsType[*transcript.PositionError](err)
	switch {
	case invalid, errors.Is(err, compact.ErrBlank):
		return fault.New(codes.InvalidArgument, "%v", err)
	case errors.Is(err, transcript.ErrKeyReused):
		return fault.New(codes.AlreadyExists, "%v", err)
	case misplaced && position.Have > position.Expected:
		return fault.New(codes.Aborted, "%v", err)
	case misplaced, errors.Is(err, prompt.ErrEmpty), errors.Is(err, prompt.ErrTooLarge),
		errors.Is(err, compact.ErrStale):
		return fault.New(codes.FailedPrecondition, "%v", err)
	case errors.Is(err, transcript.ErrDamaged):
		return fault.New(codes.DataLoss, "%v", err)
	}
	return err
}

func parseFormat(text string) (message.Format, error) {
	if f := message.Format(text); f.Check() == nil {
		return f, nil
	}
	return "", fault.Invalid("format", "is %.80q; use openai-chat, openai-responses or anthropic", text)
}
