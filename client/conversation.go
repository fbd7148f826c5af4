package client

import (
	"context"
	"encoding/json"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The formats of messages, requests and usage.
const (
	OpenAIChat      = "openai-chat"
	OpenAIResponses = "openai-responses"
	Anthropic       = "anthropic"
)

// A Conversation keeps its latest appends, up to these limits, in case they must be sent again.
const (
	keptAppends = 32
	keptBytes   = 8 << 20
)

// Prompts returns the PromptService stub over [Client.Conn].
func (c *Client) Prompts() pb.PromptServiceClient { return pb.NewPromptServiceClient(c.Conn()) }

// History returns the HistoryService stub over [Client.Conn].
func (c *Client) History() pb.HistoryServiceClient { return pb.NewHistoryServiceClient(c.Conn()) }

// Conversation offers the three calls of an agent loop (Append, Build and Report), and makes them
// safe to retry. If the node in use dies before its latest messages have been replicated, the
// handle sends them again to the node that takes its place. Only one handle may append to a
// session: after another has appended, Append fails with ABORTED.
//
// Requests are not changed, and their Session is ignored. Calls run one at a time.
type Conversation struct {
	client *Client
	id     string

	mu sync.Mutex
	// recent are the latest appends, oldest first, and position is where they end.
	recent   []*pb.AppendMessagesRequest
	position uint64
}

// Conversation returns a handle on a session's transcript, which it continues.
func (c *Client) Conversation(session string) *Conversation {
	return &Conversation{client: c, id: session}
}

// Append stores messages once, however often it has to send them. If it fails for
// lack of time they may be stored all the same: to call it again safely, set IdempotencyKey.
func (c *Conversation) Append(
	ctx context.Context, req *pb.AppendMessagesRequest,
) (resp *pb.AppendMessagesResponse, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := &pb.AppendMessagesRequest{}
	proto.Merge(call, req)
	call.Session = c.id
	if call.IdempotencyKey == "" {
		call.IdempotencyKey = c.client.newRequestID()
	}
	if call.Position == nil && (len(c.recent) > 0 || c.position > 0) {
		call.Position = proto.Uint64(c.position)
	}
	err = c.call(ctx, call.Strict, func(node pb.PromptServiceClient) (err error) {
		resp, err = node.AppendMessages(ctx, call)
		return err
	})
	if err == nil && (resp.GetPosition() > c.position || !resp.GetDuplicate()) {
		c.keep(call)
		c.position = resp.GetPosition()
	}
	return resp, err
}

// keep adds an append to c.recent, and drops the oldest ones that exceed the limits.
func (c *Conversation) keep(call *pb.AppendMessagesRequest) {
	c.recent = append(c.recent, call)
	size := 0
	for _, kept := range c.recent {
		size += len(kept.GetMessages())
	}
	for len(c.recent) > 1 && (len(c.recent) > keptAppends || size > keptBytes) {
		size -= len(c.recent[0].GetMessages())
		c.recent[0] = nil // lets it be collected
		c.recent = c.recent[1:]
	}
}

// Build returns the next request, which holds every message that this handle has appended.
func (c *Conversation) Build(
	ctx context.Context, req *pb.BuildPromptRequest,
) (resp *pb.BuildPromptResponse, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := &pb.BuildPromptRequest{}
	proto.Merge(call, req)
	call.Session = c.id
	call.Position = max(call.GetPosition(), c.position)
	err = c.call(ctx, call.Strict, func(node pb.PromptServiceClient) (err error) {
		resp, err = node.BuildPrompt(ctx, call)
		return err
	})
	return resp, err
}

// Sync stores what is new in a whole history, and builds the next request too if req.Build is set.
// A loop that syncs needs no Append. Each call carries all that a node needs, so any node can take it.
func (c *Conversation) Sync(
	ctx context.Context, req *pb.SyncMessagesRequest,
) (resp *pb.SyncMessagesResponse, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := &pb.SyncMessagesRequest{}
	proto.Merge(call, req)
	call.Session = c.id
	err = c.client.retry(ctx, func(t target) (again bool, err error) {
		resp, err = pb.NewHistoryServiceClient(direct{t.conn, t.node}).SyncMessages(ctx, call)
		return worthRetrying(ctx, t, call.Strict, err), err
	})
	if err == nil && !call.GetBuild().GetPreview() {
		c.recent, c.position = nil, resp.GetPosition()
	}
	return resp, err
}

// Recall returns the result for a model's call of the recall tool, given the call's arguments.
func (c *Conversation) Recall(ctx context.Context, arguments string) (string, error) {
	resp, err := c.client.History().Recall(ctx, &pb.RecallRequest{Session: c.id, Arguments: arguments})
	return resp.GetText(), err
}

// Report hands a response's usage to the cache monitor, which counts it once. A whole response
// is known by its id, so reporting it again changes nothing.
func (c *Conversation) Report(
	ctx context.Context, req *pb.ReportUsageRequest,
) (resp *pb.ReportUsageResponse, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := &pb.ReportUsageRequest{}
	proto.Merge(call, req)
	call.Session = c.id
	if call.IdempotencyKey == "" && !hasResponseID(call.GetUsage()) {
		call.IdempotencyKey = c.client.newRequestID()
	}
	err = c.client.retry(ctx, func(t target) (again bool, err error) {
		resp, err = pb.NewPromptServiceClient(direct{t.conn, t.node}).ReportUsage(ctx, call)
		return interrupted(err), err
	})
	return resp, err
}

// hasResponseID reports whether a node will find a response's own id in the usage, to use as its key.
func hasResponseID(usage string) bool {
	var object map[string]json.RawMessage
	if json.Unmarshal([]byte(strings.TrimPrefix(usage, "\ufeff")), &object) != nil {
		return false
	}
	for _, wrapper := range []string{"response", "message"} { // a stream's event wraps its response
		var inner map[string]json.RawMessage
		if json.Unmarshal(object[wrapper], &inner) == nil && inner != nil {
			object = inner
		}
	}
	var id string
	return json.Unmarshal(object["id"], &id) == nil && id != ""
}

// call runs do on a node that answers. If the node may lack messages, it sends
// the recent ones again, of which the node stores those that it does not have.
func (c *Conversation) call(ctx context.Context, strict bool, do func(pb.PromptServiceClient) error) error {
	return c.client.retry(ctx, func(t target) (again bool, err error) {
		node := pb.NewPromptServiceClient(direct{t.conn, t.node})
		err = do(node)
		if status.Code(err) == codes.FailedPrecondition {
			switch stored, resendErr := c.resend(ctx, node); {
			case resendErr != nil:
				err = resendErr
			case stored:
				err = do(node)
			}
		}
		return worthRetrying(ctx, t, strict, err), err
	})
}

// worthRetrying reports whether a call failed because its node was lost. A node that is up refuses
// a strict call with the same code.
func worthRetrying(ctx context.Context, t target, strict bool, err error) bool {
	if strict && status.Code(err) == codes.Unavailable {
		return !t.answers(ctx)
	}
	return interrupted(err)
}

// resend repeats the recent appends. It steps back from the newest until the node accepts one,
// and then sends the later ones in order. It reports whether the node stored anything new.
func (c *Conversation) resend(ctx context.Context, node pb.PromptServiceClient) (stored bool, err error) {
	forward := false
	for i := len(c.recent) - 1; i >= 0 && i < len(c.recent); {
		resp, err := node.AppendMessages(ctx, c.recent[i])
		switch {
		case err == nil:
			i++
			forward = true
			stored = stored || !resp.GetDuplicate()
		case status.Code(err) == codes.FailedPrecondition && !forward:
			i--
		default:
			return false, err
		}
	}
	return stored, nil
}
