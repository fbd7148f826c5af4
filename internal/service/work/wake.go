package work

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	defaultMaxDepth   = 6
	defaultMaxPerHour = 12
	highestCap        = 100
	longestWakeWait   = 10 * time.Minute
	// outstandingFor is how long a wake whose mail has not been told keeps another from being requested.
	outstandingFor = 5 * time.Minute
	// recheckInterval is how often a call looks again while an earlier wake holds its mail back.
	recheckInterval = time.Second
)

// fieldWakes holds wakes, as JSON, in a session's document.
const fieldWakes = "wakes"

// wakes is what a session remembers of being woken.
type wakes struct {
	// Asked covers, for each sled, the mail that has had its wake.
	Asked crdt.Marks
	// Times are when the last hour's wakes were requested, in Unix seconds, oldest first.
	Times []int64
}

func wakesOf(st *entity.State) (w wakes) {
	if field, present := st.Doc.Get(fieldWakes); present {
		_ = json.Unmarshal([]byte(field), &w) // if it cannot be read, the session gets one wake too many
	}
	return w
}

// verdict says whether a session's mail should wake it.
type verdict int

const (
	noWake verdict = iota
	wakeLater
	wakeNow
)

// WaitForWake answers WaitForWake.
func (s *Service) WaitForWake(ctx context.Context, req *pb.WaitForWakeRequest) (*pb.WaitForWakeResponse, error) {
	wait := req.GetWait().AsDuration()
	switch {
	case wait < 0 || wait > longestWakeWait:
		return nil, fault.Invalid("wait", "is %v; use 0 to %v", wait, longestWakeWait)
	case req.GetMaxDepth() > highestCap:
		return nil, fault.Invalid("max_depth", "is %d; the limit is %d", req.GetMaxDepth(), highestCap)
	case req.GetMaxPerHour() > highestCap:
		return nil, fault.Invalid("max_per_hour", "is %d; the limit is %d", req.GetMaxPerHour(), highestCap)
	}
	if err := cmp.Or(session.CheckID(req.GetSession()), s.checkSession(ctx, req.GetSession())); err != nil {
		return nil, err
	}
	for timeout := time.After(wait); ; {
		arrived, release := s.opts.Store.MailArrived(req.GetSession())
		v, err := s.requestWake(ctx, req)
		over := err != nil || v == wakeNow
		var recheck <-chan time.Time
		if v == wakeLater {
			recheck = time.After(recheckInterval)
		}
		if !over {
			select {
			case <-arrived:
			case <-recheck:
			case <-timeout:
				over = true
			case <-ctx.Done():
				over, err = true, ctx.Err()
			}
		}
		release()
		if over {
			return &pb.WaitForWakeResponse{Wake: v == wakeNow}, err
		}
	}
}

// requestWake records a wake if one is due. It decides at the session's home, so that two calls cannot both get it.
func (s *Service) requestWake(ctx context.Context, req *pb.WaitForWakeRequest) (verdict, error) {
	st, err := s.opts.Store.Peek(entity.SessionKey(req.GetSession()))
	if err != nil {
		return noWake, err
	}
	if v, _, err := s.judge(ctx, req, &st); err != nil || v != wakeNow {
		return v, err
	}
	t, err := s.opts.Homes.OpenToEdit(ctx, req.GetSession())
	if err != nil {
		return noWake, err
	}
	defer t.Unlock()
	v, after, err := s.judge(ctx, req, &t.State)
	if err != nil || v != wakeNow {
		return v, err
	}
	field, err := json.Marshal(after)
	if err := cmp.Or(err, t.ChargeEdit(ctx, len(field))); err != nil {
		return noWake, err
	}
	t.Doc, err = t.Doc.Set(map[string][]byte{fieldWakes: field})
	if err != nil {
		return noWake, err
	}
	t.Exists = true
	if err := t.Commit(); err != nil {
		return noWake, err
	}
	s.metrics.wakes.Inc()
	return wakeNow, nil
}

// judge looks at a session's unread mail. With wakeNow it also returns what the session is then to remember.
func (s *Service) judge(ctx context.Context, req *pb.WaitForWakeRequest, st *entity.State) (verdict, wakes, error) {
	w, now := wakesOf(st), s.opts.Now()
	var unread feed.Backlog
	if err := s.opts.Events.AddMail(ctx, &unread, req.GetSession(), st.Marks); err != nil {
		return noWake, w, err
	}
	asks := crdt.Marks{}
	earlierIsUntold := false
	_, err := assemble.Take(unread.Mail, nil, func(e *crdt.Event) bool {
		switch {
		case e.Mail.NoWake || e.Mail.Depth >= cmp.Or(req.GetMaxDepth(), defaultMaxDepth):
		case s.covers(w.Asked[e.Sled], e):
			earlierIsUntold = true
		default:
			asks[e.Sled] = append(asks[e.Sled], e.Pos)
		}
		return true
	})
	w.Times = slices.DeleteFunc(w.Times, func(at int64) bool { return now.Sub(time.Unix(at, 0)).Abs() >= time.Hour })
	switch n := len(w.Times); {
	case err != nil || len(asks) == 0 || n >= int(cmp.Or(req.GetMaxPerHour(), defaultMaxPerHour)):
		return noWake, w, err
	case earlierIsUntold && n > 0 && now.Sub(time.Unix(w.Times[n-1], 0)) < outstandingFor:
		return wakeLater, w, nil
	}
	return wakeNow, wakes{Asked: s.opts.Store.MergeMarks(w.Asked, asks), Times: append(w.Times, now.Unix())}, nil
}
