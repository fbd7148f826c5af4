package settings

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sledmesh/sledmesh/internal/agent"
)

const (
	blankJSON = "{\n}\n"
	// Copilot CLI wants a version in each file of hooks.
	blankCopilotHooks = "{\n  \"version\": 1\n}\n"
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
// An extended entry stays, and counts as its event's hook.
func (h *Hooks) Install(c Command, midTurn bool) error {
	if !isSledctl(c.Program) {
		return errors.New(`this program's name must contain "sledctl", by which its hooks are found again`)
	}
	events := h.agent.Events.Hooked(midTurn)
	if h.agent.Name == agent.Opencode {
		return h.installPlugin(c, events)
	}
	return h.setHooks(c.HookLine(h.agent), events)
}

// Uninstall removes the file's sledmesh hooks, except extended ones, and whatever was added only to hold them.
func (h *Hooks) Uninstall() error {
	if h.agent.Name != agent.Opencode {
		return h.setHooks("", nil)
	}
	if len(h.Entries()) > 0 {
		h.text = ""
	}
	return nil
}

func (h *Hooks) setHooks(line string, events []string) error {
	missing := slices.DeleteFunc(slices.Clone(events), func(event string) bool {
		return slices.ContainsFunc(h.Entries(), func(e Entry) bool { return e.Extended && e.Event == event })
	})
	// Going backwards undoes the additions exactly, and keeps the numbers of the earlier entries.
	for n := len(h.Entries()) - 1; n >= 0; n-- {
		e := h.Entries()[n]
		if e.Extended {
			continue
		}
		// A hook that is right stays as it is, with any change that the person made to its other fields.
		if i := slices.Index(missing, e.Event); i >= 0 && e.line == line {
			missing = slices.Delete(missing, i, i+1)
		} else if err := h.remove(e.place); err != nil {
			return fmt.Errorf("%s: cannot take the %s hook out, so delete it by hand: without it, %w",
				h.Path, e.Event, err)
		}
	}
	for _, event := range missing {
		if err := h.add(event, line); err != nil {
			return fmt.Errorf("%s: %w", h.Path, err)
		}
	}
	return nil
}

func (h *Hooks) add(event, line string) error {
	type hook struct {
		Type    string `json:"type"`
		Command string `json:"command"`
		Timeout int    `json:"timeout"`
	}
	var group struct {
		Matcher string `json:"matcher,omitempty"`
		Hooks   []hook `json:"hooks"`
	}
	group.Hooks = []hook{{"command", line, h.agent.HookTimeout}}
	if event == h.agent.Events.BeforeTool {
		group.Matcher = h.agent.ToolPattern
	}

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
