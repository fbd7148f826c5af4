package operate

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// step is a line "MACHINE$ COMMAND" of a console block, with the output shown under it.
type step struct {
	machine, command string
	output           []string
}

func stepsOf(page string) (steps []step) {
	prompt := regexp.MustCompile(`^([a-z]+)\$ (.*)`)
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

// pattern matches the output shown, in which "..." stands for any text within a line.
func (s step) pattern() *regexp.Regexp {
	text := regexp.QuoteMeta(strings.Join(s.output, "\n"))
	text = regexp.MustCompile(` +`).ReplaceAllString(strings.ReplaceAll(text, `\.\.\.`, `.*`), ` +`)
	return regexp.MustCompile(`\A` + text + `\n\z`)
}

// machine is a home directory and a block of ports on loopback.
type machine struct {
	env  []string
	node *harness.Process
}

// The page's machines share one directory here, so no file needs copying, and
// each of its addresses is loopback.
func TestTheCommandsOfTheOperationsPageDoWhatItShows(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "operations.md"))
	if err != nil {
		t.Fatal(err)
	}
	steps := stepsOf(string(page))
	if len(steps) < 20 {
		t.Fatalf("found only %d commands", len(steps))
	}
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
			harness.Eventually(t, s.machine+"$ "+s.command, func() error {
				if out := command.Must(t); !s.pattern().MatchString(out) {
					return fmt.Errorf("it printed:\n%sand the page shows:\n%s", out, strings.Join(s.output, "\n"))
				}
				return nil
			})
		}
	}
}
