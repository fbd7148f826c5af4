package session

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	// frameReads is the most events that a call in a frame may read.
	frameReads = 1024
	// lockedReads is the most that another call reads under the session's lock. It is below one slice
	// of a scan, so such a read never waits for its turn.
	lockedReads = feed.ScanSlice - 64
	unlimited   = 0
)

// errLongRead ends a read that is past its limit.
var errLongRead = errors.New("the read is too long to make under the session's lock")

// filter says which events one generation of a session is told of.
type filter struct {
	feed.Filter
	generation uint64
}

func filterOf(id string, st *entity.State, sc scope.Scope) filter {
	f := filter{Filter: feed.Filter{Scope: sc, MailTo: id}, generation: st.Generation}
	if !includesOwnEvents(st) {
		f.NotBy = id
	}
	return f
}

func (f filter) equal(other filter) bool {
	return f.generation == other.generation && f.NotBy == other.NotBy && f.Scope.String() == other.Scope.String()
}

// readPlan is all that a block depends on, apart from the logs.
type readPlan struct {
	filter filter
	start  pb.Start
	from   crdt.Marks
	digest bool
	// The block's limits.
	maxBytes, maxEvents int
}

func (p *readPlan) equal(other *readPlan) bool {
	return p.start == other.start && p.digest == other.digest && p.maxBytes == other.maxBytes &&
		p.maxEvents == other.maxEvents && sameMarks(p.from, other.from) && p.filter.equal(other.filter)
}

func sameMarks(a, b crdt.Marks) bool { return maps.EqualFunc(a, b, slices.Equal) }

// reading is what one call has read, and from where.
type reading struct {
	readPlan
	backlog *feed.Backlog
	block   assemble.Block
	// forPeer says that another member has asked for the block, so that no third may be asked.
	forPeer bool
	// shared is set for a call in a frame with others.
	shared *sharedPages
	// marks cover all that the session has read, including the block.
	marks crdt.Marks
}

// read fills in the backlog and block of r. It fails with errLongRead if that takes more than limit events.
func (s *Service) read(ctx context.Context, r *reading, limit int) (err error) {
	opts := assemble.Options{MaxBytes: r.maxBytes, MaxEvents: r.maxEvents}
	if r.digest || r.start == pb.Start_START_SNAPSHOT {
		account := budget.From(ctx).Sibling()
		defer account.Close()
		opts.Reserve = account.TakeNow // waiting would hold up the session, or the other scans
	}
	if r.start == pb.Start_START_SNAPSHOT && limit != unlimited {
		return errLongRead
	}
	if r.start == pb.Start_START_NOW || r.start == pb.Start_START_SNAPSHOT {
		r.backlog = &feed.Backlog{}
	} else {
		r.backlog = s.events.Backlog(ctx, r.filter.Scope, r.from)
	}
	defer r.backlog.Close()
	if err := s.events.AddMail(ctx, r.backlog, r.filter.MailTo, r.from); err != nil {
		return err
	}
	opts.Mail = r.backlog.Mail
	switch r.start {
	case pb.Start_START_NOW:
		r.block, err = assemble.Page(nil, opts)
		r.block.Read = s.store.MergeMarks(r.block.Read, s.heads())
		return err
	case pb.Start_START_SNAPSHOT:
		// A story's state is news to a fresh conversation even if the session itself caused it.
		r.block, err = s.snapshot(ctx, r, opts)
		return err
	}
	return r.readBacklog(opts, limit)
}

// readBacklog fills in the block of a call that goes on from its marks.
func (r *reading) readBacklog(opts assemble.Options, limit int) (err error) {
	opts.Keep, opts.MaxBytes = r.filter.Keeps, r.roomForEvents()
	if opts.MaxBytes < assemble.MinBytes { // there is room only for the count of what has expired
		r.block = assemble.Block{}.WithExpired(r.backlog.Expired)
		return nil
	}
	if limit != unlimited && r.backlog.Count > uint64(limit) {
		if r.digest {
			return errLongRead
		}
		limitReads(r.backlog.Sources, limit)
	}
	if r.digest {
		r.block, err = assemble.Digest(r.backlog.Sources, opts)
	} else {
		r.block, err = r.shared.page(r, opts)
	}
	r.block = r.block.WithExpired(r.backlog.Expired)
	return err
}

// roomForEvents is the block's budget, less what Block.WithExpired needs.
func (r *reading) roomForEvents() int {
	if r.backlog.Expired > 0 {
		return r.maxBytes - 64
	}
	return r.maxBytes
}

// payForBlock takes the memory that a block and its reply hold until they are sent. It must come
// before the session changes, so that a refusal changes nothing.
func payForBlock(ctx context.Context, q *Query, block *assemble.Block) error {
	err := budget.From(ctx).TakeNow(3*len(block.Text) + 400*len(block.Events))
	if err != nil && q.inFrame {
		return ErrDeclined // alone it may be small enough for the memory that is kept for small calls
	}
	return err
}

// limitReads makes sources fail with errLongRead once they have given limit events in all.
func limitReads(sources []assemble.Source, limit int) {
	reads := 0
	for i, source := range sources {
		sources[i] = func() (*crdt.Event, error) {
			reads++
			if reads > limit {
				return nil, errLongRead
			}
			return source()
		}
	}
}
