package hook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/relay"
	"github.com/sledmesh/sledmesh/internal/agent/repo"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// maxTranscriptServed is the most of a transcript that a node reads for one call.
	maxTranscriptServed = 1 << 20
	// retryPause is the wait before a call is repeated, unless the refusal names one.
	retryPause = 20 * time.Millisecond
)

// Serve answers a request of sledhook's, inside the node that conn calls. A write to stdout must return
// only once sledhook has printed it. An error means that nothing was done, and that sledctl must answer.
// That is so whenever git has to be run, because a node starts no program for a caller.
func Serve(ctx context.Context, request []byte, stdout io.Writer, conn grpc.ClientConnInterface) error {
	r, err := relay.Decode(request)
	if err != nil {
		return err
	}
	line, err := relay.Parse(r.Args, r.Process)
	if err != nil {
		return err
	}
	caller, known := agent.Named(line.Agent)
	if !known {
		return fmt.Errorf("%.40q is not an agent", line.Agent)
	}
	c := Call{Agent: caller, Options: line.Options, Process: r.Process, Spent: time.Since(r.Started)}
	c.Connect = func(context.Context) (Node, error) { return ownNode{conn}, nil }
	if c.Spent < 0 || c.Spent > c.workTime() { // as after the node was frozen
		return errors.New("the call's time is over")
	}
	if !filepath.IsAbs(c.Process.Dir) || !filepath.IsAbs(c.Process.Cache) || c.makeStateDir().path == "" {
		return errors.New("the node cannot reach the hook's files")
	}
	in, err := c.decodeInput(bytes.NewReader(r.Input))
	if err != nil {
		return err
	}
	if caller.Name == agent.Gemini && c.unreadTranscript(in) > maxTranscriptServed {
		return errors.New("the transcript has grown by too much")
	}
	c.checkouts, known = c.knownCheckouts(in)
	if !known {
		return errors.New("git must be asked about a folder")
	}
	c.answer(ctx, time.Now().Add(-c.Spent), stdout, func(context.Context) (input, error) { return in, nil })
	return nil
}

// unreadTranscript returns how many bytes of its transcript a call would read.
func (c Call) unreadTranscript(in input) int64 {
	info, err := os.Stat(in.Transcript)
	if err != nil {
		return 0
	}
	return info.Size() - c.makeStateDir().load(in.session()).Transcript.Size
}

// knownCheckouts returns the checkout of each folder that a call asks about, unless that takes git.
func (c Call) knownCheckouts(in input) (_ map[string]repo.Repo, known bool) {
	checkouts := map[string]repo.Repo{}
	checkouts[in.Dir], known = c.checkoutCache().Known(in.Dir)
	own := checkouts[in.Dir].Root
	for _, file := range c.guardedFiles(in) {
		top := repo.Top(file)
		if _, asked := checkouts[top]; known && !asked && top != "" && top != own {
			checkouts[top], known = c.checkoutCache().Known(top)
		}
	}
	return checkouts, known
}

// ownNode is the node in which a hook runs.
type ownNode struct{ grpc.ClientConnInterface }

func (n ownNode) Sessions() pb.SessionServiceClient { return pb.NewSessionServiceClient(n) }

func (n ownNode) Work() pb.WorkServiceClient { return pb.NewWorkServiceClient(n) }

func (n ownNode) Peek(ctx context.Context, req *pb.AssemblePromptContextRequest) (*reply, error) {
	return n.Sessions().AssemblePromptContext(ctx, req)
}

// Invoke repeats a call after the failures that the Go client waits out. Each call of a hook is safe to repeat.
func (n ownNode) Invoke(ctx context.Context, method string, req, reply any, _ ...grpc.CallOption) error {
	deadline, _ := ctx.Deadline()
	for {
		err := n.ClientConnInterface.Invoke(ctx, method, req, reply)
		if err == nil {
			return nil
		}
		e, left := fault.From(err), time.Until(deadline)
		wait := retryPause
		switch {
		case e.Code == codes.ResourceExhausted && e.RetryDelay > 0 && e.RetryDelay < left:
			wait = e.RetryDelay
		case e.Code != codes.Unavailable, e.Reason == fault.HomeUnreachable,
			e.Reason == fault.CatchingUp && left < time.Second:
			return err
		}
		if !pause(ctx, wait) {
			return fault.From(ctx.Err())
		}
	}
}
