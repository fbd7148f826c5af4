package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/e2e/internal/expect"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// A conversation is a session that the old release stored, with the last body that it built.
type conversation struct {
	t       *testing.T
	prompts pb.PromptServiceClient
	session string
	format  message.Format
	model   string
	old     string
}

func (c *conversation) add(f message.Format, messages ...string) {
	c.t.Helper()
	req := &pb.AppendMessagesRequest{Session: c.session, Format: string(f), Messages: strings.Join(messages, "\n")}
	if _, err := c.prompts.AppendMessages(c.t.Context(), req); err != nil {
		c.t.Fatalf("%s: %v", c.session, err)
	}
}

func (c *conversation) build() string {
	c.t.Helper()
	reply, err := c.prompts.BuildPrompt(c.t.Context(), &pb.BuildPromptRequest{Session: c.session, Format: string(c.format), Model: c.model})
	if err != nil {
		c.t.Fatalf("%s: %v", c.session, err)
	}
	return reply.GetBody()
}

// wantOldBytes checks that today's body is the old one. Only OpenAI's models still get the routing key.
func (c *conversation) wantOldBytes() {
	c.t.Helper()
	want := c.old
	if !strings.HasPrefix(c.model, "gpt-") {
		want = message.Delete(want, "prompt_cache_key")
	}
	if diff := cmp.Diff(want, c.build()); diff != "" {
		c.t.Errorf("%s (-old +new):\n%s", c.session, diff)
	}
}

// eachTarget calls fn with a new conversation for each format and each family of models.
func eachTarget(t *testing.T, n *harness.Node, name string, fn func(*conversation)) (all []*conversation) {
	t.Helper()
	prompts := pb.NewPromptServiceClient(harness.Client(t, n).Conn())
	for _, f := range message.Formats {
		for _, model := range []string{"gpt-5", "claude-opus-4-5", "qwen3-vl"} {
			c := &conversation{t: t, prompts: prompts, session: fmt.Sprint(name, "-", f, "-", model), format: f, model: model}
			fn(c)
			c.old = c.build()
			all = append(all, c)
		}
	}
	return all
}

func said(role, text string) string { return fmt.Sprintf(`{"role":%q,"content":%q}`, role, text) }

// toolRound returns a call and its result in the Chat format.
func toolRound(id, tool string) []string {
	return []string{
		`{"role":"assistant","content":null,"tool_calls":[{"id":"` + id + `","type":"function","function":{"name":"` + tool + `","arguments":"{}"}}]}`,
		`{"role":"tool","tool_call_id":"` + id + `","content":"` + strings.Repeat("A parcel. ", 40) + `"}`,
	}
}

func setPersona(t *testing.T, n *harness.Node) {
	t.Helper()
	tools := filepath.Join(t.TempDir(), "tools.json")
	const list = `[{"name":"f","inputSchema":{"type":"object","properties":{"b":{"anyOf":[{"type":"integer"},{"type":"null"}]}}}},` +
		`{"type":"function","function":{"name":"weigh","description":"Weighs."}}]`
	if err := os.WriteFile(tools, []byte(list), 0o600); err != nil {
		t.Fatal(err)
	}
	n.Ctl("persona", "set", "sorter", "--block", "rules=You sort parcels.", "--block", "depot=North.", "--stable", "1", "--tools", tools)
}

