package hook

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/repo"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	unchanged = pb.AgentState_AGENT_STATE_UNSPECIFIED
	working   = pb.AgentState_AGENT_STATE_WORKING
	idle      = pb.AgentState_AGENT_STATE_IDLE
	gone      = pb.AgentState_AGENT_STATE_GONE
)

var errNotListed = errors.New("this agent is not listed, and its claims are not renewed (check SLEDMESH_AGENT_NAME)")

// state returns what a call shows the conversation to be doing.
func (in input) state(a agent.Agent) pb.AgentState {
	switch in.Event {
	case a.Events.Prompt, a.Events.BeforeTool, a.Events.MidTurn:
		return working
	case a.Events.Start, a.Events.Stop:
		// A compaction can come within a turn, or between two.
		if !in.fromSubagent() && in.Source != "compact" {
			return idle
		}
	case a.Events.End:
		if !in.fromSubagent() {
			return gone
		}
	}
	return unchanged
}

// visit is a call that has reached a node.
type visit struct {
	Call
	in     input
	client Node
	// checkout returns the repository of the agent's folder.
	checkout func() (repo.Repo, error)
}

// visit connects to the node, and meanwhile asks git where the agent is.
func (c Call) visit(ctx context.Context, in input) (*visit, error) {
	checkout := sync.OnceValues(func() (repo.Repo, error) {
		ctx, cancel := context.WithTimeout(ctx, c.Limit/2)
		defer cancel()
		return c.findCheckout(ctx, in.Dir)
	})
	if c.checkouts == nil {
		go func() { _, _ = checkout() }()
	}
	cl, err := c.Connect(ctx)
	return &visit{Call: c, in: in, client: cl, checkout: checkout}, err
}

func (c Call) findCheckout(ctx context.Context, dir string) (repo.Repo, error) {
	if c.checkouts != nil {
		return c.checkouts[dir], c.checkouts[dir].Err()
	}
	return c.checkoutCache().Find(ctx, dir)
}

func (c Call) checkoutCache() repo.Cache {
	return repo.Cache{Dir: stateDirIn(c.Process.Cache), Env: c.Process.Env}
}

// report is a report of presence that runs beside the rest of a call, which it must not hold up.
type report struct {
	done chan struct{}
	// Once done is closed, name is the agent's if the node gave it. err is set only if the person can mend it.
	name string
	err  error
}

// startReport reports the conversation's presence, which also renews or releases its claims.
func (v *visit) startReport(ctx context.Context, state pb.AgentState) *report {
	r := &report{done: make(chan struct{})}
	if state == unchanged || v.NoPresence {
		close(r.done)
		return r
	}
	go func() {
		defer close(r.done)
		defer v.survive()
		req := &pb.ReportPresenceRequest{Session: v.in.Conversation, State: state, Name: v.Name}
		// Without a tool, the place stays as it was. A subagent may be in a worktree of its own.
		if at, err := v.checkout(); !v.in.fromSubagent() && (err == nil || errors.Is(err, repo.ErrNone)) {
			req.Tool, req.Repository, req.Branch = v.Agent.Name, at.Name, at.Branch
		}
		resp, err := v.client.Work().ReportPresence(ctx, req)
		r.name = resp.GetAgent().GetName()
		if status.Code(err) == codes.InvalidArgument {
			r.err = fmt.Errorf("%w: %w", errNotListed, err)
		}
	}()
	return r
}

// onlyReport answers a call that has nothing else to do.
func (c Call) onlyReport(ctx context.Context, in input) {
	state := in.state(c.Agent)
	if state == unchanged {
		return
	}
	if v, err := c.visit(ctx, in); err == nil {
		<-v.startReport(ctx, state).done
	}
}
