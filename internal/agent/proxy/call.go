package proxy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent"
)

const (
	sessionHeader = "X-Sledmesh-Session"
	// sideHeader, with any value but "0" or "false", marks a side request.
	sideHeader = "X-Sledmesh-Side"
)

// call is what a request's URL and headers say.
type call struct {
	// url is the request's, less /s/SESSION.
	url     url.URL
	session string
	// format is empty unless the route takes a conversation.
	format string
	// side marks a side request: one for a title, a summary or the like, which travels under a
	// conversation's session but is no turn of it.
	side bool
	// codex says that Codex sent it, and anthropic that the client expects Anthropic's errors.
	codex, anthropic bool
}

func readCall(r *http.Request, upstream *url.URL) *call {
	c := &call{url: *r.URL, side: markedAsSide(r.Header), codex: r.Header.Get("Thread-Id") != ""}
	if rest, ok := strings.CutPrefix(r.URL.EscapedPath(), "/s/"); ok {
		session, path, _ := strings.Cut(rest, "/")
		c.url.RawPath = "/" + path
		// Both are parts of a path that has been unescaped once already.
		c.session, _ = url.PathUnescape(session)
		c.url.Path, _ = url.PathUnescape(c.url.RawPath)
	}
	conversation, subagent := agentIDs(r.Header)
	if subagent == conversation {
		subagent = ""
	}
	// A subagent has a history of its own, so it gets its own session even under a named one.
	if named := cmp.Or(c.session, r.Header.Get(sessionHeader), conversation); named != "" {
		c.session = agent.Session(named, subagent)
	}
	switch path := strings.TrimRight(strings.TrimRight(upstream.Path, "/")+c.url.Path, "/"); {
	case strings.HasSuffix(path, "/chat/completions"):
		c.format = client.OpenAIChat
	case strings.HasSuffix(path, "/responses"):
		c.format = client.OpenAIResponses
	case strings.HasSuffix(path, "/v1/messages"):
		c.format = client.Anthropic
	}
	c.anthropic = c.format == client.Anthropic || c.format == "" && r.Header.Get("Anthropic-Version") != ""
	return c
}

// agentIDs returns the ids that a coding agent sends. They are the ones that it gives its hooks.
func agentIDs(h http.Header) (conversation, subagent string) {
	if id := h.Get("X-Claude-Code-Session-Id"); id != "" {
		return id, h.Get("X-Claude-Code-Agent-Id")
	}
	if thread := h.Get("Thread-Id"); thread != "" { // Codex
		return cmp.Or(h.Get("Session-Id"), thread), thread
	}
	// These are opencode's, and then older Codex's.
	id := cmp.Or(h.Get("X-Session-Affinity"), h.Get("X-Session-Id"), h.Get("X-Opencode-Session"), h.Get("Session_id"))
	return cmp.Or(h.Get("X-Parent-Session-Id"), id), id
}

func markedAsSide(h http.Header) bool {
	codex := gjson.Parse(h.Get("X-Codex-Turn-Metadata"))
	return !slices.Contains([]string{"", "0", "false"}, strings.ToLower(h.Get(sideHeader))) ||
		slices.Contains([]string{"compaction", "auxiliary"}, h.Get("X-Claude-Code-Request-Class")) ||
		!slices.Contains([]string{"", "turn"}, codex.Get("request_kind").Str) ||
		codex.Get("thread_source").Str == "thread_title"
}

// refusal is an error of the proxy's own.
type refusal struct {
	status  int
	message string
}

func refusef(status int, format string, args ...any) *refusal {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

func (e *refusal) Error() string { return e.message }

// refuse sends an error in the shape that the client's SDK expects of its provider.
func (c *call) refuse(w http.ResponseWriter, e *refusal) {
	kind := "invalid_request_error"
	switch {
	case e.status >= http.StatusInternalServerError && c.anthropic:
		kind = "api_error"
	case e.status >= http.StatusInternalServerError:
		kind = "server_error"
	case e.status == http.StatusForbidden && c.anthropic:
		kind = "permission_error"
	case e.status == http.StatusRequestEntityTooLarge && c.anthropic:
		kind = "request_too_large"
	}
	detail := map[string]any{"type": kind, "message": "sledmesh proxy: " + e.message}
	body := map[string]any{"error": detail}
	if c.anthropic {
		body["type"] = "error"
	} else {
		detail["param"], detail["code"] = nil, nil
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(e.status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
