package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	sessions "github.com/sledmesh/sledmesh/internal/service/session"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type (
	contextRequest  = pb.AssemblePromptContextRequest
	contextResponse = pb.AssemblePromptContextResponse
)

const (
	// waitTime is how long a waiting call waits. It spans the writes of the next beat.
	waitTime = beat + 100*time.Millisecond
	// A waiting call must notice an event that reaches its node at least wakeTime before the wait is over.
	// A node may spend 40 ms of that on asking the members for a run.
	wakeTime = 50 * time.Millisecond
)

// reader is a session, and the state of its caller if it has only one.
type reader struct {
	session
	cursor string
	// keepsHandle says that a byClient caller has stopped making a new client.Session for each call.
	keepsHandle bool
}

// read makes one request for a reader, with random options, and retries it if that is safe.
func (w *world) read(rng *rand.Rand, r *reader) {
	request := w.randomRead(rng, r)
	for try := range maxTries {
		got := request
		got.retry = try > 0
		timeout := longTimeout
		if chance(rng, 10) {
			timeout = time.Duration(1+rng.IntN(8)) * 250 * time.Microsecond
		} else {
			got.framed = r.style != byList && got.req.GetWait() == nil && chance(rng, framedPercent)
		}
		w.tryRead(w.anyNode(rng), timeout, &got)
		if got.answered() && !chance(rng, lostReplyPercent) {
			if r.style != byPeek || chance(rng, 75) { // a caller that peeks may die before it commits
				w.accept(rng, r, &got)
			}
			return
		}
		if got.usesMarks() && got.req.GetRequestId() == "" {
			return
		}
	}
}

// readToEnd reads until nothing is left. None of its replies is lost.
func (w *world) readToEnd(rng *rand.Rand, r *reader) {
	until(healLimit, func() string {
		got := w.newRead(r, "")
		got.req.MaxBytes = 256 << 10
		w.tryRead(w.anyNode(rng), longTimeout, &got)
		if !got.answered() {
			return "the call failed"
		}
		w.accept(rng, r, &got)
		if len(got.resp.GetEvents())+len(got.resp.GetCoverage().GetAhead()) > 0 {
			return "there may be more"
		}
		return ""
	})
}

// newRead returns a reader's next request, for the events of one sled or, with "", of all.
func (w *world) newRead(r *reader, onlySled string) read {
	req := &contextRequest{Session: r.name, Scope: "all", Cursor: r.cursor, Peek: r.style == byPeek}
	if onlySled != "" {
		req.Scope = "sleds:" + onlySled
	}
	if r.filtered {
		req.Scope += "; label:" + keptLabel
	}
	if r.style == byCursor {
		req.Cursor = cmp.Or(r.cursor, "start")
	}
	next := read{session: r.session, req: req, onlySled: onlySled}
	w.locked(func() { next.request = w.history.tick() })
	return next
}

func (w *world) randomRead(rng *rand.Rand, r *reader) read {
	waits := r.style != byList && chance(rng, 15)
	onlySled := ""
	if chance(rng, 10) || waits && chance(rng, 50) { // a narrow scope more often leaves a call something to wait for
		onlySled = sledName(rng.IntN(maxMachines))
	}
	next := w.newRead(r, onlySled)
	next.req.MaxEvents = int32(1 + rng.IntN(12))
	next.req.Digest = r.digests && chance(rng, 30)
	next.req.Strict = r.style != byList && chance(rng, 15)
	if waits {
		next.req.Wait = durationpb.New(waitTime)
	}
	if r.style == byClient || chance(rng, 70) {
		next.req.RequestId = fmt.Sprint("r", next.request)
	}
	return next
}

// tryRead makes one attempt, and adds it to the history with what the checker must know of the node.
func (w *world) tryRead(m *machine, timeout time.Duration, r *read) {
	r.outcome = w.callMember(m, timeout, func(ctx context.Context, p *process) (err error) {
		r.before, err = p.startingPosition(r)
		if err != nil {
			return err
		}
		lostRuns := w.watchLostRuns(p, runsIn(r.before.Marks))
		stop := w.watchHoldings(p, r)
		began := time.Now()
		r.resp, err = w.sendRead(ctx, p, r)
		r.took = time.Since(began)
		stop()
		if err == nil {
			r.after, err = cursor.Parse(r.resp.GetCursor())
		}
		if err == nil && r.waits() && !r.hasCursor() {
			r.stored, err = p.storedPosition(r.session.name)
		}
		if err != nil && !r.hasCursor() {
			r.refusedAt, _ = p.storedPosition(r.session.name) // a disk that cannot be read excuses nothing
		}
		r.lostRuns = lostRuns(append(runsIn(r.after.Marks), runsIn(r.refusedAt.Marks)...))
		return cmp.Or(err, w.noteNotices(p, r.resp.GetEvents()))
	})
	w.locked(func() {
		w.history.reads = append(w.history.reads, r)
		w.countRareReply(r)
	})
	w.logf("%v on %v", r, m)
}

