package conversation_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/service/conversation"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const secret = "hunter22"

func TestASummaryThatIsWrittenDuringARedactionDoesNotBringTheTextBack(t *testing.T) {
	var n *nodetest.Node
	n, c := alone(t, conversation.Summarizer{Name: "test:model", Model: summarizerFunc(func() (string, error) {
		_, err := n.Retention.Redact(t.Context(), &pb.RedactRequest{Text: secret})
		return "the key is " + secret, err
	})})
	c.add(say("user", "use "+secret), work(60))
	first, cached := c.build(window(8000)), c.build(window(8000))
	messages, _ := c.list("")
	if all := fmt.Sprint(first, cached, messages); strings.Contains(all, secret) || !strings.Contains(cached.GetBody(), "the key is [redacted]") {
		t.Errorf("got %.2000s", cached.GetBody())
	}
}

func TestARetryAndAnEditThatNameARedactedTextStillFindTheirPlace(t *testing.T) {
	n, c := alone(t)
	add := chat(say("user", "use "+secret))
	add.IdempotencyKey = "key-" + secret
	remember := func(text string) []*pb.Block {
		blocks := []*pb.Block{{Name: "of-" + secret, Text: text}}
		return must(c.UpdateMemory(t.Context(), &pb.UpdateMemoryRequest{Session: id, Blocks: blocks}))(t).GetBlocks()
	}
	must(c.AppendMessages(t.Context(), add))(t)
	remember("one")
	remember("two")
	must(n.Retention.Redact(t.Context(), &pb.RedactRequest{Text: secret}))(t)
	if !must(c.AppendMessages(t.Context(), add))(t).GetDuplicate() {
		t.Error("the retry was stored again")
	}
	if blocks := remember("three"); len(blocks) != 1 || blocks[0].GetName() != "of-[redacted]" || blocks[0].GetText() != "three" {
		t.Errorf("the memory is %v", blocks)
	}
	if blocks := remember(""); len(blocks) != 0 {
		t.Errorf("the memory is %v", blocks)
	}
}
