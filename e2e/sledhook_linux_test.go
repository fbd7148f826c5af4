package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

const promptInput = `{"session_id":"s","cwd":"/","hook_event_name":"UserPromptSubmit"}`

// hooked is a node with news, and a session whose hook is sledhook.
type hooked struct {
	*testing.T
	node *harness.Node
	env  []string
}

func newHooked(t *testing.T) hooked {
	t.Parallel()
	node := harness.Start(t, harness.Options{Name: "alpha", Port: harness.FreePort(t)})
	var events strings.Builder
	for i := range 60 { // Their lines take more than a page.
		fmt.Fprintf(&events, `{"story":"story-%d-%s","to":"qa"}`+"\n", i, strings.Repeat("x", 50))
	}
	load := node.Sledctl("import", "-")
	load.Stdin = events.String()
	load.Must(t)
	return hooked{t, node, []string{
		"XDG_CACHE_HOME=" + t.TempDir(), "SLEDMESH_ADDR=" + node.GRPC,
		"SLEDMESH_HOOK_MAX_BYTES=9000", "SLEDMESH_HOOK_TIME_LIMIT=2s",
	}}
}

// expect runs the hook, which must print one object that holds text, or nothing if text is "".
func (h hooked) expect(text string) {
	h.Helper()
	out := harness.Command{Args: []string{harness.Bin(h, "sledhook"), "claude"}, Env: h.env, Stdin: promptInput}.Must(h)
	if text == "" && out != "" || text != "" && (!json.Valid([]byte(out)) || !strings.Contains(out, text)) {
		h.Fatalf("want %q, got %q", text, out)
	}
}

// startPrinting returns a hook that is stuck in the middle of its answer, until finish reads the rest.
func (h hooked) startPrinting() (hook *exec.Cmd, finish func() (whole bool)) {
	r, w, err := os.Pipe()
	if err == nil {
		_, err = unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, 4096)
	}
	if err != nil || os.Getpagesize() > 4096 {
		h.Skip("a pipe cannot be made small:", err)
	}
	hook = exec.CommandContext(h.Context(), harness.Bin(h, "sledhook"), "claude")
	hook.Env, hook.Stdin, hook.Stdout = harness.Environ(h.env...), strings.NewReader(promptInput), w
	first := make([]byte, 1)
	if err := hook.Start(); err != nil {
		h.Fatal(err)
	}
	w.Close()
	if _, err := r.Read(first); err != nil {
		h.Fatal(err)
	}
	if children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", hook.Process.Pid)); len(children) > 0 {
		h.Fatal("sledctl is answering")
	}
	return hook, func() bool {
		defer r.Close()
		rest, _ := io.ReadAll(r)
		return json.Valid(append(first, rest...))
	}
}

func TestASledhookThatIsKilledBeforeItHasPrintedLosesNothing(t *testing.T) {
	h := newHooked(t)
	hook, finish := h.startPrinting()
	_ = hook.Process.Kill()
	if hook.Wait() == nil || finish() {
		t.Fatal("the hook finished")
	}
	h.expect("story-59")
	h.expect("")
}

func TestASledhookWhoseOutputIsNotReadEndsAndLosesNothing(t *testing.T) {
	h := newHooked(t)
	hook, finish := h.startPrinting()
	if err := hook.Wait(); err != nil || finish() {
		t.Fatalf("the hook ended with %v, or printed all", err)
	}
	h.expect("story-59")
}

func TestANodeThatIsKilledDuringAHookLeavesOneAnswerAndASocketThatDoesNoHarm(t *testing.T) {
	h := newHooked(t)
	hook, finish := h.startPrinting()
	h.node.Kill()
	if !finish() || hook.Wait() != nil {
		t.Fatal("the hook failed, or did not print one object")
	}
	h.expect("connection refused")
	h.expect("")
	h.node.Start()
	h.expect("story-59") // It was never marked as told.
	h.expect("")
}

func TestANodeThatFreezesDuringAHookIsReportedOnceAndLosesNothing(t *testing.T) {
	h := newHooked(t)
	hook, finish := h.startPrinting()
	h.node.Pause() // It holds the session's lock.
	if !finish() || hook.Wait() != nil {
		t.Fatal("the hook failed, or did not print one object")
	}
	h.expect("did not answer in the time")
	h.expect("")
	h.node.Resume()
	h.node.Ctl("log", "after", "--to", "qa")
	h.expect("alpha after")
	h.expect("")
}
