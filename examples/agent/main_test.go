package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

func TestLoopCallsItsToolAndAnswers(t *testing.T) {
	n := nodetest.New(t, "alpha").Node("alpha")
	n.Log("42_login")
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if err := prompttest.Validate(client.OpenAIChat, body); err != nil || !strings.Contains(string(body), "42_login: backlog -> coding") {
			t.Errorf("%v in %s", err, body)
		}
		message := `{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":"list_stories","arguments":"{}"}}]}`
		if strings.Contains(string(body), `\"42_login\" is in \"coding\"`) {
			message = `{"role":"assistant","content":"One, in coding."}`
		}
		_, _ = io.WriteString(w, `{"choices":[{"message":`+message+`}],"usage":{"prompt_tokens":90}}`)
	}))
	defer provider.Close()
	mesh, err := client.New([]string{n.GRPCAddress}, client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer mesh.Close()
	answer, err := agent{mesh: mesh, session: "s", model: "gpt-5", baseURL: provider.URL}.ask(t.Context(), "How many stories?")
	if err != nil || answer != "One, in coding." {
		t.Errorf("got %q, %v", answer, err)
	}
}
