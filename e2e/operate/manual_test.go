package operate

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// step is a line "MACHINE$ COMMAND" or "$ COMMAND" of a console block, with the output shown under it.
type step struct {
	machine, command string
	output           []string
}

func stepsOf(page string) (steps []step) {
	prompt := regexp.MustCompile(`^([a-z]*)\$ (.*)`)
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)\n```").FindAllStringSubmatch(page, -1) {
		for line := range strings.SplitSeq(block[1], "\n") {
			if m := prompt.FindStringSubmatch(line); m != nil {
				steps = append(steps, step{machine: m[1], command: m[2]})
			} else {
				steps[len(steps)-1].output = append(steps[len(steps)-1].output, line)
			}
		}
	}
	return steps
}

// varying is what stands for any text within a line: "...", a time, or the random end of a message's id.
var varying = regexp.MustCompile(`\.\.\.|\d{4}-\d\d-\d\dT[\d:]{8}Z|-[0-9a-f]{4}\b`)

// pattern matches the output shown.
func (s step) pattern() *regexp.Regexp {
	fixed := varying.Split(strings.Join(s.output, "\n"), -1)
	for i := range fixed {
		fixed[i] = regexp.QuoteMeta(fixed[i])
	}
	text := regexp.MustCompile(` +`).ReplaceAllString(strings.Join(fixed, `.*`), ` +`)
	return regexp.MustCompile(`\A` + text + `\n\z`)
}

// check compares a command's result with the page, which may leave out standard error.
func (s step) check(r harness.Result) error {
	const claimRefused = 3
	if r.Err != nil && r.Status != claimRefused {
		return r.Err
	}
	if shown := s.pattern(); !shown.MatchString(r.Stdout) && !shown.MatchString(r.Stdout+r.Stderr) {
		return fmt.Errorf("it printed:\n%s%sand the page shows:\n%s", r.Stdout, r.Stderr, strings.Join(s.output, "\n"))
	}
	return nil
}

// machine is a home directory and a block of ports on loopback.
type machine struct {
	env  []string
	node *harness.Process
}

func readPage(t *testing.T, path string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(harness.Root(t), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestTheCommandsOfTheManualDoWhatItShows(t *testing.T) {
	sled := step{command: "sledd --name alpha &"}
	checkout := step{command: "git init -q; git remote add origin https://forge.example/acme/web"}
	for path, before := range map[string][]step{
		"README.md": {sled}, "docs/events.md": {sled}, "docs/work.md": {sled, checkout}, "docs/operations.md": nil,
	} {
		t.Run(filepath.Base(path), func(t *testing.T) {
			steps := stepsOf(readPage(t, path))
			if len(steps) < 5 {
				t.Fatalf("found only %d commands", len(steps))
			}
			runSteps(t, append(before, steps...))
		})
	}
}

// runSteps gives the page's machines one directory, so that no file needs copying, and
// makes each of its addresses loopback.
func runSteps(t *testing.T, steps []step) {
	dir, machines := t.TempDir(), map[string]*machine{}
	addresses := regexp.MustCompile(`\b\d+\.\d+\.\d+\.\d+\b`)
	for _, s := range steps {
		m := machines[s.machine]
		if m == nil {
			port := harness.FreePort(t)
			m = &machine{env: []string{
				"HOME=" + t.TempDir(), "PATH=" + harness.BinDir(t) + ":" + os.Getenv("PATH"),
				fmt.Sprint("SLEDMESH_PORT=", port), "SLEDMESH_ADDR=" + harness.Loopback(port),
			}}
			machines[s.machine] = m
		}
		line := addresses.ReplaceAllString(s.command, "127.0.0.1")
		command := harness.Command{Args: []string{"sh", "-ec", line}, Dir: dir, Env: m.env}
		switch {
		case strings.HasSuffix(line, " &"):
			command.Args[2] = "exec " + strings.TrimSuffix(line, " &")
			m.node = command.Start(t)
			m.node.WaitLog("msg=ready")
		case line == "kill %%; wait":
			m.node.Signal(syscall.SIGTERM)
			if status := m.node.Wait(); status != 0 {
				t.Fatalf("%s's node stopped with status %d", s.machine, status)
			}
		case len(s.output) == 0:
			command.Must(t)
		default:
			// What is shown may take a moment to replicate.
			harness.Eventually(t, s.machine+"$ "+s.command, func() error { return s.check(command.Run()) })
		}
	}
}

// anchorsOf returns the names by which GitHub lets a link point at the headings of a page.
func anchorsOf(page string) (anchors []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestEachLinkOfTheManualLeadsToAFileAndAHeading(t *testing.T) {
	root := os.DirFS(harness.Root(t))
	pages, err := fs.Glob(root, "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	relativeLink := regexp.MustCompile(`\]\(([^:#)]*)(?:#([^)]*))?\)`)
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md") {
		for _, link := range relativeLink.FindAllStringSubmatch(readPage(t, page), -1) {
			target, anchor := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(anchorsOf(readPage(t, target)), anchor) {
				t.Errorf("%s: %s has no heading #%s", page, target, anchor)
			}
		}
	}
}