func TestRequestsThatWereValidKeepTheirBytesAcrossTheUpgrade(t *testing.T) {
	node := startOld(t, "alpha", nil)
	setPersona(t, node)
	expect.Log(node, "story")
	var all []*conversation
	for _, from := range message.Formats {
		all = append(all, eachTarget(t, node, "from-"+string(from), func(c *conversation) {
			c.add(from, prompttest.NativeMessages(from)...)
		})...)
	}
	all = append(all, eachTarget(t, node, "untidy", func(c *conversation) {
		c.add(message.Chat, said("system", "Be brief."), said("assistant", "Hello."), said("user", "One."), said("user", "Two."))
		c.add(message.Chat, slices.Concat(toolRound("a", "f"), toolRound("a", "f"), toolRound(strings.Repeat("b.", 40), "f")[:1])...)
		c.add(message.Chat, said("user", "Stop."), said("system", "Late."), toolRound("lost", "f")[1], said("assistant", ""))
	})...)
	// The summary is followed by the restated task in the first, and by two user messages in the second.
	for name, ending := range map[string][]string{"working": nil, "answered": {said("assistant", "Done."), said("user", "Next."), said("user", "And more.")}} {
		all = append(all, eachTarget(t, node, name, func(c *conversation) {
			node.Ctl("session", "set", c.session, "--persona", "sorter")
			c.add(message.Chat, said("user", "Weigh each parcel."))
			for i := range 20 {
				c.add(message.Chat, toolRound(fmt.Sprint("c", i), "weigh")...)
			}
			c.build()
			node.Ctl("memory", "set", c.session, "notes=The scale is slow.")
			if ending != nil {
				c.add(message.Chat, ending[0])
			}
			node.Ctl("compact", c.session, "--keep", "1")
			if ending != nil {
				c.add(message.Chat, ending[1:]...)
			}
			if body := c.build(); !strings.Contains(body, "conversation-summary") {
				t.Fatalf("%s is not compacted: %s", c.session, body)
			}
		})...)
	}

	upgrade(t, node, all)
	for _, c := range all {
		c.wantOldBytes()
		c.add(message.Chat, said("assistant", "Noted."), said("user", "Go on."))
		if old, next := prompttest.Items(c.old), prompttest.Items(c.build()); prompttest.Shared(old, next) != len(old) {
			t.Errorf("%s: the next request does not extend the old one:\n%s", c.session, cmp.Diff(old, next))
		}
	}
}

// upgrade restarts a node with today's release, and connects the conversations to it anew.
func upgrade(t *testing.T, n *harness.Node, all []*conversation) {
	t.Helper()
	restartAs(t, n, today(t))
	prompts := pb.NewPromptServiceClient(harness.Client(t, n).Conn())
	for _, c := range all {
		c.prompts = prompts
	}
}

func TestRecordedRunsKeepTheirBytesAcrossTheUpgrade(t *testing.T) {
	node := startOld(t, "alpha", nil)
	paths, err := filepath.Glob(filepath.Join(harness.Require(t, "SLEDMESH_TESTDATA"), "transcripts", "*.json"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no transcripts: %v", err)
	}
	var all []*conversation
	for i, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		from := message.Chat
		if strings.Contains(filepath.Base(path), "-pi-") {
			from = message.Anthropic
		}
		all = append(all, eachTarget(t, node, fmt.Sprint("run", i), func(c *conversation) {
			c.add(from, gjson.GetBytes(data, "{messages,tools}").Raw)
		})...)
	}
	upgrade(t, node, all)
	for _, c := range all {
		c.wantOldBytes()
	}
}

func TestSessionsThatProvidersRefusedWorkAfterTheUpgrade(t *testing.T) {
	node := startOld(t, "alpha", nil)
	all := eachTarget(t, node, "refused", func(c *conversation) {
		c.add(message.Chat, said("user", "Go."))
		c.add(message.Chat, toolRound("a", "shelf.list all")...)
		c.add(message.Anthropic, `{"role":"assistant","content":[{"type":"server_tool_use","id":"srvtoolu_1","name":"web_search","input":{}}]}`,
			`{"role":"user","content":[{"type":"image","source":{"type":"base64","media_type":"image/png","data":"`+prompttest.Image("png", 1, 8001, 0)+`"}}]}`)
	})
	upgrade(t, node, all)
	for _, c := range all {
		if prompttest.Validate(string(c.format), []byte(c.old)) == nil {
			t.Errorf("%s: the old body was valid: %s", c.session, c.old)
		}
		if err := prompttest.Validate(string(c.format), []byte(c.build())); err != nil {
			t.Errorf("%s: %v", c.session, err)
		}
	}
}
