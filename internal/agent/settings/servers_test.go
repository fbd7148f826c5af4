package settings

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/agent"
)

// serversIn gives an agent a new home whose list of servers holds text, and reads that list.
func serversIn(t *testing.T, a agent.Agent, text string) (*Servers, error) {
	t.Setenv("HOME", t.TempDir())
	for _, name := range []string{"CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME", "COPILOT_HOME"} {
		t.Setenv(name, "")
	}
	paths, err := a.ServerFiles()
	if err == nil {
		err = os.MkdirAll(filepath.Dir(paths[0]), 0o700)
	}
	if err == nil {
		err = os.WriteFile(paths[0], []byte(text), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return ReadServers(a)
}

var tomlFiles = map[string]string{
	"empty":         "",
	"only space":    "\ufeff\r\n",
	"no last break": `model = "x"`,
	"Windows":       "\ufeffmodel = \"x\"\r\n\r\n[tui]\r\n",
	"other servers": "[mcp_servers]\n[mcp_servers.other] # mine\ncommand = 'x'\nargs = [\n  [\"a\"]\n]\n\n# last\n",
}

func TestUnregisterUndoesRegisterToTheByte(t *testing.T) {
	older := command(`/it's "here"/sledctl`, "--addr=a:1")
	newer := command("/é/sledctl", `--token-file=C:\x`)
	for _, a := range agent.All {
		files := settingsFiles
		if a.Name == agent.Codex {
			files = tomlFiles
		}
		for name, original := range files {
			t.Run(a.Name+"/"+name, func(t *testing.T) {
				s, err := serversIn(t, a, original)
				if err != nil {
					t.Fatal(err)
				}
				for _, want := range []Command{older, newer} {
					err := s.Register(want)
					if got, _ := s.Registered(); err != nil || !reflect.DeepEqual(got, want) {
						t.Errorf("got %v, %v from\n%s", got, err, s.Text())
					}
				}
				if err := s.Save(); err != nil {
					t.Fatal(err)
				}
				s, err = ReadServers(a)
				if err == nil {
					err = errors.Join(s.Unregister(), s.Save())
				}
				if err != nil {
					t.Fatal(err)
				}
				if got, err := os.ReadFile(s.Path); err != nil || string(got) != original {
					t.Errorf("got %q, %v; want %q", got, err, original)
				}
			})
		}
	}
}

func TestTOMLThatCannotBeEditedAsTextIsRefused(t *testing.T) {
	codex, _ := agent.Named(agent.Codex)
	for text, want := range map[string]string{
		"model = ":         "not valid TOML",
		"mcp_servers = {}": "edit it by hand",
		"[mcp_servers]\nsledmesh = { command = 'sledctl', args = ['mcp'] }": "edit it by hand",
		"text = '''\n[mcp_servers.sledmesh]\n'''\n":                         "edit it by hand",
	} {
		s, err := serversIn(t, codex, text)
		if err == nil {
			err = s.Register(command("/new/sledctl"))
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
