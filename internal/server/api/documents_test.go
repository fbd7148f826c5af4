package api_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

var largeBlocks = []*pb.Block{{Name: "large", Text: strings.Repeat("x", mib-100)}}

// largeSessions makes n sessions, each with about as much memory as a session may have.
func largeSessions(t *testing.T, n *nodetest.Node, count int) (calls []*contextCall) {
	for i := range count {
		id := fmt.Sprint("large-", i)
		sure(n.Conversations.UpdateMemory(t.Context(), &pb.UpdateMemoryRequest{Session: id, Blocks: largeBlocks}))
		calls = append(calls, &contextCall{Session: id})
	}
	return calls
}

func TestASmallCallPaysForTheLargeSessionOrPersonaThatItHolds(t *testing.T) {
	n, memory := nodeWithMemory(t, 256*mib)
	prompts, ctx := pb.NewPromptServiceClient(n.Conn), t.Context()
	id := largeSessions(t, n, 1)[0].GetSession()
	sure(prompts.UpdatePersona(ctx, &pb.UpdatePersonaRequest{Name: "p", Persona: &pb.Persona{Blocks: largeBlocks}}))
	qa := &pb.SessionSettings{Persona: "p"}
	sure(n.SessionClient.UpdateSession(ctx, &pb.UpdateSessionRequest{Session: "small", Settings: qa}))
	small := []*pb.Block{{Name: "small", Text: "y"}}
	edits := map[string]func() error{
		"a memory edit": func() error {
			return failure(prompts.UpdateMemory(ctx, &pb.UpdateMemoryRequest{Session: id, Blocks: small}))
		},
		"a change of settings": func() error {
			return failure(n.SessionClient.UpdateSession(ctx, &pb.UpdateSessionRequest{Session: id, Settings: qa}))
		},
		"a persona edit": func() error {
			return failure(prompts.UpdatePersona(ctx, &pb.UpdatePersonaRequest{Name: "p", Persona: &pb.Persona{StableBlocks: 1}}))
		},
	}
	hog := memory.Open(&budget.Caller{})
	hog.Add(220 * mib) // leaves room to hold a document, but not to edit it
	for name, edit := range edits {
		wantRetry(t, name, edit(), fault.NoMemory)
	}
	if blocks := sure(prompts.GetMemory(ctx, &pb.GetMemoryRequest{Session: id})).GetBlocks(); len(blocks) != 1 {
		t.Errorf("after a refused edit the session has %d blocks", len(blocks))
	}

	hog.Add(36*mib - 512<<10)
	wantRetry(t, "a context call", failure(n.SessionClient.AssemblePromptContext(ctx, &contextCall{Session: id})), fault.NoMemory)
	wantRetry(t, "a list", failure(prompts.ListMessages(ctx, &pb.ListMessagesRequest{Session: id})), fault.NoMemory)
	build := &pb.BuildPromptRequest{Session: "small", Format: "anthropic", Model: "claude-opus-4-5"}
	wantRetry(t, "a build with the persona", failure(prompts.BuildPrompt(ctx, build)), fault.NoMemory)
	wantCode(t, failure(n.SessionClient.AssemblePromptContext(ctx, &contextCall{Session: "small"})), codes.OK, "")

	hog.Close()
	for _, edit := range edits {
		wantCode(t, edit(), codes.OK, "")
	}
	nodetest.Eventually(t, "the memory is given back", func() bool { return memory.Stats().Used < 256<<10 })
}

func TestAFrameDeclinesTheSessionsThatThereIsNoRoomFor(t *testing.T) {
	n, memory := nodeWithMemory(t, 8*mib)
	frames := sure(n.SessionClient.StreamAssemblePromptContext(t.Context()))
	wantCode(t, frames.Send(&pb.StreamAssemblePromptContextRequest{Calls: largeSessions(t, n, 10)}), codes.OK, "")
	for i, outcome := range sure(frames.Recv()).GetOutcomes() {
		if outcome.GetError() != nil || outcome.GetDeclined() != (i >= 5) {
			t.Errorf("call %d: %v", i, outcome)
		}
	}
	nodetest.Eventually(t, "the memory is given back", func() bool { return memory.Stats().Used < 256<<10 })
}

// heapWatch is a context that measures the live heap whenever it is asked if it has ended.
type heapWatch struct {
	context.Context
	most uint64
}

func (w *heapWatch) Err() error {
	w.most = max(w.most, liveHeap())
	return w.Context.Err()
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestAListOfSessionsDoesNotHoldTheirDocuments(t *testing.T) {
	n, _ := nodeWithMemory(t, 256*mib)
	largeSessions(t, n, 32)
	// This fills Pebble's cache, which is on the Go heap in half of the runs under the race detector.
	sure(n.Sessions.List(t.Context(), &pb.ListSessionsRequest{}))
	before, watch := liveHeap(), &heapWatch{Context: t.Context()}
	page := sure(n.Sessions.List(watch, &pb.ListSessionsRequest{}))
	if len(page.GetSessions()) != 32 || watch.most == 0 || watch.most > before+12*mib {
		t.Errorf("listing %d sessions took the heap from %d to %d bytes", len(page.GetSessions()), before, watch.most)
	}
}

func TestJSONInAFieldOfTextIsToldToBeAString(t *testing.T) {
	n := nodetest.New(t, "alpha").Node("alpha")
	for request, field := range map[string]string{
		"POST /v1/sessions/s/messages": `"messages": [{"role":"user","content":"hi"}]`,
		"PUT /v1/sessions/s/messages":  `"messages": {"messages":[]}`,
		"POST /v1/sessions/s/usage":    `"usage": {"prompt_tokens":1}`,
		"POST /v1/sessions/s/prompt":   `"params": {"temperature":0}`,
	} {
		code, body := fetch(t, n, request, "", "{"+field+"}")
		name := strings.Split(field, `"`)[1]
		if code != 400 || !strings.Contains(body, name) || !strings.Contains(body, "encode the JSON as a string") {
			t.Errorf("%s: %d %s", request, code, body)
		}
	}
}
