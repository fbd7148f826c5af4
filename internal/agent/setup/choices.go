package setup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/settings"
)

// wantedHook returns an agent's hook, with the choices that the person made when they last installed it.
func wantedHook(a agent.Agent, command settings.Command) (hook settings.Command, midTurn bool) {
	entries := installedHooks(a)
	if len(entries) == 0 {
		return command, false
	}
	midTurn = slices.ContainsFunc(entries, func(e settings.Entry) bool { return e.Event == a.Events.MidTurn })
	old := entries[0].Command
	return keepChoices(keepNode(command, old), old), midTurn
}

// keepNode lets a command that names no node call old's, with the connection flags that it does not give itself.
func keepNode(command, old settings.Command) settings.Command {
	if command.Flag("--addr") != "" {
		return command
	}
	kept := slices.DeleteFunc(slices.Clone(old.Flags), func(flag string) bool {
		sameKind := func(given string) bool { return connectionKind(given) == connectionKind(flag) }
		return !isConnectionFlag(flag) || slices.ContainsFunc(command.Flags, sameKind)
	})
	command.Flags = append(kept, command.Flags...)
	return command
}

// checkToken refuses a command whose token would take the place of one that hooks send to another node.
// rewritten says that the command's token file is about to get a new text.
func checkToken(agents []agent.Agent, command settings.Command, rewritten bool) error {
	addr, file := command.Flag("--addr"), command.Flag("--token-file")
	for _, a := range agent.All {
		chosen := slices.ContainsFunc(agents, func(other agent.Agent) bool { return other.Name == a.Name })
		for _, e := range installedHooks(a) {
			oldAddr, oldFile := e.Flag("--addr"), e.Flag("--token-file")
			if file == "" || oldFile == "" || oldAddr == addr || chosen && addr != "" {
				continue
			}
			if oldFile == file && rewritten || oldFile != file && chosen {
				return fmt.Errorf("this token would replace the one that %s sends to %s: give that --addr, "+
					"or name only other agents and give --token-file", a.Title, cmp.Or(oldAddr, "this machine's node"))
			}
		}
	}
	return nil
}

// wantedServer returns an agent's MCP server, which calls the same node as its hook.
func wantedServer(a agent.Agent, hook settings.Command) settings.Command {
	old, _ := installedServer(a)
	return keepChoices(hook, old)
}

// keepChoices returns a command with the connection flags of command, and the other flags of old.
// If command has no connection flags, old's stay. The two sets are never mixed, since that could
// send one cluster's token to another.
func keepChoices(command, old settings.Command) settings.Command {
	isOther := func(flag string) bool { return !isConnectionFlag(flag) }
	connection := slices.DeleteFunc(slices.Clone(command.Flags), isOther)
	kept := slices.Clone(old.Flags)
	if len(connection) > 0 {
		kept = slices.DeleteFunc(kept, isConnectionFlag)
	}
	command.Flags = append(connection, kept...)
	return command
}

func isConnectionFlag(flag string) bool { return connectionKind(flag) != "" }

// connectionKind returns what a flag says about reaching a node, or "".
func connectionKind(flag string) string {
	name, _, _ := strings.Cut(flag, "=")
	return map[string]string{
		"--addr": "node", "--tls": "TLS", "--tls-ca": "TLS", "--token": "token", "--token-file": "token",
	}[name]
}

// UseAnotherNode reports whether any of the agents has hooks that name a node.
func UseAnotherNode(agents []agent.Agent) bool {
	return slices.ContainsFunc(agents, func(a agent.Agent) bool {
		return slices.ContainsFunc(installedHooks(a), func(e settings.Entry) bool { return e.Flag("--addr") != "" })
	})
}
