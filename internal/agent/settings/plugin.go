package settings

import (
	_ "embed" // for the plugin
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent"
)

// pluginTemplate is the plugin for opencode. It runs the hook as other agents do.
//
//go:embed opencode.js
var pluginTemplate string

// pluginConfig is the one line of the plugin that differs between installs.
type pluginConfig struct {
	Command []string `json:"command"`
	Events  []string `json:"events"`
}

var pluginConfigLine = regexp.MustCompile(`(?m)^const sledmesh = (\{.*\})`)

func pluginEntries(text string) []Entry {
	var config pluginConfig
	m := pluginConfigLine.FindStringSubmatch(text)
	if m == nil || json.Unmarshal([]byte(m[1]), &config) != nil {
		return nil
	}
	name := slices.Index(config.Command, agent.Opencode) // It follows "sledctl hook" or "sledhook".
	if name < 1 {
		return nil
	}
	command := commandOf(config.Command[0])
	command.Flags = config.Command[name+1:]
	var entries []Entry
	for _, event := range config.Events {
		entries = append(entries, Entry{Event: event, Command: command})
	}
	return entries
}

func (h *Hooks) installPlugin(c Command, events []string) error {
	if h.text != "" && len(h.Entries()) == 0 {
		return fmt.Errorf("%s is not a plugin that sledctl wrote; move it away", h.Path)
	}
	config, err := json.Marshal(pluginConfig{Command: c.HookArgs(h.agent), Events: events})
	if err != nil {
		return err
	}
	h.text = strings.Replace(pluginTemplate, "const sledmesh = {}", "const sledmesh = "+string(config), 1)
	return nil
}
