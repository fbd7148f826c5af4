package message

import (
	"strings"

	"github.com/tidwall/gjson"
)

// ServerPair describes a call and its result that the provider handles, or that only its format has.
// The provider refuses either one without the other. Both are Opaque parts.
type ServerPair struct {
	Format Format
	// Call and Result are the ends of their types. CallID and ResultID are the fields that pair them.
	Call, CallID, Result, ResultID string
	// Resumes says that a request may end with the call unanswered, and the provider then runs it.
	Resumes bool
}

// ServerPairs lists every kind of pair.
var ServerPairs = []ServerPair{
	{Anthropic, "_tool_use", "id", "_tool_result", "tool_use_id", true},
	{Responses, "program", "call_id", "program_output", "call_id", true},
	{Responses, "tool_search_call", "call_id", "tool_search_output", "call_id", false},
	{Responses, "mcp_approval_request", "id", "mcp_approval_response", "approval_request_id", false},
}

// ServerRole is what a part is in a ServerPair. The part's ID then pairs it.
type ServerRole uint8

// The roles. A ServerCall is one that Resumes, and a ServerRequest one that does not.
const (
	NoServerRole ServerRole = iota
	ServerCall
	ServerRequest
	ServerResult
)

// readServerRole sets the role and the id of an Opaque part that belongs to a pair.
func (r *reader) readServerRole(p *Part) {
	for _, pair := range ServerPairs {
		role, field := ServerRequest, pair.CallID
		switch {
		case pair.Format != r.format:
			continue
		case strings.HasSuffix(p.Type, pair.Result):
			role, field = ServerResult, pair.ResultID
		case !strings.HasSuffix(p.Type, pair.Call):
			continue
		case pair.Resumes:
			role = ServerCall
		}
		// A tool search that OpenAI runs itself has no id, and needs no partner.
		p.ID = gjson.Get(p.JSON, field).Str
		if p.ID != "" || r.format == Anthropic {
			p.Server = role
			r.serverParts = true
		}
		return
	}
}
