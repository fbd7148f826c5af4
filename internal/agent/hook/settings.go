package hook

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/platform/atomicfile"
)

// newFile is what a missing file is taken to hold. Save removes a file that comes back to it.
const newFile = "{\n}\n"

// Settings is an agent's settings file. Changes reach the disk with Save.
type Settings struct {
	agent    Agent
	path     string
	original string
	doc      document
}

// Entry is one sledmesh hook in a file.
type Entry struct {
	Event, Command string
	// Program is the sledctl that Command runs.
	Program string
	// Shared says that Command does more than run the hook. It is the person's, and is never removed.
	Shared bool

	// path leads from the root through hooks, the event, the group and its list, to the hook.
	path [6]value
}

// ReadSettings reads a file, which need not exist. It may hold comments.
func ReadSettings(agent Agent, file string) (*Settings, error) {
	data, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	s := &Settings{agent: agent, path: file, original: string(data)}
	if strings.Trim(s.original, space+byteOrderMark) == "" {
		s.original = newFile
	}
	if s.doc, err = parseDocument(s.original); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return s, nil
}

// shellWord matches one word of a command, with no operator or comment outside its quotes.
const shellWord = `(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|<>()#\x60])+`

var (
	plainWord = regexp.MustCompile(`^[\w@%+:,./=-]+$`)
	// hookCommand matches variables, a program, any flags, "hook" and an agent.
	hookCommand = regexp.MustCompile(`^\s*(?:\w+=\S*\s+)*((?:'[^']*'|"[^"]*"|\\.|[^\s'"\\;&|])+)\s+(?:-[^;&|]*?\s)?hook\s+(\w+)`)
	// loneCommand matches the whole of one simple command, and the "|| true" that Command adds.
	loneCommand = regexp.MustCompile(`^\s*` + shellWord + `(?:[ \t]+` + shellWord + `)*(?:[ \t]*\|\|[ \t]*true)?\s*$`)
	quoting     = strings.NewReplacer(`\'`, `'`, `'`, ``, `"`, ``, `\ `, ` `)
)

// Command returns the shell command for a hook. Whatever becomes of the program, it exits 0.
func (a Agent) Command(program string, flags ...string) string {
	words := append([]string{filepath.ToSlash(program), "hook", a.Name}, flags...)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ") + " || true"
}

// program returns the sledctl that a command runs as this agent's hook, or "".
func (a Agent) program(command string) string {
	m := hookCommand.FindStringSubmatch(command)
	if m == nil || m[2] != a.Name || !strings.Contains(path.Base(m[1]), "sledctl") {
		return ""
	}
	return quoting.Replace(m[1])
}

// Entries returns the file's sledmesh hooks.
func (s *Settings) Entries() (entries []Entry) {
	root := s.doc.root()
	hooks := root.member("hooks")
	for _, event := range hooks.children() {
		for _, group := range event.children() {
			list := group.member("hooks")
			for _, hook := range list.children() {
				command := hook.member("command").Str
				if program := s.agent.program(command); program != "" {
					entries = append(entries, Entry{event.key, command, program, !loneCommand.MatchString(command), [...]value{root, hooks, event, group, list, hook}})
				}
			}
		}
	}
	return entries
}

// Install leaves the file with one hook, command, on each of the events, and no other sledmesh hook.
// A shared entry stays, and counts as its event's hook.
func (s *Settings) Install(command string, events []string) error {
	if len(events) > 0 && s.agent.program(command) == "" {
		return errors.New(`this program's name must contain "sledctl", by which its hooks are found again`)
	}
	// A hook that is right stays as it is, with any change that the person made to it.
	missing := slices.DeleteFunc(slices.Clone(events), func(event string) bool {
		return slices.ContainsFunc(s.Entries(), func(e Entry) bool { return e.Shared && e.Event == event })
	})
	// Going backwards undoes add exactly, and keeps the earlier entries' numbers.
	for n := len(s.Entries()) - 1; n >= 0; n-- {
		e := s.Entries()[n]
		if e.Shared {
			continue
		}
		if i := slices.Index(missing, e.Event); i >= 0 && e.Command == command {
			missing = slices.Delete(missing, i, i+1)
		} else if err := s.remove(e); err != nil {
			return err
		}
	}
	for _, event := range missing {
		if err := s.add(event, command); err != nil {
			return fmt.Errorf("%s: %w", s.path, err)
		}
	}
	return nil
}

func (s *Settings) add(event, command string) (err error) {
	type hook struct {
		Type    string `json:"type"`
		Command string `json:"command"`
		Timeout int    `json:"timeout"`
	}
	group := map[string][]hook{"hooks": {{"command", command, s.agent.timeout}}}
	root := s.doc.root()
	hooks := root.member("hooks")
	switch groups := hooks.member(event); {
	case !hooks.Exists():
		s.doc, err = s.doc.add(root, "hooks", map[string][]any{event: {group}})
	case !hooks.IsObject():
		err = errors.New(`"hooks" is not an object`)
	case !groups.Exists():
		s.doc, err = s.doc.add(hooks, event, []any{group})
	case !groups.IsArray():
		err = fmt.Errorf(`"hooks.%s" is not a list`, event)
	default:
		s.doc, err = s.doc.add(groups, "", group)
	}
	return err
}

// Uninstall removes the file's sledmesh hooks, but for shared ones, and what only they needed.
func (s *Settings) Uninstall() error { return s.Install("", nil) }

func (s *Settings) remove(e Entry) (err error) {
	const group, list, hook = 3, 4, 5
	at := hook
	if len(e.path[list].children()) == 1 {
		for at = group; at > 1 && s.doc.emptied(e.path[at-1], e.path[at]); {
			at--
		}
	}
	if s.doc, err = s.doc.remove(e.path[at-1], e.path[at]); err != nil {
		return fmt.Errorf("%s: cannot take the %s hook out, so delete it by hand: without it, %w", s.path, e.Event, err)
	}
	return nil
}

// Changed reports whether there is anything to save.
func (s *Settings) Changed() bool { return s.doc.text != s.original }

// Text returns the file as Save would write it.
func (s *Settings) Text() string { return s.doc.text }

// Save replaces the file in one step, and keeps its mode.
func (s *Settings) Save() error {
	if !s.Changed() {
		return nil
	}
	if info, err := os.Lstat(s.path); err == nil && info.Mode().IsRegular() && s.doc.text == newFile {
		return os.Remove(s.path)
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(s.path); err == nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(s.path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(s.path, mode, func(w io.Writer) error {
		_, err := io.WriteString(w, s.doc.text)
		return err
	})
}
