//go:build unix

package model

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// promptLoop is an agent's loop: it builds each request on a node, sends it to the server, and reports the usage.
type promptLoop struct {
	t      *testing.T
	node   *harness.Node
	client *client.Client
	server *Server
	// build and report hold the settings of the next calls.
	build  *pb.BuildPromptRequest
	report *pb.ReportUsageRequest

	rounds, calls int
}

// exchange is a request and its response. read and total are the server's own counts of the prompt's tokens.
type exchange struct {
	built       *pb.BuildPromptResponse
	response    string
	read, total int
	warnings    []*pb.CacheWarning
}

// inEachFormat runs a test for each format, with a new server and a new node. The model's name
// chooses the layout, so each format gets its own provider's.
func inEachFormat(t *testing.T, test func(*testing.T, *promptLoop)) {
	harness.Require(t, "SLEDMESH_TEST_MODEL")
	for _, format := range []string{client.OpenAIChat, client.OpenAIResponses, client.Anthropic} {
		t.Run(format, func(t *testing.T) {
			vendor, model := "openai", "gpt-4o"
			if format == client.Anthropic {
				vendor, model = "anthropic", "claude-sonnet-4-5"
			}
			server := Start(t)
			node := harness.Start(t, harness.Options{
				Name: "alpha", Args: []string{"--summarizer", "extractive", "--summarizer", vendor + ":" + model},
				Env: []string{
					"OPENAI_BASE_URL=" + server.URL + "/v1", "OPENAI_API_KEY=dummy",
					"ANTHROPIC_BASE_URL=" + server.URL, "ANTHROPIC_API_KEY=dummy",
				},
			})
			test(t, &promptLoop{
				t: t, node: node, client: harness.Client(t, node), server: server,
				build:  &pb.BuildPromptRequest{Session: "s", Format: format, Model: model},
				report: &pb.ReportUsageRequest{Format: format, Model: model},
			})
		})
	}
}

func (l *promptLoop) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *promptLoop) append(format, messages string) {
	l.t.Helper()
	_, err := l.client.Conversation(l.build.GetSession()).Append(l.t.Context(), &pb.AppendMessagesRequest{Format: format, Messages: messages})
	l.check(err)
}

func (l *promptLoop) send() exchange {
	l.t.Helper()
	built, err := l.client.Conversation(l.build.GetSession()).Build(l.t.Context(), l.build)
	l.check(err)
	x := l.sendBody(built.GetBody())
	x.built = built
	return x
}

// sendBody reads the server's counts by itself, and checks that the monitor reads the same.
func (l *promptLoop) sendBody(body string) exchange {
	l.t.Helper()
	x := exchange{response: l.server.Send(l.build.GetFormat(), body)}
	count := func(path string) int {
		v := gjson.Get(x.response, path)
		if v.Type != gjson.Number {
			l.t.Fatalf("no %s in %s", path, x.response)
		}
		return int(v.Int())
	}
	switch l.build.GetFormat() {
	case client.OpenAIChat:
		x.read = count("timings.cache_n")
		x.total = x.read + count("timings.prompt_n")
	case client.OpenAIResponses:
		x.read, x.total = count("usage.input_tokens_details.cached_tokens"), count("usage.input_tokens")
	default:
		x.read = count("usage.cache_read_input_tokens")
		x.total = x.read + count("usage.input_tokens")
	}
	l.report.Usage = x.response
	verdict, err := l.client.Conversation(l.build.GetSession()).Report(l.t.Context(), l.report)
	l.check(err)
	if int(verdict.GetReadTokens()) != x.read || int(verdict.GetUncachedTokens()) != x.total-x.read || verdict.GetRequestNumber() == 0 {
		l.t.Fatalf("the server read %d of %d tokens, and the monitor says %v", x.read, x.total, verdict)
	}
	x.warnings = verdict.GetWarnings()
	return x
}

// round sends a request, and appends the model's real response with what answers it. The model makes
// a tool call in every other round.
func (l *promptLoop) round() exchange {
	l.t.Helper()
	l.rounds++
	x := l.send()
	l.append(l.build.GetFormat(), x.response)
	text := filler(fmt.Sprint("round ", l.rounds), 6)
	for _, path := range []string{
		"choices.0.message.tool_calls.0.id", `output.#(type=="function_call").call_id`, `content.#(type=="tool_use").id`,
	} {
		if id := gjson.Get(x.response, path); id.Exists() {
			l.calls++
			l.append(client.OpenAIChat, `{"role":"tool","tool_call_id":`+id.Raw+`,"content":`+message.Quote(text)+`}`)
			return x
		}
	}
	l.ask(text + AskForCall)
	return x
}

func (l *promptLoop) ask(text string) {
	l.t.Helper()
	l.append(client.OpenAIChat, `{"role":"user","content":`+message.Quote(text)+`}`)
}

// persona sets the blocks and the tool of the persona of the loop's session.
func (l *promptLoop) persona(tool string, stable uint32, blocks ...string) {
	l.t.Helper()
	p := &pb.Persona{StableBlocks: stable, Tools: `[{"name":"` + tool + `","description":"Look something up.",` +
		`"inputSchema":{"type":"object","properties":{"query":{"type":"string"}},"required":["query"]}}]`}
	for i, text := range blocks {
		p.Blocks = append(p.Blocks, &pb.Block{Name: fmt.Sprint("block", i), Text: text})
	}
	_, err := l.client.Prompts().UpdatePersona(l.t.Context(), &pb.UpdatePersonaRequest{Name: "agent", Persona: p})
	l.check(err)
	l.node.Ctl("session", "set", l.build.GetSession(), "--persona", "agent")
}

// filler returns lines of about 40 of the tiny model's tokens each.
func filler(topic string, lines int) string {
	var text strings.Builder
	for i := range lines {
		fmt.Fprintf(&text, "On %s, point %d: keep the change small and say why it is needed.\n", topic, i+1)
	}
	return text.String()
}

func percent(part, whole int) string { return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole)) }
