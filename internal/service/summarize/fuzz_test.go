package summarize

import (
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

func FuzzReply(f *testing.F) {
	seeds := []prompttest.Shape{
		{Start: `{"choices":[`, Unit: `{},`, End: `{}]}`},
		{Start: `{"stop_reason":"end_turn","content":[`, Unit: `{},`, End: `{"type":"text","text":"hi"}]}`},
		{Start: `{"choices":[{"finish_reason":"stop","message":{"content":"`, Unit: `\n`, End: `"}}]}`},
		{Start: `{"error":`, Unit: `[`},
	}
	prompttest.FuzzShapes(f, seeds, 20, func(t *testing.T, answer string) {
		for _, reply := range []interface{ text() (string, error) }{&openAIReply{}, &anthropicReply{}} {
			if decodeReply([]byte(answer), reply) != nil {
				continue
			}
			if text, _ := reply.text(); len(text) > 3*len(answer) {
				t.Errorf("%d bytes gave a summary of %d", len(answer), len(text))
			}
		}
		_ = refused(500, answer)
	})
}

func TestAnOversizedReplyIsRefusedByItsLimit(t *testing.T) {
	err := decodeReply(make([]byte, maxReplyBytes+1), &openAIReply{})
	if err == nil || !strings.Contains(err.Error(), "limit of 4194304 bytes") {
		t.Errorf("got %v", err)
	}
}
