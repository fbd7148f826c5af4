package conversation_test

import (
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/service/conversation"
)

func TestAModelsSummaryIsSentWithTheValuesThatItLeftOut(t *testing.T) {
	model := summarizerFunc(func() (string, error) { return "the story so far", nil })
	_, c := alone(t, conversation.Summarizer{Name: "test:model", Model: model})
	c.add(say("user", "My ticket is TCK-48213. Never close it."), say("assistant", "Noted."), say("user", "the task"), work(60))
	b := c.build(window(8000))
	for _, want := range []string{"the story so far", "My ticket is TCK-48213", "Never close it."} {
		if !b.GetCompacted() || !strings.Contains(b.GetBody(), want) {
			t.Errorf("no %q in %v", want, b)
		}
	}
}
