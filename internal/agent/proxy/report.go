package proxy

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// maxReports is how many reports may wait for a node. More are dropped.
const maxReports = 4096

// report is one response, for the cache monitor.
type report struct {
	session, format string
	at              time.Time
	// request is a watched request. For one that the node has built it is nil, and model is set.
	request *spool
	model   string
	// cachedAnHour says that the built request asked for that.
	cachedAnHour bool
	// reply holds a reply that is yet to be read. Without one, usage and complete are set as by readReply.
	reply    *spool
	usage    string
	complete bool
}

func (r *report) discard() {
	r.request.close()
	r.reply.close()
}

// reporter sends reports off the requests' path, and each session's in order.
type reporter struct {
	*proxy
	life    context.Context
	stop    context.CancelFunc
	senders sync.WaitGroup
	// failing is set while reports are being lost, so that the log says so once.
	failing atomic.Bool

	mu sync.Mutex
	// latest has, for each session with reports to send, a channel that closes after the last of them.
	latest  map[string]chan struct{}
	waiting int
	closed  bool
}

func newReporter(p *proxy) *reporter {
	r := &reporter{proxy: p, latest: map[string]chan struct{}{}}
	r.life, r.stop = context.WithCancel(context.Background())
	return r
}

// add takes a report over. It never waits.
func (r *reporter) add(rep *report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || r.waiting >= maxReports {
		rep.discard()
		if !r.closed {
			r.noteLoss(fmt.Sprintf("%d reports are waiting for the node", maxReports))
		}
		return
	}
	previous, done := r.latest[rep.session], make(chan struct{})
	r.latest[rep.session] = done
	r.waiting++
	r.senders.Go(func() {
		if previous != nil {
			<-previous
		}
		r.send(rep)
		rep.discard()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.waiting--
		if r.latest[rep.session] == done {
			delete(r.latest, rep.session)
		}
		close(done)
	})
}

// await waits a moment for a session's reports, since a node takes each to answer its last prompt.
func (r *reporter) await(ctx context.Context, session string) {
	r.mu.Lock()
	done := r.latest[session]
	r.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

// close gives the waiting reports a little time, and then abandons them.
func (r *reporter) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	timer := time.AfterFunc(grace, r.stop)
	r.senders.Wait()
	timer.Stop()
	r.stop()
}

func (r *reporter) send(rep *report) {
	var resp *pb.ReportUsageResponse
	size := rep.request.weight() + rep.reply.weight()
	err := r.withNode(r.life, size, 0, func(ctx context.Context, cl *client.Client) error {
		req, err := r.read(rep)
		if req != nil {
			resp, err = cl.Conversation(rep.session).Report(ctx, req)
		}
		return err
	})
	switch {
	case err != nil && r.refusalFor(err).status < 500:
		r.noticeOnce(about(rep.session, "its usage is not reported: "+r.Explain(err)))
	case err != nil:
		r.noteLoss(r.Explain(err))
	case resp != nil && r.failing.Swap(false):
		r.Notice("usage is being reported again")
	}
	for _, w := range resp.GetWarnings() {
		text := "the cache was missed: " + w.GetMessage()
		if wasted := resp.GetWastedTokens(); wasted > 0 {
			text += fmt.Sprintf(" (%d tokens were processed again)", wasted)
		}
		r.Notice("%s", about(rep.session, text))
	}
}

func (r *reporter) noteLoss(cause string) {
	if !r.failing.Swap(true) {
		r.Notice("usage is not being reported: %s", cause)
	}
}

// read turns a report into a call. It returns nil if there is nothing to report.
func (r *reporter) read(rep *report) (*pb.ReportUsageRequest, error) {
	req := &pb.ReportUsageRequest{Format: rep.format, Model: rep.model, Time: timestamppb.New(rep.at)}
	if rep.cachedAnHour {
		req.CacheTtl = durationpb.New(time.Hour)
	}
	if rep.request != nil {
		q, err := rep.request.request(rep.format)
		if err != nil {
			return nil, err
		}
		if r.isSide(rep.session, rep.format, q) {
			return nil, nil
		}
		req.Model = q.model
		if !q.continues(rep.format) {
			req.Request = q.body
		}
	}
	if rep.reply != nil {
		text, err := rep.reply.text()
		if text == "" && err != nil {
			return nil, unreadable("reply", err)
		}
		rep.usage, rep.complete = readReply(text)
	}
	if rep.usage == "" && !rep.complete {
		return nil, nil
	}
	if rep.usage == "" {
		r.noticeOnce("a reply has no usage, so the cache monitor cannot judge it; " +
			`a Chat stream has usage only with "stream_options": {"include_usage": true}`)
	}
	req.Usage = cmp.Or(rep.usage, "{}")
	return req, nil
}
