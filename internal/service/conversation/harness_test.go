package conversation_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const id = "!room:example.org/1"

// caller makes the calls of one session on one node.
type caller struct {
	pb.PromptServiceClient
	t testing.TB
}

func on(t testing.TB, n *nodetest.Node) caller { return caller{pb.NewPromptServiceClient(n.Conn), t} }

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func refused(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		t.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func chat(messages ...string) *pb.AppendMessagesRequest {
	return &pb.AppendMessagesRequest{Session: id, Format: client.OpenAIChat, Messages: strings.Join(messages, "\n")}
}

func (c caller) add(messages ...string) *pb.AppendMessagesResponse {
	c.t.Helper()
	return must(c.AppendMessages(c.t.Context(), chat(messages...)))(c.t)
}

func request(change ...func(*pb.BuildPromptRequest)) *pb.BuildPromptRequest {
	req := &pb.BuildPromptRequest{Session: id, Format: client.OpenAIChat, Model: "gpt-4o"}
	for _, f := range change {
		f(req)
	}
	return req
}

func preview(req *pb.BuildPromptRequest) { req.Preview = true }

func window(tokens int32) func(*pb.BuildPromptRequest) {
	return func(req *pb.BuildPromptRequest) { req.Sizing = &pb.Sizing{Window: tokens} }
}

func (c caller) build(change ...func(*pb.BuildPromptRequest)) *pb.BuildPromptResponse {
	c.t.Helper()
	req := request(change...)
	resp := must(c.BuildPrompt(c.t.Context(), req))(c.t)
	if err := prompttest.Validate(req.GetFormat(), []byte(resp.GetBody())); err != nil {
		c.t.Fatalf("%v in %.2000s", err, resp.GetBody())
	}
	return resp
}

// list returns every message of a branch, in pages of three.
func (c caller) list(branch string) (messages []*pb.Message, branches []string) {
	c.t.Helper()
	for token := ""; ; {
		page := must(c.ListMessages(c.t.Context(), &pb.ListMessagesRequest{Session: id, Branch: branch, PageSize: 3, PageToken: token}))(c.t)
		messages = append(messages, page.GetMessages()...)
		token = page.GetNextPageToken()
		if token == "" {
			return messages, page.GetBranches()
		}
	}
}

func usage(read, write int) *pb.ReportUsageRequest {
	return &pb.ReportUsageRequest{Session: id, Format: client.OpenAIChat, Model: "gpt-4o", Usage: fmt.Sprintf(
		`{"prompt_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d}}`, read+write+10, read, write)}
}

func say(role, text string) string {
	return `{"role":"` + role + `","content":` + message.Quote(text) + `}`
}

const (
	call   = `{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":"f","arguments":"{}"}}]}`
	result = `{"role":"tool","tool_call_id":"c","content":"ok"}`
)

// work is n tool rounds of about 120 tokens each.
func work(n int) string {
	return strings.Repeat(call+strings.Replace(result, "ok", strings.Repeat(" word", 100), 1), n)
}

func extends(before, after *pb.BuildPromptResponse) bool {
	old := prompttest.Items(before.GetBody())
	return prompttest.Shared(old, prompttest.Items(after.GetBody())) == len(old)
}

// metric returns the sum of a counter's or a gauge's series.
func metric(t *testing.T, n *nodetest.Node, name string) (sum float64) {
	t.Helper()
	for _, family := range must(n.Metrics.Gather())(t) {
		for _, m := range family.GetMetric() {
			if family.GetName() == name {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func connect(t *testing.T, nodes ...*nodetest.Node) *client.Client {
	t.Helper()
	var addrs []string
	for _, n := range nodes {
		addrs = append(addrs, n.GRPCAddress)
	}
	c := must(client.New(addrs, client.Options{}))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}
