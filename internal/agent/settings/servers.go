package settings

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent"
)

// Servers is the file that lists an agent's MCP servers. It is JSON, or for Codex TOML.
type Servers struct {
	*File
	agent agent.Agent
}

// ReadServers reads the user's list of MCP servers, which need not exist. If the agent has several,
// it is the one that has sledmesh's server.
func ReadServers(a agent.Agent) (*Servers, error) {
	paths, err := a.ServerFiles()
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if s, err := readServerFile(a, path); err == nil && s.entry() != nil {
			return s, nil
		}
	}
	return readServerFile(a, paths[0])
}

func readServerFile(a agent.Agent, path string) (*Servers, error) {
	var file *File
	var err error
	if a.Name == agent.Codex {
		file, err = readTOML(path)
	} else {
		file, err = readJSON(path, blankJSON)
	}
	if err != nil {
		return nil, err
	}
	return &Servers{File: file, agent: a}, nil
}

// listKey is the key under which the file lists servers.
func (s *Servers) listKey() string {
	switch s.agent.Name {
	case agent.Codex:
		return tomlServers
	case agent.Opencode:
		return "mcp"
	}
	return "mcpServers"
}

// entry returns the fields of the server that has sledmesh's name, or nil.
func (s *Servers) entry() map[string]any {
	if s.agent.Name == agent.Codex {
		return tomlEntry(s.text)
	}
	var fields map[string]any
	_ = json.Unmarshal([]byte(s.document().root().member(s.listKey()).member(agent.ServerName).Raw), &fields)
	return fields
}

// commandLine returns the program and arguments of an entry. opencode keeps them all under "command".
func commandLine(entry map[string]any) []string {
	var words []string
	for _, field := range []any{entry["command"], entry["args"]} {
		items, isList := field.([]any)
		if !isList && field != nil {
			items = []any{field}
		}
		for _, item := range items {
			words = append(words, fmt.Sprint(item))
		}
	}
	return words
}

// Registered returns the command of sledmesh's server, if the file lists it.
func (s *Servers) Registered() (Command, bool) {
	words := commandLine(s.entry())
	verb := slices.Index(words, "mcp")
	if verb < 1 || !isSledctl(words[0]) {
		return Command{}, false
	}
	c := Command{Program: words[0]}
	for _, word := range slices.Delete(words, verb, verb+1)[1:] {
		if last := len(c.Flags) - 1; last >= 0 && !strings.HasPrefix(word, "-") {
			c.Flags[last] += "=" + word // The flag was written as two words.
		} else {
			c.Flags = append(c.Flags, word)
		}
	}
	return c, true
}

// Register makes the file list sledmesh's server. If it is listed already, only its command changes.
func (s *Servers) Register(c Command) error {
	entry := s.entry()
	if _, ours := s.Registered(); entry != nil && !ours {
		return fmt.Errorf("%s has a server named %s that does not run \"sledctl mcp\"", s.Path, agent.ServerName)
	}
	words := c.ServerArgs()
	if slices.Equal(commandLine(entry), words) {
		return nil
	}
	fields := map[string]any{"command": words[0], "args": words[1:]}
	switch s.agent.Name {
	case agent.Claude:
		fields["type"] = "stdio"
	case agent.Opencode:
		fields = map[string]any{"type": "local", "command": words}
	case agent.Copilot:
		fields["type"] = "local"
		fields["tools"] = []string{"*"}
	}
	for name, value := range entry {
		if name != "command" && name != "args" {
			fields[name] = value
		}
	}
	return s.setEntry(fields)
}

// Unregister removes sledmesh's server. Another program's server of the same name stays.
func (s *Servers) Unregister() error {
	if _, ours := s.Registered(); !ours {
		return nil
	}
	return s.setEntry(nil)
}

// setEntry replaces the entry, or with nil removes it.
func (s *Servers) setEntry(fields map[string]any) error {
	set := s.setJSONEntry
	if s.agent.Name == agent.Codex {
		set = s.setTOMLEntry
	}
	if err := set(fields); err != nil {
		return fmt.Errorf("%s: %w", s.Path, err)
	}
	return nil
}

func (s *Servers) setJSONEntry(fields map[string]any) error {
	doc := s.document()
	list := doc.root().member(s.listKey())
	if old := list.member(agent.ServerName); old.Exists() {
		if err := s.setDocument(doc.removeNested(doc.root(), list, old)); err != nil {
			return err
		}
		return s.setJSONEntry(fields)
	}
	switch {
	case fields == nil:
		return nil
	case !list.Exists():
		return s.setDocument(doc.add(doc.root(), s.listKey(), map[string]any{agent.ServerName: fields}))
	case !list.IsObject():
		return fmt.Errorf("%q is not an object", s.listKey())
	}
	return s.setDocument(doc.add(list, agent.ServerName, fields))
}
