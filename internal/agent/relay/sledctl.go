package relay

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// spentVariable tells sledctl how much of the hook's time sledhook has used.
const spentVariable = "SLEDHOOK_SPENT"

// Spent returns how much of the hook's time had gone when sledhook started this process.
func Spent() time.Duration {
	spent, _ := time.ParseDuration(os.Getenv(spentVariable))
	return spent
}

// sledctl returns the command "sledctl hook", with the sledctl beside this program, or else the one on PATH.
func sledctl(args []string) *exec.Cmd {
	program := "sledctl"
	if self, err := os.Executable(); err == nil {
		if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), program)); err == nil {
			program = beside
		}
	}
	return exec.Command(program, append([]string{"hook"}, args...)...)
}

// runSledctl runs sledctl with the input that has been read and any that follows, and returns its exit status.
func runSledctl(args []string, read []byte, env ...string) int {
	cmd := sledctl(args)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), env...), os.Stdout, os.Stderr
	stdin, err := cmd.StdinPipe() // With cmd.Stdin, Run would wait for an input that may never end.
	if err != nil {
		return cannotRun(err)
	}
	go func() {
		defer stdin.Close()
		_, _ = io.Copy(stdin, io.MultiReader(bytes.NewReader(read), os.Stdin)) // sledctl reports a broken input
	}()
	if err := cmd.Run(); cmd.ProcessState == nil {
		return cannotRun(err)
	}
	return max(cmd.ProcessState.ExitCode(), 0)
}

// cannotRun returns 0, because a hook never fails a prompt.
func cannotRun(err error) int {
	fmt.Fprintf(os.Stderr, "sledhook: %v; put sledctl beside sledhook, or on PATH\n", err)
	return 0
}
