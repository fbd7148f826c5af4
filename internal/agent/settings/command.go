package settings

import (
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent"
)

// Command is how an agent runs sledctl.
type Command struct {
	Program string
	// Sledhook, if set, is the program that a hook runs in place of "sledctl hook".
	Sledhook string
	// Flags are written as --name or --name=value.
	Flags []string
}

// Flag returns the value of a flag, such as "--scope", or "".
func (c Command) Flag(name string) string {
	for _, flag := range c.Flags {
		if value, ok := strings.CutPrefix(flag, name+"="); ok {
			return value
		}
	}
	return ""
}

// Wakes reports whether the command lets mail start a turn.
func (c Command) Wakes() bool { return slices.Contains(c.Flags, "--wake") }

// HookArgs returns the program and arguments of an agent's hook.
func (c Command) HookArgs(a agent.Agent) []string {
	if c.Sledhook != "" {
		return append([]string{filepath.ToSlash(c.Sledhook), a.Name}, c.Flags...)
	}
	return append([]string{filepath.ToSlash(c.Program), "hook", a.Name}, c.Flags...)
}

// ServerArgs returns the program and arguments of the MCP server.
func (c Command) ServerArgs() []string {
	return append([]string{filepath.ToSlash(c.Program), "mcp"}, c.Flags...)
}

// HookLine returns an agent's hook as a shell command. It exits 0 even if the program is gone.
func (c Command) HookLine(a agent.Agent) string { return ShellJoin(c.HookArgs(a)) + " || true" }

// waitFlag makes a hook a waiter, which ends with the process that started its shell.
const waitFlag = "--wait=$PPID"

// waiterLine returns the shell command that waits for mail. Its exit status must reach an agent that wakes by it.
func (c Command) waiterLine(a agent.Agent) string {
	line := ShellJoin(c.HookArgs(a)) + " " + waitFlag
	if a.Waking == agent.ByExit {
		return line
	}
	return line + " || true"
}

// ShellJoin returns a shell command that runs words.
func ShellJoin(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// isSledctl is how our own entries are told from the person's other hooks and servers.
func isSledctl(program string) bool { return strings.Contains(path.Base(program), "sledctl") }

// isSledhook reports whether a program's name is sledhook.
func isSledhook(program string) bool {
	return strings.TrimSuffix(path.Base(program), ".exe") == "sledhook"
}

// commandOf returns the command of a hook that runs a program. A sledhook was written with sledctl beside it.
func commandOf(program string) Command {
	if !isSledhook(program) {
		return Command{Program: program}
	}
	dir, name := path.Split(program)
	return Command{Program: dir + strings.Replace(name, "sledhook", "sledctl", 1), Sledhook: program}
}

// firstWords matches variables and a program, which it captures.
const firstWords = `^\s*(?:\w+=\S*\s+)*((?:'[^']*'|"[^"]*"|\\.|[^\s'"\\;&|])+)\s+`

// shellWord matches one word of a command, with no operator or comment outside its quotes.
const shellWord = `(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|<>()#\x60])+`

var (
	plainWord = regexp.MustCompile(`^[\w@%+:,./=-]+$`)
	anyWord   = regexp.MustCompile(shellWord)
	// hookLine matches a program, any flags, "hook" and an agent. It captures the program and the agent.
	hookLine = regexp.MustCompile(firstWords + `(?:-[^;&|]*?\s)?hook\s+(\w+)`)
	// sledhookLine is hookLine for sledhook.
	sledhookLine = regexp.MustCompile(firstWords + `(\w+)`)
	// loneCommand matches the whole of one simple command, and the "|| true" that HookLine adds.
	loneCommand = regexp.MustCompile(`^\s*` + shellWord + `(?:[ \t]+` + shellWord + `)*(?:[ \t]*\|\|[ \t]*true)?\s*$`)
	// quotedPart matches a part of a word that a shell would unquote.
	quotedPart = regexp.MustCompile(`'[^']*'|"[^"]*"|\\.`)
)

func unquote(word string) string {
	return quotedPart.ReplaceAllStringFunc(word, func(part string) string {
		if part[0] == '\\' {
			return part[1:]
		}
		return part[1 : len(part)-1]
	})
}

// parseHookLine describes a shell command, if it runs sledctl or sledhook as the agent's hook.
func parseHookLine(a agent.Agent, line string) (Entry, bool) {
	m := hookLine.FindStringSubmatch(line)
	if m == nil || !isSledctl(m[1]) {
		m = sledhookLine.FindStringSubmatch(line)
		if m == nil || !isSledhook(unquote(m[1])) {
			return Entry{}, false
		}
	}
	if m[2] != a.Name {
		return Entry{}, false
	}
	e := Entry{Command: commandOf(unquote(m[1])), line: line, Extended: !loneCommand.MatchString(line)}
	for _, word := range anyWord.FindAllString(line, -1) {
		if word := unquote(word); word == waitFlag {
			e.Waiter = true
		} else if strings.HasPrefix(word, "--") {
			e.Flags = append(e.Flags, word)
		}
	}
	e.HandWritten = e.HookLine(a) != line && e.waiterLine(a) != line
	return e, true
}
