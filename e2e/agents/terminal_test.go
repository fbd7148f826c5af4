//go:build linux

package agents

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// terminal is a window in which an agent runs as it does for a person. It is a tmux server of the test's own.
type terminal struct {
	*machine
	socket string
	// pid is the program's process, and that of its group.
	pid int
}

// openTerminal runs a program until owner ends.
func (m *machine) openTerminal(owner *testing.T, args ...string) *terminal {
	term := &terminal{machine: m, socket: filepath.Join(owner.TempDir(), "tmux")}
	m.command("tmux", "-S", term.socket, "-f", os.DevNull, "-D").Start(owner)
	harness.Eventually(m, "tmux to listen", func() error {
		_, err := os.Stat(term.socket)
		return err
	})
	term.tmux("set-option", "-g", "remain-on-exit", "on")
	window := []string{"new-session", "-d", "-x", "160", "-y", "60", "-P", "-F", "#{pane_pid}", "--"}
	pid, err := strconv.Atoi(strings.TrimSpace(term.tmux(append(window, args...)...)))
	if err != nil {
		m.Fatal(err)
	}
	term.pid = pid
	owner.Cleanup(term.kill)
	return term
}

// kill ends the program with no chance to run a hook.
func (term *terminal) kill() {
	if term.pid != 0 {
		_ = syscall.Kill(-term.pid, syscall.SIGKILL)
		term.pid = 0
	}
}

func (term *terminal) tmux(args ...string) string {
	term.Helper()
	return term.command(append([]string{"tmux", "-S", term.socket}, args...)...).Must(term)
}

// until waits for a condition. If it never holds, the failure shows the screen.
func (term *terminal) until(what string, holds func(screen string) bool) {
	term.Helper()
	harness.Eventually(term, what, func() error {
		screen := term.tmux("capture-pane", "-p")
		if !holds(screen) {
			return errors.New("the screen is:\n" + strings.TrimSpace(screen))
		}
		return nil
	})
}

func (term *terminal) await(text string) {
	term.Helper()
	term.until(fmt.Sprintf("%q on the screen", text), func(screen string) bool { return strings.Contains(screen, text) })
}

// enter types a line, and presses Enter until it has been taken. One press may not do: an agent
// can take it for part of a paste, or use it to complete a command's name.
func (term *terminal) enter(line string, taken func(screen string) bool) {
	term.Helper()
	term.tmux("send-keys", "-l", line)
	term.await(line)
	pressed := time.Now()
	term.until(fmt.Sprintf("%q to be taken", line), func(screen string) bool {
		if taken(screen) {
			return true
		}
		if time.Since(pressed) > time.Second/2 {
			term.tmux("send-keys", "Enter")
			pressed = time.Now()
		}
		return false
	})
}
