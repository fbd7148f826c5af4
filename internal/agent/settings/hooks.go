package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent"
)

const (
	blankJSON = "{\n}\n"
	// Copilot CLI wants a version in each file of hooks.
	blankCopilotHooks = "{\n  \"version\": 1\n}\n"
	// waiterSeconds is how long an agent lets a waiter run: a week.
	waiterSeconds = 7 * 24 * 60 * 60
	// codexEndSeconds is the longest timeout that Codex takes, without a warning, at a session's end.
	codexEndSeconds = 3
)

// Hooks is a file that holds an agent's hooks: its JSON settings, or for opencode a plugin.
type Hooks struct {
	*File
	agent agent.Agent
}

// Entry is one sledmesh hook in a file.
type Entry struct {
	Event string
	Command
	// HandWritten says that Install did not write the command as it stands, so Flags may not be all of it.
	HandWritten bool
	// Extended says that the command does more than run the hook. It is the person's, and is never removed.
	Extended bool
	// Waiter says that the command waits for mail. Its event has an ordinary hook as well.
	Waiter bool

	line  string
	place place
}

// place holds the JSON values that lead to a hook: {"hooks": {EVENT: [{"hooks": [HOOK]}]}}.
type place struct {
	root, events, groups, group, list, hook value
}

// ReadHooks reads a file, which need not exist. It may hold comments.
func ReadHooks(a agent.Agent, path string) (*Hooks, error) {
	var file *File
	var err error
	switch a.Name {
	case agent.Opencode:
		file, err = ReadFile(path)
	case agent.Copilot:
		file, err = readJSON(path, blankCopilotHooks)
	default:
		file, err = readJSON(path, blankJSON)
	}
	if err != nil {
		return nil, err
	}
	return &Hooks{File: file, agent: a}, nil
}

// Entries returns the file's sledmesh hooks.
func (h *Hooks) Entries() []Entry {
	if h.agent.Name == agent.Opencode {
		return pluginEntries(h.text)
	}
	var entries []Entry
	root := h.document().root()
	events := root.member("hooks")
	for _, groups := range events.children() {
		for _, group := range groups.children() {
			list := group.member("hooks")
			for _, hook := range list.children() {
				if e, ok := parseHookLine(h.agent, hook.member("command").Str); ok {
					e.Event = groups.key
					e.place = place{root, events, groups, group, list, hook}
					entries = append(entries, e)
				}
			}
		}
	}
	return entries
}

// Install leaves the file with one hook on each of the agent's events, and no other sledmesh hook.
// With --wake it also gets the waiters. An extended entry stays, and counts as its event's hook.
func (h *Hooks) Install(c Command, midTurn bool) error {
	if !isSledctl(c.Program) {
		return errors.New(`this program's name must contain "sledctl", by which its hooks are found again`)
	}
	events := h.agent.Events.Hooked(midTurn)
	if h.agent.Name == agent.Opencode {
		return h.installPlugin(c, events)
	}
	var wanted []Entry
	for _, event := range events {
		wanted = append(wanted, Entry{Event: event, line: c.HookLine(h.agent)})
	}
	if c.Wakes() && h.agent.Waking != agent.ByExtending {
		wanted = append(wanted, Entry{Event: h.agent.Events.Stop, line: c.waiterLine(h.agent), Waiter: true})
	}
	if c.Wakes() && h.agent.Waking == agent.ByExit { // Such an agent can be woken before its first prompt.
		wanted = append(wanted, Entry{Event: h.agent.Events.Start, line: c.waiterLine(h.agent), Waiter: true})
	}
	return h.setHooks(wanted)
}

func (e Entry) sameJob(other Entry) bool { return e.Event == other.Event && e.Waiter == other.Waiter }

// Uninstall removes the file's sledmesh hooks, except extended ones, and whatever was added only to hold them.
func (h *Hooks) Uninstall() error {
	if h.agent.Name != agent.Opencode {
		return h.setHooks(nil)
	}
	if len(h.Entries()) > 0 {
		h.text = ""
	}
	return nil
}

func (h *Hooks) setHooks(wanted []Entry) error {
	missing := slices.DeleteFunc(wanted, func(w Entry) bool {
		return slices.ContainsFunc(h.Entries(), func(e Entry) bool { return e.Extended && e.sameJob(w) })
	})
	// Going backwards undoes the additions exactly, and keeps the numbers of the earlier entries.
	for n := len(h.Entries()) - 1; n >= 0; n-- {
		e := h.Entries()[n]
		if e.Extended {
			continue
		}
		// A hook that sees only sledmesh's own tools cannot guard edits.
		tooNarrow := strings.Contains(e.place.group.member("matcher").Str, agent.ServerName)
		// A hook that is right stays as it is, with any change that the person made to its other fields.
		if i := slices.IndexFunc(missing, e.sameJob); i >= 0 && e.line == missing[i].line && !tooNarrow {
			missing = slices.Delete(missing, i, i+1)
		} else if err := h.remove(e.place); err != nil {
			return fmt.Errorf("%s: cannot take the %s hook out, so delete it by hand: without it, %w",
				h.Path, e.Event, err)
		}
	}
	for _, e := range missing {
		if err := h.add(e.Event, h.newGroup(e)); err != nil {
			return fmt.Errorf("%s: %w", h.Path, err)
		}
	}
	return nil
}

// hookGroup and hookCommand are a hook as the agents' settings hold it.
type hookGroup struct {
	Matcher string        `json:"matcher,omitempty"`
	Hooks   []hookCommand `json:"hooks"`
}

type hookCommand struct {
	Type        string `json:"type"`
	Command     string `json:"command"`
	Timeout     int    `json:"timeout"`
	AsyncRewake bool   `json:"asyncRewake,omitempty"`
}

func (h *Hooks) newGroup(e Entry) hookGroup {
	var group hookGroup
	hook := hookCommand{Type: "command", Command: e.line, Timeout: h.agent.HookTimeout}
	switch {
	case e.Waiter && h.agent.Waking == agent.ByExit:
		hook.AsyncRewake, hook.Timeout = true, waiterSeconds
	case e.Event == h.agent.Events.End && h.agent.Name == agent.Codex:
		hook.Timeout = codexEndSeconds
	case e.Event == h.agent.Events.AfterEdit:
		group.Matcher = strings.Join(h.agent.EditTools, "|")
	}
	group.Hooks = []hookCommand{hook}
	return group
}

func (h *Hooks) add(event string, group hookGroup) error {
	doc := h.document()
	events := doc.root().member("hooks")
	switch groups := events.member(event); {
	case !events.Exists():
		return h.setDocument(doc.add(doc.root(), "hooks", map[string][]any{event: {group}}))
	case !events.IsObject():
		return errors.New(`"hooks" is not an object`)
	case !groups.Exists():
		return h.setDocument(doc.add(events, event, []any{group}))
	case !groups.IsArray():
		return fmt.Errorf(`"hooks.%s" is not a list`, event)
	default:
		return h.setDocument(doc.add(groups, "", group))
	}
}

func (h *Hooks) remove(p place) error {
	doc := h.document()
	if len(p.list.children()) > 1 {
		return h.setDocument(doc.remove(p.list, p.hook))
	}
	return h.setDocument(doc.removeNested(p.root, p.events, p.groups, p.group))
}
