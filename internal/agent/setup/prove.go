package setup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/doctor"
	"github.com/sledmesh/sledmesh/internal/agent/relay"
	"github.com/sledmesh/sledmesh/internal/agent/settings"
)

// ProofStory is the story of the event that Prove logs.
const ProofStory = "sledmesh-setup"

// Prove logs one event, and checks that each agent's hook prints it. It runs the commands that are in the
// agents' settings, as an agent would. It does not start the agents, which would call their models.
func Prove(ctx context.Context, agents []agent.Agent) (doctor.Report, error) {
	home, err := os.MkdirTemp("", "sledctl-setup")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(home)
	p := proof{id: "setup-" + strings.ToLower(rand.Text()), env: bareEnvironment(home)}

	var report doctor.Report
	for _, a := range agents {
		entries := installedHooks(a)
		i := slices.IndexFunc(entries, func(e settings.Entry) bool { return e.Event == a.Events.Prompt })
		if i < 0 || entries[i].HandWritten {
			continue // Only a shell could run it, and setup has not written it.
		}
		finding := doctor.Finding{Check: "event", Agent: a.Name, Status: doctor.OK, Remedy: a.AfterInstall}
		finding.Detail, err = p.run(ctx, a, entries[i].Command)
		if err != nil {
			finding.Status = doctor.Fail
			finding.Detail = err.Error()
			finding.Remedy = "mend that, and run this command again"
		}
		report = append(report, finding)
	}
	return report, nil
}

// proof is one event, which every agent's commands log and read.
type proof struct {
	// id is the event's idempotency key and its note, and the session that reads it.
	id  string
	env []string
}

// bareEnvironment leaves out sledmesh's variables, which an agent may not have. It moves the user's
// cache, so that the doctor does not take these runs of a hook for an agent's.
func bareEnvironment(home string) []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SLEDMESH_") })
	return append(env, "HOME="+home, "XDG_CACHE_HOME="+home, "LocalAppData="+home)
}

func (p proof) run(ctx context.Context, a agent.Agent, hookCommand settings.Command) (string, error) {
	// A scope could leave the event out, and other flags could rename it.
	connection := keepChoices(hookCommand, settings.Command{})
	server, registered := installedServer(a)
	result := "its MCP server logged an event, and its hook gave it back"
	if !registered {
		server = connection
		result = "its hook gave back a new event"
	}
	if err := p.log(ctx, keepChoices(server, settings.Command{})); err != nil {
		return "", fmt.Errorf("could not log an event: %w", err)
	}
	defer func() {
		args := append([]string{connection.Program, "session", "delete", p.session(a)}, connection.Flags...)
		_ = p.command(ctx, args).Run() // If this fails, an unused session stays in the list.
	}()
	if err := p.read(ctx, a, connection); err != nil {
		return "", fmt.Errorf("the hook did not give the event: %w", err)
	}
	return result, nil
}

func (p proof) session(a agent.Agent) string { return p.id + "-" + a.Name }

func (p proof) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Env = p.env
	return cmd
}

func (p proof) log(ctx context.Context, server settings.Command) error {
	cmd := p.command(ctx, append(server.ServerArgs(), "--session="+p.id))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	client := mcp.NewClient(&mcp.Implementation{Name: "sledctl setup"}, nil)
	session, err := client.Connect(ctx, &mcp.CommandTransport{Command: cmd}, nil)
	if err != nil { // Connect has waited for the process to end.
		return errors.New(cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	defer session.Close()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "log_event", Arguments: map[string]string{
		"story": ProofStory, "to": "done", "note": p.id, "id": p.id,
	}})
	if err != nil || !result.IsError {
		return err
	}
	encoded, _ := json.Marshal(result)
	return errors.New(gjson.GetBytes(encoded, "content.0.text").Str)
}

func (p proof) read(ctx context.Context, a agent.Agent, connection settings.Command) error {
	flags := []string{"--scope=story:" + ProofStory, "--time-limit=" + relay.LongestLimit.String(), "--no-presence"}
	call := func(event string) ([]byte, error) {
		cmd := p.command(ctx, append(connection.HookArgs(a), flags...))
		input, _ := json.Marshal(map[string]string{"session_id": p.session(a), "hook_event_name": event})
		cmd.Stdin = bytes.NewReader(input)
		return cmd.Output()
	}
	out, err := call(a.Events.Prompt)
	_, _ = call(a.Events.End) // It waits until the node has finished the first call, so the session can be deleted.
	told := gjson.GetBytes(out, "@dig:additionalContext").String()
	if err != nil || strings.Contains(told, p.id) {
		return err
	}
	return fmt.Errorf("it printed %q", bytes.TrimSpace(out))
}
