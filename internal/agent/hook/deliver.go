package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	// A digest reads every event. For a backlog longer than this, a snapshot is given in its place.
	longestDigest = 20_000
	// snapshotCursor asks for each story's current stage, whatever the session has been told.
	snapshotCursor = "start"
)

type reply = pb.AssemblePromptContextResponse

// delivery gives a session its events. It peeks at them, prints them, and then commits them.
type delivery struct {
	Call
	in     input
	memory *memory
	out    *output
	client Node
	report *report

	gaveUpOnReport bool
}

func (d *delivery) run(ctx context.Context) error {
	v, err := d.visit(ctx, d.in)
	if err != nil {
		return err
	}
	d.client, d.report = v.client, v.startReport(ctx, d.in.state(d.Agent))
	err = d.deliver(ctx)
	<-d.report.done
	d.memory.rememberName(d.report.name)
	return cmp.Or(err, d.report.err)
}

func (d *delivery) deliver(ctx context.Context) error {
	if d.memory.Uncommitted != "" {
		// A refusal does not matter here. It means that the session was deleted, or that the cluster is another.
		if err := d.commit(ctx); d.memory.Uncommitted != "" {
			return err
		}
	}

	own := d.memory.Readers[d.Scope]
	stages, news, err := d.read(ctx, own)
	if err != nil && fault.From(err).Reason == fault.CatchingUp { // The stages come with a later prompt.
		return d.print(nil, &reply{Coverage: &pb.Coverage{CatchingUp: true}})
	}
	timedOut := status.Code(err) == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded)
	if timedOut && !d.memory.isNew() { // A new session has no backlog.
		// A backlog that the scope filters out is read again by each peek, and only grows.
		// If it is the snapshot that overran, the backlog gets another try.
		own.Overran = !own.Overran
	}
	if err != nil {
		return err
	}
	if news.GetExpired() > 0 && news.GetExpired() == own.ToldExpired {
		news.Expired, news.Lines = 0, news.GetLines()[:len(news.GetLines())-1] // the count is the last line
	}
	if err := d.print(stages, news); err != nil {
		return fmt.Errorf("write the answer: %w", err)
	}
	for text, other := range d.memory.Readers {
		// With the same sleds in scope, it would count the same events.
		if news.GetExpired() > 0 && slices.Equal(sledsOf(text), sledsOf(d.Scope)) {
			other.ToldExpired += news.GetExpired()
		}
	}

	// An empty block is committed too, because its cursor is past all that was filtered out or skipped.
	*own = reader{Cursor: news.GetCursor()}
	d.memory.Uncommitted = news.GetCursor()
	if d.in.Event == d.Agent.Events.Prompt {
		d.memory.forgetIdleReaders(own)
	}
	if err := d.commit(ctx); err != nil {
		return err
	}
	d.recordScopes(ctx)
	return nil
}

func sledsOf(text string) []string {
	sc, _ := scope.Parse(text) // the node has accepted it
	return sc.Sleds()
}

// recordScopes tells the node which scopes the session's hooks have, if that has changed. Delivery
// does not depend on it, so a failure is not reported.
func (d *delivery) recordScopes(ctx context.Context) {
	scopes := d.memory.scopes()
	if slices.Equal(scopes, d.memory.Recorded) {
		return
	}
	_, err := d.client.Sessions().UpdateSession(ctx, &pb.UpdateSessionRequest{
		Session:    d.in.session(),
		Settings:   &pb.SessionSettings{HookScopes: scopes},
		UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"hook_scopes"}},
	})
	if err == nil || status.Code(err) == codes.InvalidArgument { // An older node refuses the setting.
		d.memory.Recorded = scopes
	}
}

// read returns the new events and, if the conversation needs them, the stories' stages.
func (d *delivery) read(ctx context.Context, own *reader) (stages, news *reply, err error) {
	if own.Overran {
		news, err = d.readUnprinted(ctx, snapshotCursor)
		return nil, news, err
	}
	shared := len(d.memory.Readers) > 1
	// The stages are read first, so that the news covers whatever happens between the two reads.
	if own.OwesSnapshot || shared && own.Cursor == "" {
		stages, err = d.readUnprinted(ctx, snapshotCursor)
		if err != nil {
			return nil, nil, err
		}
	}
	if !shared || own.Cursor == "" {
		news, err = d.readUnprinted(ctx, "")
		return stages, news, err
	}
	news, err = d.readUnprinted(ctx, own.Cursor)
	if code := status.Code(err); code == codes.InvalidArgument || code == codes.FailedPrecondition {
		own.Cursor = "" // The session was deleted, or the cluster is another.
		return d.read(ctx, own)
	}
	return stages, news, err
}

// readUnprinted is readAfter with a budget that does not count the events that the session's other
// hooks have printed. Those are left out later, and must not fold away what only this hook covers.
func (d *delivery) readUnprinted(ctx context.Context, cursor string) (*reply, error) {
	r, err := d.readAfter(ctx, cursor, d.budget())
	if err == nil && mailNeedsRoom(r) && d.budget() < d.Agent.MaxBytes {
		return d.readAfter(ctx, cursor, d.Agent.MaxBytes)
	}
	if err != nil {
		return nil, err
	}
	for extra := 0; r.GetOmitted() > 0; {
		printed, _ := d.measure(r)
		if printed <= extra {
			break
		}
		extra = printed
		wider, err := d.readAfter(ctx, cursor, d.budget()+extra)
		if _, unprinted := d.measure(wider); err != nil || unprinted > d.budget() {
			break // The narrower reply is still a true one.
		}
		r = wider
	}
	return r, nil
}

