package feed

import (
	"cmp"
	"context"
	"time"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/scope"
)

// Run reads each new event once, and wakes only the waiters that it is for. The others cost nothing.
// When a waiter does wake, it skips all that Run had read before, since none of that was for it.

const (
	// dispatchBatch is the most events that Run reads under the lock of the waiters.
	dispatchBatch = 1024
	// dispatchRest follows a batch that woke nobody, so that a stream of appends is read in few batches.
	dispatchRest = time.Millisecond
)

// Filter says which events a reader wants.
type Filter struct {
	Scope scope.Scope
	// NotBy is a session whose own events are left out, or "".
	NotBy string
	// MailTo is the session whose mail the reader also wants, or "". Keeps never passes mail.
	MailTo string
}

// Keeps reports whether an event of one of the scope's sleds passes the filter.
func (f Filter) Keeps(e *crdt.Event) bool {
	return e.Mail == nil && !f.isOwn(e) && f.Scope.Matches(e.Project, e.Story, e.Label)
}

func (f Filter) isOwn(e *crdt.Event) bool { return f.NotBy != "" && e.Session == f.NotBy }

// Wait returns when there is something new for a reader that has come as far as marks: mail, an event that
// passes its filter or has expired, or a change in what was held back from its last backlog. It also returns when
// interrupt is closed, and fails when ctx ends. In every case it returns the marks, advanced over
// events that the filter drops.
func (f *Feed) Wait(
	ctx context.Context, filter Filter, marks crdt.Marks, last *Backlog, interrupt <-chan struct{},
) (crdt.Marks, error) {
	var w *waiter
	defer func() { f.waiters.remove(w) }()
	mailArrived, release := f.logs.MailArrived(filter.MailTo)
	defer release()
	for ctx.Err() == nil && !closed(interrupt) && !closed(mailArrived) {
		logsChanged, peersChanged := f.logs.Changed(), f.peers.Changed()
		backlog := f.Backlog(ctx, filter.Scope, marks)
		mailErr := f.AddMail(ctx, backlog, filter.MailTo, marks)
		if backlog.Expired > 0 { // the marks must not pass those events until the reader has been told
			backlog.Close()
			return marks, mailErr
		}
		found := len(backlog.Mail) > 0
		dropped, err := assemble.Take(backlog.Sources, filter.Keeps, func(*crdt.Event) bool {
			found = true
			return false
		})
		backlog.Close()
		marks = f.logs.MergeMarks(marks, dropped.Read)
		if err != nil || mailErr != nil || found || len(backlog.heldBack) != len(last.heldBack) {
			return marks, cmp.Or(err, mailErr)
		}
		switch {
		case len(backlog.heldBack) > 0:
			// Any new run, or any member's answer, may release the events. The index cannot tell which.
			f.waiters.remove(w)
			w = nil
			f.noteGaps() // Run does this only while the index has a waiter
			select {
			case <-logsChanged:
			case <-peersChanged:
			case <-interrupt:
			case <-ctx.Done():
			}
		case w == nil:
			w = f.waiters.add(filter, f.logs.Heads) // and look again, since an event may have come meanwhile
		default:
			select {
			case <-w.woken:
			case <-mailArrived:
			case <-interrupt:
			case <-ctx.Done():
			}
			marks = f.logs.MergeMarks(marks, inSleds(filter.Scope, f.waiters.remove(w)))
			w = nil
		}
	}
	return marks, ctx.Err()
}

// inSleds returns the marks of a scope's sleds.
func inSleds(sc scope.Scope, marks crdt.Marks) crdt.Marks {
	if sc.HasSled("") { // no sled has that name, so the scope has them all
		return marks
	}
	within := crdt.Marks{}
	for sled, tips := range marks {
		if sc.HasSled(sled) || sled == forgotten.Key {
			within[sled] = tips
		}
	}
	return within
}

// Run wakes the callers of Wait, until stop is closed.
func (f *Feed) Run(stop <-chan struct{}) {
	for {
		added := f.waiters.firstAdded.Next()
		var logsChanged, peersChanged <-chan struct{}
		if !f.waiters.empty() {
			logsChanged, peersChanged = f.logs.Changed(), f.peers.Changed()
			f.noteGaps()
			read, woken := f.waiters.dispatch(f.readBatch)
			if read == dispatchBatch && !closed(stop) {
				continue
			}
			if read > 0 && woken == 0 {
				time.Sleep(dispatchRest)
			}
		}
		select {
		case <-logsChanged:
		case <-peersChanged:
		case <-added:
		case <-stop:
			return
		}
	}
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// readBatch visits up to dispatchBatch events after marks, and returns the marks at their end.
// If the events cannot be read, or some have expired, it returns marks that cover all there are.
func (f *Feed) readBatch(marks crdt.Marks, visit func(*crdt.Event)) (crdt.Marks, error) {
	backlog := f.Backlog(context.Background(), scope.Scope{}, marks)
	defer backlog.Close()
	if backlog.Expired > 0 {
		return f.logs.Heads(), store.ErrExpired
	}
	left := dispatchBatch
	taken, err := assemble.Take(backlog.Sources, nil, func(e *crdt.Event) bool {
		if left == 0 {
			return false
		}
		left--
		visit(e)
		return true
	})
	if err != nil {
		return f.logs.Heads(), err
	}
	return f.logs.MergeMarks(f.logs.MergeMarks(marks, backlog.Passed), taken.Read), nil
}
