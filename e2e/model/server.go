//go:build unix

// Package model tests against a real model server: llama.cpp's llama-server, on loopback.
// "make test-model" installs it, and names the directory in SLEDMESH_TEST_MODEL.
//
// The server takes /v1/chat/completions, /v1/responses and /v1/messages, streamed or not, with any
// model name and any key. It caches one prompt, the last, and reports how much of it was reused. It
// reports no cache writes. A Chat stream has usage only with stream_options.include_usage. It
// refuses previous_response_id, and a tool whose description is null: give a Python tool a docstring.
// Pydantic AI loses the arguments of a call in its Responses stream, so do not stream that pair.
//
// The model (see write_model.py) answers Reply, in four tokens. To get a tool call, offer a tool and
// put AskForCall in a message. The model then makes one call for each AskForCall in the conversation,
// one a turn, and answers Reply after the last. Required arguments are Reply for a string and 1 for a
// number. Leave tool_choice alone: "required" without AskForCall gives text up to the token limit.
//
// A token is about two characters. Time grows with the square of the prompt: 20,000 new tokens take two seconds.
package model

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

const (
	// Reply is the model's answer to everything.
	Reply = "Hello from the tiny model."
	// AskForCall makes the model call a tool, wherever it is in a prompt.
	AskForCall = "/tool"
)

// Paths gives the endpoint of each format.
var Paths = map[string]string{
	"openai-chat": "/v1/chat/completions", "openai-responses": "/v1/responses", "anthropic": "/v1/messages",
}

// Server is a running llama-server.
type Server struct {
	// URL is its address, without "/v1".
	URL string

	t       testing.TB
	port    int
	process *harness.Process
}

// Start starts a server with an empty cache, which is killed when the test ends. It skips the test
// unless SLEDMESH_TEST_MODEL is set.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, port: harness.FreePort(t)}
	s.URL = "http://" + harness.Loopback(s.port)
	s.start()
	return s
}

func (s *Server) start() {
	s.t.Helper()
	s.process = isolated(s.t, []string{"OMP_NUM_THREADS=1"}, installed(s.t, "llama/bin/llama-server"),
		"--model", installed(s.t, "tiny.gguf"), "--host", "127.0.0.1", "--port", strconv.Itoa(s.port), "--offline",
		"--threads", "1", "--ctx-size", "131072", "--temp", "0", "--predict", "500",
		"--parallel", "1", "--cache-ram", "0", // one cached prompt, and no older ones to restore
		"--flash-attn", "off", "-ctk", "f32", "-ctv", "f32", "--ubatch-size", "128", // twice as fast with this model
	).Start(s.t)
	harness.Eventually(s.t, "llama-server", func() error {
		if !s.process.Running() {
			s.t.Fatal("llama-server has exited")
		}
		_, err := s.call(http.MethodGet, "/health", "")
		return err
	})
}

// Restart replaces the server with a new one at the same address, which loses the cache.
func (s *Server) Restart() {
	s.t.Helper()
	s.process.Kill()
	s.start()
}

// Send posts a request body to the endpoint of its format, and returns the response's body.
// It fails the test unless the server accepts the request.
func (s *Server) Send(format, body string) string {
	s.t.Helper()
	response, err := s.call(http.MethodPost, Paths[format], body)
	if err != nil {
		s.t.Fatal(err)
	}
	return response
}

func (s *Server) call(method, path, body string) (string, error) {
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Close = true // a kept connection would not survive Restart
	req.Header.Set("Content-Type", "application/json")
	resp, err := (&http.Client{Timeout: harness.Patience}).Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, resp.Status, text)
	}
	return string(text), err
}

// Python returns a command that runs Python with the openai, anthropic and pydantic_ai packages.
// It has an empty home directory, and no variables but those in env.
func Python(t testing.TB, env []string, args ...string) harness.Command {
	t.Helper()
	return isolated(t, env, append([]string{installed(t, "python/bin/python")}, args...)...)
}

func isolated(t testing.TB, env []string, args ...string) harness.Command {
	return harness.Command{Args: slices.Concat([]string{"env", "-i", "HOME=" + t.TempDir()}, env, args)}
}

func installed(t testing.TB, path string) string {
	t.Helper()
	return filepath.Join(harness.Require(t, "SLEDMESH_TEST_MODEL"), path)
}
