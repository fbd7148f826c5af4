package conversation_test

import (
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestAReminderLeavesOutWhatOtherCallsWereTold(t *testing.T) {
	c, alpha, beta := pair(t)
	id := request().GetSession()
	read := func(req *pb.AssemblePromptContextRequest) string {
		req.Session = id
		return must(alpha.SessionClient.AssemblePromptContext(t.Context(), req))(t).GetCursor()
	}
	peek := func() string { return read(&pb.AssemblePromptContextRequest{Peek: true}) }
	a := on(t, alpha)
	a.add(say("user", "hello"))
	for name, consume := range map[string]func(){
		"a context call":       func() { read(&pb.AssemblePromptContextRequest{}) },
		"a call with a cursor": func() { read(&pb.AssemblePromptContextRequest{Cursor: peek()}) },
		"a commit on another node": func() {
			must(beta.SessionClient.Commit(t.Context(), &pb.CommitRequest{Session: id, Cursor: peek()}))(t)
		},
	} {
		alpha.Log("for_the_reminder")
		if got := a.build().GetNewEvents(); got != 1 {
			t.Errorf("before %s, a build told of %d events; want 1", name, got)
		}
		alpha.Log("for_the_other_call")
		c.Converge()
		consume()
		if got := a.build().GetNewEvents(); got != 0 {
			t.Errorf("after %s, a build told of %d events; want none", name, got)
		}
	}
}

func TestAWiderScopeDoesNotBringBackWhatABuildDropped(t *testing.T) {
	alpha := nodetest.New(t, "alpha").Node("alpha")
	setScope := func(scope string) {
		req := &pb.UpdateSessionRequest{Session: request().GetSession(), Settings: &pb.SessionSettings{Scope: scope}}
		must(alpha.SessionClient.UpdateSession(t.Context(), req))(t)
	}
	a := on(t, alpha)
	a.add(say("user", "hello"))
	setScope("all; story:wanted")
	alpha.Log("wanted")
	if got := a.build().GetNewEvents(); got != 1 {
		t.Fatalf("the first build told of %d events; want 1", got)
	}
	alpha.Log("dropped")
	a.build()
	setScope("all")
	if got := a.build().GetNewEvents(); got != 0 {
		t.Errorf("a build told of %d events that an earlier one had dropped", got)
	}
}
