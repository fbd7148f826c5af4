package conversation_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestSearchAndRecallReachBehindASummary(t *testing.T) {
	alpha := nodetest.New(t, "alpha").Node("alpha")
	a := on(t, alpha)
	a.add(say("user", "the door code is 4471"), work(100), say("user", "which Door?"))
	summary := "Nothing of note."
	must(a.Compact(t.Context(), &pb.CompactRequest{Session: id, Summary: &summary, Through: 101}))(t)
	offer := func(r *pb.BuildPromptRequest) { r.Recall = true }
	built := a.build(offer)
	holdsOnce(t, built.GetBody(), `"name":"recall"`, "4471")
	if again := a.build(offer); again.GetBody() != built.GetBody() {
		t.Error("offering the tool again changed the request")
	}

	stub := pb.NewHistoryServiceClient(alpha.Conn)
	var found []string
	for token := ""; ; {
		page := must(stub.SearchMessages(t.Context(), &pb.SearchMessagesRequest{Session: id, Query: "DOOR", PageSize: 1, PageToken: token}))(t)
		for _, m := range page.GetMatches() {
			found = append(found, fmt.Sprint(m.GetMessage().GetNumber(), " ", m.GetExcerpt()))
		}
		token = page.GetNextPageToken()
		if token == "" {
			break
		}
	}
	if want := []string{"202 which Door?", "1 the door code is 4471"}; !slices.Equal(found, want) {
		t.Errorf("found %q, want %q", found, want)
	}
	if text := must(connect(t, alpha).Conversation(id).Recall(t.Context(), `{"query":"door code"}`))(t); !strings.Contains(text, "4471") {
		t.Errorf("recalled %q", text)
	}

	_, err := stub.SearchMessages(t.Context(), &pb.SearchMessagesRequest{Session: id, Query: " "})
	refused(t, err, codes.InvalidArgument, "no words")
	_, err = stub.Recall(t.Context(), &pb.RecallRequest{Session: "other", Arguments: "{}"})
	refused(t, err, codes.NotFound, "other")
}
