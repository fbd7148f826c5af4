// Package conversation serves PromptService and HistoryService: it runs the prompt engine over the store.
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
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	idleTime = 5 * time.Minute
	// maxWindowBytes bounds the memory of one conversation's live messages. It has room for the
	// largest request, the largest append after it, and what parsing adds to both.
	maxWindowBytes = 96 << 20
	// defaultMemory sizes the cache of a Service that is given no budget.
	defaultMemory = 512 << 20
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
	// Obtain brings a session to a member that holds only those which it has used.
	Obtain(context.Context, entity.Key)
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

// Features records the first use of what older members cannot read. A *replicate.Replicator does.
type Features interface {
	UseFeature(context.Context, feature.Name) error
}

// Options configures New. Only Metrics, Memory and Redactions may be nil.
type Options struct {
	Config
	Store    Store
	Sessions Sessions
	Roster   Roster
	Editor   Editor
	Features Features
	Now      func() time.Time
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
	// Memory is the node's budget, which the cache of windows takes its room from.
	Memory *budget.Budget
	// Redactions must give no rule before the Store applies it to what it reads.
	Redactions redaction.Source
}

// Service serves the calls of PromptService. It is safe for concurrent use.
type Service struct {
	config   Config
	store    Store
	sessions Sessions
	roster   Roster
	editor   Editor
	features Features
	now      func() time.Time
	windows  *transcript.Cache
	pauses   pauses
	logger   *slog.Logger
	metrics  metrics
	// windowBytes is transcript.LoadOptions.MaxBytes.
	windowBytes int
	reads       chan struct{} // see branch
	redactions  redaction.Source
}

// New returns a Service.
func New(opts Options) *Service {
	memory := opts.Memory
	if memory == nil {
		memory = budget.New(defaultMemory)
	}
	windows := transcript.NewCache(memory)
	return &Service{
		config:   opts.Config,
		store:    opts.Store,
		sessions: opts.Sessions,
		roster:   opts.Roster,
		editor:   opts.Editor,
		features: opts.Features,
		now:      opts.Now,
		windows:  windows,
		pauses:   newPauses(),
		logger:   opts.Logger,
		metrics:  newMetrics(opts.Metrics, windows),

		// A build holds its window four times over, and one call may have three quarters of the budget.
		windowBytes: min(maxWindowBytes, memory.Stats().Limit/6),
		reads:       make(chan struct{}, maxReads),
		redactions:  opts.Redactions,
	}
}

// Run drops idle sessions from memory, and those from before a redaction, until stop is closed.
func (s *Service) Run(stop <-chan struct{}) {
	tick := time.NewTicker(idleTime / 10)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			s.windows.Expire(time.Now().Add(-idleTime))
			s.windows.DropUnlessRedactedBy(s.redactions.Rules().Transcripts())
		case <-stop:
			return
		}
	}
}

// lock locks a session or a persona on this replica alone, and makes the call of ctx pay for it.
func (s *Service) lock(ctx context.Context, key entity.Key) (*store.Entity, error) {
	x, err := s.store.Lock(ctx, key)
	if err != nil {
		return nil, err
	}
	if err := x.Charge(ctx); err != nil {
		x.Unlock()
		return nil, err
	}
	return x, nil
}

// turn is a locked session and a fork of its window. It must be unlocked.
type turn struct {
	*session.Turn
	window *transcript.Window
	// divergence says why another node may be continuing the conversation, or may have done so.
	divergence error
	// These are set by a sync. resent says that its history has been in a request as it is, and retell
	// is as in SyncMessagesRequest.
	resent, retell bool
}

func (t *turn) mayDiverge() bool { return t.divergence != nil }

// explainMissing returns err, which says that the session has nothing. If this node cannot know
// that, it keeps the code and gives the real cause.
func (t *turn) explainMissing(err error) error {
	if t.divergence == nil {
		return err
	}
	why := "they have not arrived"
	if t.HomeErr != nil {
		why = "its home did not answer"
	}
	return fault.New(fault.From(status(err)).Code,
		"this node has none of the session's messages, and %s (%v); try again, or append them here", why, t.divergence)
}

// extent says how much of a window a call needs.
type extent bool

const (
	full extent = false
	// trimmed is enough to append or to report usage, and costs the same for any transcript.
	trimmed extent = true
)

// open locks a session and loads its window. With strict, it fails if the conversation may diverge.
func (s *Service) open(ctx context.Context, id string, strict bool, need extent) (_ *turn, err error) {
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
	w, err := s.load(ctx, t.Entity, need)
	if err != nil {
		return nil, status(err)
	}
	if err := checkSledsAllowed(ctx, w.Sleds); err != nil {
		return nil, err
	}
	return &turn{Turn: t, window: w.Fork(), divergence: divergence}, nil
}

// load returns a locked session's window, and takes its memory from the call's budget.
func (s *Service) load(ctx context.Context, x *store.Entity, need extent) (*transcript.Window, error) {
	id := x.Key().ID()
	log := s.longestBranch(ctx, x)
	cached := s.windows.Get(id, need == trimmed)
	opts := s.loadOptions(need)
	if cached.Window.RedactedBy(opts.Redactor) && log.Len() > 0 && cached.Tip == log.cacheTip() {
		s.windows.Put(id, cached, time.Now())
		if need == trimmed {
			return cached.Window, nil // the call copies next to nothing of it
		}
		return cached.Window, budget.Take(ctx, cached.Window.Bytes())
	}
	w, err := transcript.Load(ctx, log, cached.Window, opts)
	switch {
	case w == nil || w.Position == 0:
	case err == nil:
		s.windows.Put(id, transcript.Cached{Window: w, Tip: log.cacheTip()}, time.Now())
	default: // the next call goes on from here
		s.windows.Put(id, transcript.Cached{Window: w}, time.Now())
	}
	return w, err
}

func (s *Service) loadOptions(need extent) transcript.LoadOptions {
	return transcript.LoadOptions{
		Trimmed: need == trimmed, MaxBytes: s.windowBytes, TakeNotes: compact.TakeNotes,
		Redactor: s.redactions.Rules().Transcripts(),
	}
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
	tip := s.longestBranch(ctx, t.Entity).cacheTip()
	s.windows.Put(t.Key().ID(), transcript.Cached{Window: t.window.Trim(), Tip: tip}, time.Now())
	if !t.window.Trimmed() {
		s.windows.Put(t.Key().ID(), transcript.Cached{Window: t.window, Tip: tip}, time.Now())
	}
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
		errors.Is(err, transcript.ErrTooLarge), errors.Is(err, compact.ErrStale):
		return fault.New(codes.FailedPrecondition, "%v", err)
	case errors.Is(err, transcript.ErrDamaged):
		return fault.New(codes.DataLoss, "%v", err)
	}
	return err
}

// takeForParsing takes from the call's budget the memory that parsing a caller's JSON needs.
func takeForParsing(ctx context.Context, json string) error {
	const copies = 4
	if len(json) > message.MaxBytes {
		return nil // the parser refuses it unread
	}
	return budget.Take(ctx, copies*len(json))
}

func parseFormat(text string) (message.Format, error) {
	if f := message.Format(text); f.Check() == nil {
		return f, nil
	}
	return "", fault.Invalid("format", "is %.80q; use openai-chat, openai-responses or anthropic", text)
}
