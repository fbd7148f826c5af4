package settings

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/agent"
)

var claude = agent.All[0]

const theirs = `{"matcher": "", "hooks": [{"type": "command", "command": "other hook claude && echo <hi>"}]}`

var settingsFiles = map[string]string{
	"empty object": "{}",
	"compact":      `{"model":"opus","big":12345678901234567890,"hooks":{"UserPromptSubmit":[` + theirs + `]}}`,
	"no hooks":     "{\n    \"z\": 1.50,\n    \"a\": \"\\u00e9\"\n}\n",
	"empty hooks":  "{\n  \"hooks\": {}\n}\n",
	"empty event":  "{\n  \"hooks\": {\n    \"SessionStart\": []\n  }\n}\n",
	"other hooks":  "{\n\t\"hooks\": {\n\t\t\"SessionStart\": [\n\t\t\t" + theirs + "\n\t\t],\n\t\t\"Stop\": [" + theirs + "]\n\t},\n\t\"x\": null\n}",
	"Windows":      "\ufeff{\r\n  \"model\": \"opus\"\r\n}\r\n",
	"comments":     "// mine {\n{\n  /* \"hooks\": 1, */\n  \"url\": \"http://x\", // why\n  \"a\": [1,], // last\n}\n",
	"only comment": "{\n  // nothing yet\n}\n",
	"empty file":   "",
	"only space":   "\ufeff\r\n",
	"no settings":  blankJSON,
	"open objects": "{\n  \"hooks\": { },\n  \"mcp\": {\n  },\n  \"mcpServers\": {\n  }\n}\n",
	"open list":    "{\n  \"hooks\": {\n    \"SessionStart\": [\n    ]\n  }\n}\n",
}

func edit(t *testing.T, file string, change func(*Hooks) error) *Hooks {
	t.Helper()
	s, err := ReadHooks(claude, file)
	if err == nil {
		err = change(s)
	}
	if err == nil {
		err = s.Save()
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func command(program string, flags ...string) Command { return Command{Program: program, Flags: flags} }

func install(c Command, midTurn bool) func(*Hooks) error {
	return func(s *Hooks) error { return s.Install(c, midTurn) }
}

// eventsOf reads a file as an agent would, and returns the events that run command.
func eventsOf(t *testing.T, s *Hooks, command string) (events []string) {
	t.Helper()
	var parsed struct {
		Hooks map[string][]struct {
			Hooks []struct{ Type, Command string }
		}
	}
	if err := json.Unmarshal([]byte(s.document().plain), &parsed); err != nil {
		t.Fatal(err)
	}
	for event, groups := range parsed.Hooks {
		for _, group := range groups {
			for _, hook := range group.Hooks {
				if hook.Type == "command" && hook.Command == command {
					events = append(events, event)
				}
			}
		}
	}
	slices.Sort(events)
	return events
}

func TestInstallMergesAndRepeatsAndUninstallRestoresEveryByte(t *testing.T) {
	for name, original := range settingsFiles {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "settings.json")
			if err := os.WriteFile(file, []byte(original), 0o640); err != nil {
				t.Fatal(err)
			}
			older, newer := command("/it's here/sledctl", "--wake"), command("sledctl", "--scope=sleds:a; label:X")
			s := edit(t, file, install(older, true))
			if got := eventsOf(t, s, older.HookLine(claude)); !slices.Equal(got, []string{"PostToolBatch", "PreToolUse", "SessionEnd", "SessionStart", "Stop", "UserPromptSubmit"}) {
				t.Errorf("hooked %v in\n%s", got, s.Text())
			}
			if json.Valid([]byte(original)) && !json.Valid([]byte(s.Text())) {
				t.Errorf("no longer strict JSON:\n%s", s.Text())
			}
			if got := s.Entries()[0].Program; got != "/it's here/sledctl" {
				t.Errorf("the program is %q", got)
			}
			if edit(t, file, install(older, true)).Changed() {
				t.Error("a second install changed the file")
			}
			s = edit(t, file, install(newer, false))
			if got := eventsOf(t, s, newer.HookLine(claude)); len(s.Entries()) != 5 || !slices.Equal(got, []string{"PreToolUse", "SessionEnd", "SessionStart", "Stop", "UserPromptSubmit"}) {
				t.Errorf("after new flags:\n%s", s.Text())
			}
			edit(t, file, (*Hooks).Uninstall)
			if got, _ := os.ReadFile(file); string(got) != original {
				t.Errorf("got  %q\nwant %q", got, original)
			}
			if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o640 {
				t.Errorf("the mode changed: %v, %v", info, err)
			}
		})
	}
}

func TestInstallWidensAHookThatSawOnlyItsOwnTools(t *testing.T) {
	file := filepath.Join(t.TempDir(), "settings.json")
	const narrow = `{"hooks":{"PreToolUse":[{"matcher":"mcp__sledmesh__.*","hooks":[{"command":"sledctl hook claude || true"}]}]}}`
	if err := os.WriteFile(file, []byte(narrow), 0o600); err != nil {
		t.Fatal(err)
	}
	if s := edit(t, file, install(command("sledctl"), false)); strings.Contains(s.Text(), "matcher") || len(s.Entries()) != 5 {
		t.Errorf("got %s", s.Text())
	}
}