// measure returns the bytes of a reply's events that other hooks have printed, and those of the rest.
func (d *delivery) measure(r *reply) (printed, unprinted int) {
	unprinted = size(unseen(r, d.printedByOthers()).lines)
	return size(r.GetLines()[:len(r.GetEvents())]) - unprinted, unprinted
}

// printedByOthers returns the ids of the events to leave out, because another hook may have given them.
func (d *delivery) printedByOthers() map[string]bool {
	ids := map[string]bool{}
	if len(d.memory.Readers) > 1 {
		for _, id := range slices.Concat(d.memory.Printed, d.memory.Mail) {
			ids[id] = true
		}
	}
	return ids
}

// readAfter returns one block that covers everything after a cursor, or after the session's marks.
func (d *delivery) readAfter(ctx context.Context, cursor string, budget int) (*reply, error) {
	peek := func(cursor string, digest bool) (*reply, error) {
		return d.client.Peek(ctx, &pb.AssemblePromptContextRequest{
			Session: d.in.session(), Peek: true, Cursor: cursor, Digest: digest, Start: pb.Start_START_SNAPSHOT,
			Scope: d.Scope, MaxBytes: int32(budget), NewSession: d.memory.isNew(),
		})
	}
	page, err := peek(cursor, false)
	switch {
	case cursor == snapshotCursor:
	case page.GetCoverage().GetCatchingUp() && len(page.GetEvents()) == 0:
		// What remains is held back, and the session may have read most of it.
	case page.GetRemaining() > longestDigest:
		snapshot, err := peek(snapshotCursor, false)
		if err == nil && page.GetExpired() > 0 && snapshot.GetExpired() == 0 {
			snapshot.Expired, snapshot.Lines = page.GetExpired(), append(snapshot.Lines, page.Lines[len(page.Lines)-1])
		}
		return snapshot, err
	case page.GetRemaining() > 0:
		return peek(cursor, true)
	}
	return page, err
}

func (d *delivery) budget() int { return min(cmp.Or(d.MaxBytes, defaultBudget), d.Agent.MaxBytes) }

// commit marks the printed block as told. If it runs out of time, the next call tries again.
func (d *delivery) commit(ctx context.Context) error {
	_, err := d.client.Sessions().Commit(ctx, &pb.CommitRequest{
		Session: d.in.session(), Cursor: d.memory.Uncommitted,
	})
	if code := status.Code(err); code != codes.DeadlineExceeded && code != codes.Canceled {
		d.memory.Uncommitted = ""
	}
	return err
}

func (d *delivery) print(stages, news *reply) error {
	b := newBlock(stages, news, d.printedByOthers(), d.budget(), d.Agent.MaxBytes)
	// Silence would mean that nothing is new, so a node that cannot know says so, once.
	catchingUp := news.GetCoverage().GetCatchingUp()
	if len(b.events) == 0 && news.GetExpired() == 0 && (!catchingUp || d.memory.ToldCatchingUp) {
		d.memory.ToldCatchingUp = catchingUp
		return nil
	}
	b.nameAuthors(d.Agent.MaxBytes)
	text := b.text(phrase.Caveats(news))
	introduction, warning := d.introduction(), d.refusedReport()
	warned, err := d.out.tellAndWarn(d.in, text+introduction, warning)
	if err != nil {
		return err
	}
	d.memory.Warned = d.memory.Warned || warned
	d.memory.Introduced = d.memory.Introduced || introduction != ""
	d.memory.ToldCatchingUp = catchingUp
	d.memory.rememberPrinted(b.events)
	return nil
}

// introduction returns the line that tells an agent its name, if its conversation lacks one.
func (d *delivery) introduction() string {
	if d.memory.Introduced || d.in.fromSubagent() {
		return ""
	}
	if d.awaitReport() {
		d.memory.rememberName(d.report.name)
	}
	if d.memory.Name == "" {
		return ""
	}
	return "\nIn sledmesh, your name is " + agent.Word(d.memory.Name) + "."
}

// refusedReport returns the warning that the node refused the agent's name, unless the person has had it.
// It goes out with the events, because in a busy fleet there may never be a prompt without any.
func (d *delivery) refusedReport() string {
	unconfirmed := d.Name != "" && d.Name != d.memory.Name
	if d.memory.Warned || !unconfirmed || !d.awaitReport() || d.report.err == nil {
		return ""
	}
	return warningFor(d.report.err, phrase.ExplainSafely(d.report.err))
}

// awaitReport reports whether the report of presence has ended. It waits briefly, and once for each
// delivery: a renewal can be slow, and its outcome can come with a later block.
func (d *delivery) awaitReport() bool {
	if d.gaveUpOnReport {
		return false
	}
	select {
	case <-d.report.done:
	case <-time.After(d.Limit / 6):
		d.gaveUpOnReport = true
	}
	return !d.gaveUpOnReport
}
