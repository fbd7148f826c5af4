// Command agent is a complete agent loop: it answers a question about the pipeline with any
// OpenAI-compatible model, and one tool. sledmesh keeps the conversation, so running it again with
// the same session continues it, through any node.
//
//	export OPENAI_API_KEY=...   # and OPENAI_BASE_URL, for another provider
//	go run ./examples/agent -addr 127.0.0.1:7400,127.0.0.1:7410 "Which stories are in review?"
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const maxSteps = 20

var persona = &pb.Persona{
	Blocks: []*pb.Block{{
		Name: "role",
		Text: "You watch a software pipeline. Its events reach you in system reminders. Answer briefly.",
	}},
	StableBlocks: 1,
	Tools:        `[{"name": "list_stories", "description": "Lists up to 200 stories with their current stage."}]`,
}

type agent struct {
	mesh            *client.Client
	session, model  string
	baseURL, apiKey string
}

func main() {
	a := agent{
		baseURL: cmp.Or(os.Getenv("OPENAI_BASE_URL"), "https://api.openai.com/v1"),
		apiKey:  os.Getenv("OPENAI_API_KEY"),
	}
	addrs := flag.String("addr", "127.0.0.1:7400", "the nodes, with commas")
	flag.StringVar(&a.session, "session", "example-agent", "the session")
	flag.StringVar(&a.model, "model", "gpt-5", "the model")
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: agent [flags] QUESTION")
	}
	var err error
	a.mesh, err = client.New(strings.Split(*addrs, ","), client.Options{Token: os.Getenv("SLEDMESH_TOKEN")})
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	answer, err := a.ask(ctx, strings.Join(flag.Args(), " "))
	cancel()
	if err := errors.Join(err, a.mesh.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(answer)
}

// reply is the part of a model's response that the loop itself needs.
type reply struct {
	Content   string `json:"content"`
	ToolCalls []struct {
		ID       string `json:"id"`
		Function struct {
			Name string `json:"name"`
		} `json:"function"`
	} `json:"tool_calls"`
}

func (a agent) ask(ctx context.Context, question string) (string, error) {
	if err := a.setUp(ctx); err != nil {
		return "", err
	}
	conversation := a.mesh.Conversation(a.session)
	add := func(messages any) error {
		data, err := json.Marshal(messages)
		if err == nil {
			request := &pb.AppendMessagesRequest{Format: client.OpenAIChat, Messages: string(data)}
			_, err = conversation.Append(ctx, request)
		}
		return err
	}
	next := []map[string]string{{"role": "user", "content": question}}
	for range maxSteps {
		if err := add(next); err != nil {
			return "", err
		}
		prompt, err := conversation.Build(ctx, &pb.BuildPromptRequest{
			Format: client.OpenAIChat, Model: a.model, Start: pb.Start_START_SNAPSHOT,
			Context: []*pb.Block{{Name: "date", Text: time.Now().Format(time.DateOnly)}},
		})
		if err != nil {
			return "", err
		}
		response, said, err := a.send(ctx, prompt.GetBody())
		if err != nil {
			return "", err
		}
		if err := add(response); err != nil { // Append finds the message in a whole response.
			return "", err
		}
		usage, err := conversation.Report(ctx, &pb.ReportUsageRequest{
			Format: client.OpenAIChat, Model: a.model, Usage: string(response),
		})
		if err != nil {
			return "", err
		}
		for _, warning := range usage.GetWarnings() {
			log.Print(warning.GetMessage())
		}
		if len(said.ToolCalls) == 0 {
			return said.Content, nil
		}
		next = nil
		for _, call := range said.ToolCalls {
			result := a.runTool(ctx, call.Function.Name)
			next = append(next, map[string]string{"role": "tool", "tool_call_id": call.ID, "content": result})
		}
	}
	return "", fmt.Errorf("no answer after %d steps", maxSteps)
}

// setUp stores the persona and gives it to the session. Repeating it changes nothing.
func (a agent) setUp(ctx context.Context) error {
	const name = "pipeline-watcher"
	_, err := a.mesh.Prompts().UpdatePersona(ctx, &pb.UpdatePersonaRequest{Name: name, Persona: persona})
	if err != nil {
		return err
	}
	settings := &pb.SessionSettings{Persona: name}
	_, err = a.mesh.Sessions().UpdateSession(ctx, &pb.UpdateSessionRequest{Session: a.session, Settings: settings})
	return err
}

// send posts the body as it is: decoding and encoding it again could change the cached bytes.
func (a agent) send(ctx context.Context, body string) (json.RawMessage, reply, error) {
	url := strings.TrimSuffix(a.baseURL, "/") + "/chat/completions"
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return nil, reply{}, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Authorization", "Bearer "+a.apiKey)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, reply{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, reply{}, err
	}
	var parsed struct {
		Choices []struct {
			Message reply `json:"message"`
		} `json:"choices"`
	}
	if json.Unmarshal(data, &parsed) != nil || len(parsed.Choices) == 0 {
		return nil, reply{}, fmt.Errorf("the provider answered %s: %.300q", resp.Status, data)
	}
	return data, parsed.Choices[0].Message, nil
}

// runTool tells the model of a failure, so that it can try something else.
func (a agent) runTool(ctx context.Context, name string) string {
	if name != "list_stories" {
		return "Error: there is no such tool."
	}
	page, err := a.mesh.Events().ListStories(ctx, &pb.ListStoriesRequest{PageSize: 200})
	if err != nil {
		return "Error: " + err.Error()
	}
	var out strings.Builder
	for _, story := range page.GetStories() {
		fmt.Fprintf(&out, "%q is in %q\n", story.GetStory(), story.GetToStage())
	}
	return cmp.Or(out.String(), "There are no stories.")
}
