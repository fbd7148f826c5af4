package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent"
)

// maxInput is large because the input of a mid-turn hook holds the tools' output.
const maxInput = 64 << 20

// input is what an agent gives its hook. All five send these names.
type input struct {
	Conversation string `json:"session_id"`
	Subagent     string `json:"agent_id"`
	// Parent is given only by Copilot CLI, whose subagents send their own id as the conversation's.
	Parent string `json:"parent_agent_id"`
	Event  string `json:"hook_event_name"`
	// Source says why a conversation starts.
	Source     string          `json:"source"`
	Transcript string          `json:"transcript_path"`
	Tool       string          `json:"tool_name"`
	ToolInput  json.RawMessage `json:"tool_input"`
	Timestamp  json.RawMessage `json:"timestamp"`
	Dir        string          `json:"cwd"`

	// underCopilot says that Copilot CLI runs the hook, whichever agent it was installed for.
	underCopilot bool
}

func (in input) session() string { return agent.Session(in.Conversation, in.Subagent) }

func (in input) fromSubagent() bool { return in.session() != in.Conversation }

// readInput is decodeInput for an input that may never end.
func (c Call) readInput(ctx context.Context, stdin io.Reader) (input, error) {
	var in input
	decoded := make(chan error, 1)
	go func() {
		var err error
		in, err = c.decodeInput(stdin)
		decoded <- err
	}()
	select {
	case <-ctx.Done():
		return input{}, fmt.Errorf("%s's input did not arrive in time", c.Agent.Title)
	case err := <-decoded:
		return in, err
	}
}

// decodeInput returns an empty input with any error.
func (c Call) decodeInput(stdin io.Reader) (input, error) {
	a := c.Agent
	// Copilot CLI sets this variable for hooks alone.
	in := input{underCopilot: c.Process.Getenv("COPILOT_PROJECT_DIR") != ""}
	if err := json.NewDecoder(io.LimitReader(stdin, maxInput)).Decode(&in); err != nil {
		return input{}, fmt.Errorf("the input is not the JSON object that %s gives a hook (%w)", a.Title, err)
	}
	if in.Conversation == "" {
		return input{}, errors.New("the input has no session_id")
	}
	in.Dir, in.Transcript = c.absolute(in.Dir), c.absolute(in.Transcript)
	if events := a.Events.Hooked(true); !slices.Contains(events, in.Event) && !in.mustBeIgnored(a) {
		// The session's other hooks may be fine, so this does not count as the session's failure.
		return input{}, fmt.Errorf("the hook ran on %.40q, and works only on %s", in.Event, strings.Join(events, ", "))
	}
	return in, nil
}

func (c Call) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(c.Process.Dir, path)
}

// mustBeIgnored reports whether events given in answer to this call could be lost.
func (in input) mustBeIgnored(a agent.Agent) bool {
	// Copilot CLI also runs the hooks in a project's .claude folder, and throws their text away.
	// Unlike Claude Code, it sends a timestamp.
	return a.Name == agent.Claude && in.underCopilot && in.Timestamp != nil
}

// takesEvents reports whether the agent keeps text that is given in answer to this call.
func (in input) takesEvents(a agent.Agent) bool {
	if in.Event == a.Events.Start {
		// Gemini CLI reads the text of a start as if the person had typed it, so "@name" in it could
		// attach a file. It also drops that text on "/clear" and when the conversation is resumed.
		return a.Name != agent.Gemini
	}
	return in.Event != a.Events.Compact
}

type object = map[string]any

// output writes a hook's one answer, in the form that its agent reads.
type output struct {
	agent agent.Agent
	to    io.Writer
	used  bool
}

func (o *output) write(answer object) error {
	o.used = true
	enc := json.NewEncoder(o.to)
	enc.SetEscapeHTML(false)
	return enc.Encode(answer)
}

// writeFields answers an event with fields that are specific to it.
func (o *output) writeFields(event string, fields object) error {
	return o.write(o.answerWith(event, fields))
}

// answerWith puts an event's own fields where the agent looks for them.
func (o *output) answerWith(event string, fields object) object {
	if o.agent.Name == agent.Copilot {
		return fields
	}
	fields["hookEventName"] = event
	return object{"hookSpecificOutput": fields}
}

// tell adds text to the model's next request.
func (o *output) tell(in input, text string) error {
	return o.writeFields(in.Event, object{"additionalContext": text})
}

// tellAndWarn is tell and warn in one answer. Copilot CLI's answer has no field for the warning.
func (o *output) tellAndWarn(in input, text, warning string) (warned bool, err error) {
	if warning == "" || o.agent.Name == agent.Copilot {
		return false, o.tell(in, text)
	}
	answer := o.answerWith(in.Event, object{"additionalContext": text})
	answer["systemMessage"] = warning
	return true, o.write(answer)
}

// refuse keeps a tool from running, and tells the model why.
func (o *output) refuse(in input, reason string) {
	if o.agent.Name == agent.Gemini {
		_ = o.write(object{"decision": "deny", "reason": reason})
		return
	}
	_ = o.writeFields(in.Event, object{"permissionDecision": "deny", "permissionDecisionReason": reason})
}

// extend makes a turn that is ending go on, with a prompt.
func (o *output) extend(prompt string) { _ = o.write(object{"decision": "block", "reason": prompt}) }

// warn shows text to the person, and not to the model.
func (o *output) warn(text string) {
	if o.agent.Name == agent.Copilot {
		_ = o.write(object{"type": "progress", "message": text})
		return
	}
	_ = o.write(object{"systemMessage": text})
}

// nameCaller adds the session to the arguments of a call of one of sledmesh's MCP tools. The server
// cannot learn it otherwise: one server lasts through many conversations, and serves their subagents.
// The answer holds no decision, so the agent still asks for permission as it would have.
func (o *output) nameCaller(in input) {
	var arguments map[string]json.RawMessage
	ours := o.agent.ToolPrefix != "" && strings.HasPrefix(in.Tool, o.agent.ToolPrefix)
	if !ours || json.Unmarshal(in.ToolInput, &arguments) != nil {
		return
	}
	changed := object{}
	for name, value := range arguments {
		changed[name] = value
	}
	changed[agent.SessionArgument] = in.session()
	field := "updatedInput"
	switch o.agent.Name {
	case agent.Gemini:
		field = "tool_input"
	case agent.Copilot:
		field = "modifiedArgs"
	}
	_ = o.writeFields(in.Event, object{field: changed})
}