// startingPosition returns r's cursor or, if it has none, the session's marks on this node.
func (p *process) startingPosition(r *read) (cursor.Cursor, error) {
	switch text := r.req.GetCursor(); {
	case !r.hasCursor():
		return p.storedPosition(r.session.name)
	case text == "" || text == "start":
		return cursor.Cursor{}, nil
	default:
		return cursor.Parse(text)
	}
}

// storedPosition returns a session's marks and generation as they are on this node's disk.
func (p *process) storedPosition(name string) (cursor.Cursor, error) {
	state, err := p.Store.Peek(entity.SessionKey(name))
	return cursor.Cursor{Generation: state.Generation, Marks: state.Marks}, err
}

// watchHoldings sets r.held: now, or shortly before the end of r's wait. Call stop when r has ended.
func (w *world) watchHoldings(p *process, r *read) (stop func()) {
	note := func() {
		w.locked(func() {
			w.observe(p)
			r.held = maps.Clone(p.disk.held)
		})
	}
	if !r.waits() {
		note()
		return func() {}
	}
	timer := time.AfterFunc(r.req.GetWait().AsDuration()-wakeTime, note)
	return func() { timer.Stop() }
}

// sendRead makes the call. As in the Go client, one that is declined in a frame is made again alone.
func (w *world) sendRead(ctx context.Context, p *process, r *read) (*contextResponse, error) {
	if r.session.style == byList {
		page, err := p.Events.List(ctx, &pb.ListEventsRequest{
			Scope: r.req.GetScope(), PageSize: r.req.GetMaxEvents(), PageToken: r.req.GetCursor(),
		})
		return &contextResponse{
			Events: page.GetEvents(), Cursor: page.GetCursor(), MayRepeat: page.GetMayRepeat(),
			Coverage: page.GetCoverage(),
		}, err
	}
	if r.framed {
		serve := func(reqs []*contextRequest) []reply[*contextResponse] { return w.serveContextFrame(p, reqs) }
		if resp, err := p.contextFrames.send(r.req, serve); !errors.Is(err, sessions.ErrDeclined) {
			return resp, err
		}
		w.count("a call was declined in a frame")
	}
	return p.Sessions.Context(ctx, r.req)
}

// serveContextFrame answers a frame, whose stream now and then has been closed.
func (w *world) serveContextFrame(p *process, reqs []*contextRequest) (replies []reply[*contextResponse]) {
	stream, closeStream := context.WithCancel(p.ctx)
	defer closeStream()
	w.locked(func() {
		if chance(w.rng, 5) {
			closeStream()
		}
	})
	began := time.Now()
	outcomes := p.Sessions.ContextAll(stream, reqs)
	// Simulated time passes only while a call waits for a timer or for another node.
	if took := time.Since(began); took > 0 {
		w.locked(func() { w.fail(checkWaits, "a frame on %v kept its calls waiting for %v", p.machine, took) })
	}
	answered := 0
	for _, o := range outcomes {
		if o.Err == nil {
			answered++
		} else if stream.Err() != nil && errors.Is(o.Err, context.Canceled) {
			o.Err = errStreamClosed
		}
		replies = append(replies, reply[*contextResponse]{o.Response, o.Err})
	}
	if answered > 1 {
		w.count("a frame answered several reads")
	}
	return replies
}

// countRareReply adds to Result.Seen. w.mu is held.
func (w *world) countRareReply(r *read) {
	if r.resp.GetMayRepeat() {
		w.seen["may_repeat, by "+string(r.session.style)]++
	}
	if events := r.resp.GetEvents(); len(events) > 0 && isMail(events[0]) {
		w.seen["mail was told"]++
		if r.resp.GetMayRepeat() {
			w.seen["mail was flagged"]++
		}
	}
	if len(r.resp.GetCoverage().GetAhead()) > 0 {
		w.seen["events held back or on their way"]++
	}
	if r.answered() && r.waits() && len(r.resp.GetEvents()) == 0 {
		w.seen["a wait ran out"]++
	} else if r.answered() && r.waits() && r.took > beat/2 && r.took < waitTime {
		w.seen["a wait ended with news"]++
	}
}

// accept is what a caller does with a reply that has reached it.
func (w *world) accept(rng *rand.Rand, r *reader, got *read) {
	switch r.style {
	case byCursor, byList:
		r.cursor = got.resp.GetCursor()
	case byClient:
		// The caller settles on one handle at some point after the first calm, when the session has a past.
		r.keepsHandle = r.keepsHandle || got.phase != calmBefore && chance(rng, 20)
		if r.keepsHandle && !got.resp.GetProvisional() {
			r.cursor = got.resp.GetCursor()
		} else if r.keepsHandle {
			w.count("a client passed over a provisional cursor")
		}
	case byPeek:
		m := w.anyNode(rng)
		got.commit = &edit{what: "commit", session: r.name}
		got.commit.outcome = w.callMember(m, longTimeout, func(ctx context.Context, p *process) error {
			return p.Sessions.Commit(ctx, &pb.CommitRequest{Session: r.name, Cursor: got.resp.GetCursor()})
		})
		w.recordEdit(got.commit, m)
	}
	got.accepted = true
	w.logf("   #%d is accepted", got.request)
}
