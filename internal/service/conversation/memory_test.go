package conversation_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const smallMemory = 8 << 20

// smallNode starts a node whose calls and caches share 8 MiB.
func smallNode(t *testing.T) (*nodetest.Node, *budget.Budget) {
	t.Helper()
	memory := budget.New(smallMemory)
	return nodetest.New(t).Add("alpha", func(c *node.Config) { c.Memory = memory }), memory
}

// charged makes one call with an account of its own, and returns what the call held at its end.
func charged(t *testing.T, memory *budget.Budget, call func(context.Context) error) (held int, err error) {
	account := memory.Open(&budget.Caller{})
	defer account.Close()
	err = call(budget.With(t.Context(), account))
	return account.Held(), err
}

// picture is a message of 256 KiB that takes no time to count.
var picture = `{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,` +
	strings.Repeat("QUJD", 64<<10) + `"}}]}`

func TestATranscriptLargerThanTheNodesMemoryTakesAppendsAndIsCompacted(t *testing.T) {
	n, memory := smallNode(t)
	call := func(f func(context.Context) error) {
		t.Helper()
		must(charged(t, memory, f))(t)
	}
	add := func(messages ...string) {
		t.Helper()
		call(func(ctx context.Context) error {
			_, err := n.Conversations.Append(ctx, chat(messages...))
			return err
		})
	}
	add(say("user", "the first request"))
	for range 2 * smallMemory / len(picture) {
		add(picture)
	}
	n.Stop()
	n.Start()
	add(say("user", "a load from the disk"))
	if allocated := prompttest.Allocated(func() { add(say("user", "the task")) }); allocated > smallMemory/2 {
		t.Errorf("a short append allocated %d bytes", allocated)
	}
	if cached := metric(t, n, "sledmesh_prompt_loaded_bytes"); cached > 16<<10 {
		t.Errorf("after appends alone, the cache holds %.0f bytes", cached)
	}
	call(func(ctx context.Context) error {
		resp, err := n.Conversations.Compact(ctx, &pb.CompactRequest{Session: id, Preview: true})
		if err == nil && !strings.Contains(resp.GetHistory(), "the first request") {
			t.Errorf("the history is %s", resp.GetHistory())
		}
		return err
	})
	call(func(ctx context.Context) error {
		resp, err := n.Conversations.Build(ctx, request(window(16_000)))
		if body := resp.GetBody(); err == nil && (!resp.GetCompacted() || !strings.Contains(body, "the first request") || !strings.Contains(body, "the task")) {
			t.Errorf("got %.2000s", body)
		}
		return err
	})
	if messages, _ := on(t, n).list(""); len(messages) != 2*smallMemory/len(picture)+4 {
		t.Errorf("%d messages are listed", len(messages))
	}
}

func TestEachCallIsChargedForWhatItHoldsAndRefusedPastTheBudget(t *testing.T) {
	n, memory := smallNode(t)
	s := n.Conversations
	padding := `"padding":"` + strings.Repeat("x", len(picture)) + `"}`
	calls := []func(context.Context) error{
		func(ctx context.Context) error { _, err := s.Append(ctx, chat(picture)); return err },
		func(ctx context.Context) error { _, err := s.Build(ctx, request()); return err },
		func(ctx context.Context) error { _, err := s.Compact(ctx, &pb.CompactRequest{Session: id}); return err },
		func(ctx context.Context) error {
			_, err := s.List(ctx, &pb.ListMessagesRequest{Session: id})
			return err
		},
		func(ctx context.Context) error {
			req := usage(0, 0)
			req.Usage = `{"prompt_tokens":1,` + padding
			_, err := s.Report(ctx, req)
			return err
		},
	}
	for i, call := range calls {
		if held, err := charged(t, memory, call); err != nil || held < len(picture) {
			t.Errorf("call %d held %d bytes: %v", i, held, err)
		}
	}
	var wg sync.WaitGroup
	for i, call := range calls {
		wg.Go(func() {
			_, err := charged(t, budget.New(len(picture)), call)
			if _, refused := errors.AsType[*budget.Exhausted](err); !refused {
				t.Errorf("call %d without room: %v", i, err)
			}
		})
	}
	wg.Wait()
	if messages, _ := on(t, n).list(""); len(messages) != 1 {
		t.Errorf("%d messages are stored", len(messages))
	}
}

func TestANodeWithoutTheMessagesSaysThatTheHomeDidNotAnswer(t *testing.T) {
	c, alpha, beta := pair(t)
	_, err := on(t, alpha).BuildPrompt(t.Context(), request())
	refused(t, err, codes.FailedPrecondition, "no messages to send")
	c.Converge()
	c.Cut("beta")
	on(t, alpha).add(say("user", "hello"))
	_, err = on(t, beta).BuildPrompt(t.Context(), request())
	refused(t, err, codes.FailedPrecondition, "did not answer")
	_, err = on(t, beta).Compact(t.Context(), &pb.CompactRequest{Session: id})
	refused(t, err, codes.NotFound, "did not answer")
}
