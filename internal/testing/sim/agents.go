package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/tidwall/gjson"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// conversationSession is the session whose transcript the agents write.
	conversationSession = "conversation"
	chatFormat          = "openai-chat"
)

// agent is a caller that appends messages to the conversation, builds its prompts and lists it.
type agent struct {
	name string
	// alone says that it is the only writer. Like the Go client's Conversation, it then passes its
	// position with each call, and sends its earlier messages again to a node that lacks them.
	alone bool
	// acknowledged is its batches so far, and pending the one that it will retry until it gets a reply.
	acknowledged []*batch
	pending      *batch
	position     uint64
}

// converse makes an agent's next call.
func (w *world) converse(rng *rand.Rand, a *agent) {
	m := w.anyNode(rng)
	strict := chance(rng, 20)
	switch choice := rng.IntN(100); {
	case choice < 45 || len(a.acknowledged) == 0:
		if a.pending == nil {
			a.pending = w.newBatch(a, 1+rng.IntN(2))
		}
		call := w.withResend(m, a, func() *transcriptCall { return w.appendMessages(m, a.pending, strict) })
		if call.answered() && !chance(rng, lostReplyPercent) {
			a.acknowledged = append(a.acknowledged, a.pending)
			a.position += uint64(len(a.pending.texts))
			a.pending = nil
		}
	case choice < 90:
		w.withResend(m, a, func() *transcriptCall { return w.buildPrompt(m, a, strict) })
	default:
		w.listMessages(m)
	}
}

// buildToEnd builds prompts until the conversation has been told of every event.
func (w *world) buildToEnd(rng *rand.Rand, a *agent) {
	until(healLimit, func() string {
		m := w.anyNode(rng)
		call := w.withResend(m, a, func() *transcriptCall { return w.buildPrompt(m, a, false) })
		if !call.answered() || call.newEvents > 0 {
			return "there may be more"
		}
		return ""
	})
}

func (w *world) newBatch(a *agent, size int) *batch {
	b := &batch{agent: a.name, number: len(a.acknowledged)}
	if a.alone {
		b.position = proto.Uint64(a.position)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range size {
		text := fmt.Sprintf("%v-%d", b, i)
		b.texts = append(b.texts, text)
		w.history.batches[text] = b
	}
	return b
}

// withResend makes a call. If m lacks earlier messages, it sends those again and repeats the call.
func (w *world) withResend(m *machine, a *agent, try func() *transcriptCall) *transcriptCall {
	lacksMessages := func(call *transcriptCall) bool { return status.Code(call.err) == codes.FailedPrecondition }
	call := try()
	if !a.alone || !lacksMessages(call) || call.retired {
		return call
	}
	w.count("messages were sent again")
	// Go back to the newest batch that the node has or can take, and send the rest from there.
	next := len(a.acknowledged)
	for next > 0 && lacksMessages(w.appendMessages(m, a.acknowledged[next-1], false)) {
		next--
	}
	for _, b := range a.acknowledged[next:] {
		w.appendMessages(m, b, false)
	}
	return try()
}

func (w *world) appendMessages(m *machine, b *batch, strict bool) *transcriptCall {
	call := &transcriptCall{what: "append", batch: b, strict: strict}
	return w.callTranscript(m, call, func(ctx context.Context, p *process) error {
		var messages []map[string]string
		for i, text := range b.texts {
			messages = append(messages, map[string]string{"role": []string{"user", "assistant"}[i], "content": text})
		}
		body, err := json.Marshal(messages)
		if err != nil {
			return err
		}
		resp, err := p.Conversations.Append(ctx, &pb.AppendMessagesRequest{
			Session: conversationSession, Format: chatFormat, Messages: string(body),
			IdempotencyKey: b.String(), Position: b.position, Strict: strict,
		})
		call.firstNumber = int(resp.GetFirstNumber())
		call.mayDiverge = resp.GetMayDiverge()
		return err
	})
}

func (w *world) buildPrompt(m *machine, a *agent, strict bool) *transcriptCall {
	call := &transcriptCall{what: "build", strict: strict}
	if a.alone {
		call.position = a.position
	}
	return w.callTranscript(m, call, func(ctx context.Context, p *process) error {
		resp, err := p.Conversations.Build(ctx, &pb.BuildPromptRequest{
			Session: conversationSession, Format: chatFormat, Model: "gpt-5", Position: call.position, Strict: strict,
		})
		for _, content := range gjson.Get(resp.GetBody(), "messages.#.content").Array() {
			call.texts = append(call.texts, content.String())
		}
		call.newEvents = int(resp.GetNewEvents())
		call.mayDiverge = resp.GetMayDiverge()
		return err
	})
}

func (w *world) listMessages(m *machine) {
	call := &transcriptCall{what: "list"}
	w.callTranscript(m, call, func(ctx context.Context, p *process) error {
		resp, err := p.listBranch(ctx, "")
		call.texts = textsOf(resp)
		return err
	})
}

// callTranscript runs f on m, and adds call to the history with what the checker must know of the node.
func (w *world) callTranscript(
	m *machine, call *transcriptCall, f func(context.Context, *process) error,
) *transcriptCall {
	call.outcome = w.callMember(m, longTimeout, func(ctx context.Context, p *process) error {
		if w.isCalmAfterDataLoss() {
			listed, _ := p.listBranch(ctx, "") // a node without the session is not behind
			call.endLost = listed.GetBehind()
			call.runLost = w.anyRunLost(p)
		}
		return f(ctx, p)
	})
	w.locked(func() { w.history.transcriptCalls = append(w.history.transcriptCalls, call) })
	if call.mayDiverge {
		w.count("may_diverge")
	}
	w.logf("%v on %v", call, m)
	return call
}

func (w *world) isCalmAfterDataLoss() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.phase == calmAfter && len(w.history.dataLossAt) > 0
}

// anyRunLost reports whether the conversation has read from a run that no member on p's roster holds.
func (w *world) anyRunLost(p *process) bool {
	stored, err := p.storedPosition(conversationSession)
	w.must("read the conversation's marks", err)
	runs := runsIn(stored.Marks)
	lost := w.watchLostRuns(p, runs)(nil)
	return slices.ContainsFunc(runs, func(run runID) bool { return lost[run] })
}

// listBranch returns a whole branch of the conversation or, for "", its transcript.
func (p *process) listBranch(ctx context.Context, branch string) (*pb.ListMessagesResponse, error) {
	req := &pb.ListMessagesRequest{Session: conversationSession, Branch: branch, PageSize: 16}
	all, err := p.Conversations.List(ctx, req)
	for page := all; err == nil && page.GetNextPageToken() != ""; {
		req.PageToken = page.GetNextPageToken()
		page, err = p.Conversations.List(ctx, req)
		all.Messages = append(all.Messages, page.GetMessages()...)
	}
	return all, err
}

func textsOf(resp *pb.ListMessagesResponse) (texts []string) {
	for _, m := range resp.GetMessages() {
		texts = append(texts, gjson.Get(m.GetJson(), "content").String())
	}
	return texts
}