func TestUninstallKeepsWhatWasAddedAroundTheHooks(t *testing.T) {
	const ours, other = `{"command":"X=1 \"/opt/my tools/sledctl\" --addr h:1 hook claude"}`, `{"command":"echo sledctl hook claude"}`
	for before, want := range map[string]string{
		`{"hooks":{"A":[{"hooks":[` + ours + `,` + other + `]}]}}`:                      `{"hooks":{"A":[{"hooks":[` + other + `]}]}}`,
		`{ "hooks": { "A": [ {"hooks":[` + ours + `]} ] }, "b": 1 }`:                    `{ "b": 1 }`,
		`{"hooks":{"A":[` + theirs + ", // mine\n" + `{"hooks":[` + ours + "]}]}}":      `{"hooks":{"A":[` + theirs + " // mine\n]}}",
		`{"hooks":{"A":[{"hooks":[{"command":"sledctl hook codex"}]}],"enabled":true}}`: `{"hooks":{"A":[{"hooks":[{"command":"sledctl hook codex"}]}],"enabled":true}}`,
	} {
		file := filepath.Join(t.TempDir(), "settings.json")
		if err := os.WriteFile(file, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := edit(t, file, (*Hooks).Uninstall).Text(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestOnlyACommandThatIsWhollyTheHookIsRemoved(t *testing.T) {
	for line, ours := range map[string]bool{
		"sledctl hook claude":                                         true,
		"sledhook claude":                                             true,
		`X=1 '/a b/sledhook.exe' claude --wake || true`:               true,
		"sledhook codex":                                              false,
		"not-sledhook claude":                                         false,
		"sledhook claude; ./check.sh":                                 false,
		` "$HOME/bin/sledctl" hook claude --scope "a;b"||true `:       true,
		command("sledctl", "--scope=it's; a|b #`c`").HookLine(claude): true,
		"sledctl hook claude || true; ./scripts/check.sh":             false,
		"sledctl hook claude || true\n./check.sh":                     false,
		"sledctl hook claude\n./check.sh":                             false,
		"sledctl hook claude && ./check.sh":                           false,
		"sledctl hook claude || ./check.sh":                           false,
		"sledctl hook claude | tee log":                               false,
		"sledctl hook claude >>log":                                   false,
		"./check.sh;sledctl hook claude":                              false,
		"X=1;./check.sh sledctl hook claude":                          false,
	} {
		for _, change := range []func(*Hooks) error{(*Hooks).Uninstall, install(command("/new/sledctl"), false)} {
			file := filepath.Join(t.TempDir(), "settings.json")
			quoted, _ := json.Marshal(line)
			if err := os.WriteFile(file, []byte(`{"hooks":{"SessionStart":[{"hooks":[{"type":"command","command":`+string(quoted)+`}]}]}}`), 0o600); err != nil {
				t.Fatal(err)
			}
			if s := edit(t, file, change); (len(eventsOf(t, s, line)) == 0) != ours {
				t.Errorf("%q became %s", line, s.Text())
			}
		}
	}
}

func TestUninstallRemovesAFileThatInstallMade(t *testing.T) {
	file := filepath.Join(t.TempDir(), ".claude", "settings.json")
	edit(t, file, install(command("sledctl"), false))
	edit(t, file, (*Hooks).Uninstall)
	if left, err := os.ReadDir(filepath.Dir(file)); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestALinkedSettingsFileStaysALink(t *testing.T) {
	target, link := filepath.Join(t.TempDir(), "dotfile"), filepath.Join(t.TempDir(), "settings.json")
	if err := os.WriteFile(target, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	s := edit(t, link, install(command("sledctl"), false))
	if got, _ := os.ReadFile(target); string(got) != s.Text() || len(s.Entries()) != 5 {
		t.Errorf("the target holds %s", got)
	}
}

func TestSettingsThatMakeNoSenseAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"a\": 1\n\"b\": 2}":           "line 3 is not valid JSON",
		`{"a":`:                            "line 1 is not valid JSON",
		`[]`:                               "not a JSON object",
		`null`:                             "not a JSON object",
		`{"hooks":[]}`:                     `"hooks" is not an object`,
		`{"hooks":{"SessionStart":"run"}}`: `"hooks.SessionStart" is not a list`,
	} {
		file := filepath.Join(t.TempDir(), "settings.json")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		s, err := ReadHooks(claude, file)
		if err == nil {
			err = install(command("sledctl"), false)(s)
		}
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), file) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestTheCommandPassesTextThroughAShellAndSurvivesAMissingProgram(t *testing.T) {
	const flag = "--scope=story:it's $HOME `echo x`; label:* \"q\" \\"
	out, err := exec.Command("sh", "-c", "printf '%s\\n' "+command("/a b/sledctl", flag).HookLine(claude)).Output()
	if want := "/a b/sledctl\nhook\nclaude\n" + flag + "\n"; err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
	if err := exec.Command("sh", "-c", command(filepath.Join(t.TempDir(), "sledctl")).HookLine(claude)).Run(); err != nil {
		t.Errorf("with the program gone: %v", err)
	}
}
