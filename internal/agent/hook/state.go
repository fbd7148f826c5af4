package hook

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// The files here only make a hook quieter and more exact. It works without them,
// so errors in reading and writing them are dropped.

const keepStateFor = 30 * 24 * time.Hour

// memory is what one call of a session's hook leaves for the next.
type memory struct {
	// Warned says that the person has been told of a failure, and nothing has worked since.
	Warned bool `json:"warned"`
	// OwesSnapshot says that the conversation has lost its history, and not been given a snapshot yet.
	OwesSnapshot bool      `json:"owes_snapshot"`
	LastSnapshot time.Time `json:"last_snapshot"`
	// Overran says that the backlog could not be read in a hook's time, so the next call skips it with a snapshot.
	Overran bool `json:"overran"`
	// Uncommitted is the cursor of a block that was printed.
	Uncommitted string `json:"uncommitted"`
}

// History is how an agent's hooks have fared on this machine.
type History struct {
	LastSuccess, LastFailure time.Time
	Failure                  string
}

// state is a directory in the user's cache, or "" if there can be none.
type state string

func findState() state {
	cache, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return state(filepath.Join(cache, "sledmesh", "hooks"))
}

func makeState() state {
	if s := findState(); s != "" && os.MkdirAll(string(s), 0o700) == nil {
		return s
	}
	return ""
}

func (s state) file(name string) string {
	if s == "" {
		return ""
	}
	return filepath.Join(string(s), name)
}

func (s state) sessionFile(session, suffix string) string {
	return s.file(fmt.Sprintf("session-%.16x.%s", sha256.Sum256([]byte(session)), suffix))
}

// lock waits for the session's other hooks. It is busy if ctx ended first.
func (s state) lock(ctx context.Context, session string) (unlock func(), busy bool) {
	lock := flock.New(s.sessionFile(session, "lock"))
	held, err := lock.TryLock()
	if !held && err == nil {
		held, _ = lock.TryLockContext(ctx, 2*time.Millisecond)
		busy = !held
	}
	return func() { _ = lock.Unlock() }, busy
}

func (s state) recall(session string) (m memory) {
	if data, err := os.ReadFile(s.sessionFile(session, "json")); err == nil {
		_ = json.Unmarshal(data, &m)
	}
	return m
}

func (s state) remember(session string, m memory) (saved bool) {
	data, err := json.Marshal(m)
	return err == nil && os.WriteFile(s.sessionFile(session, "json"), data, 0o600) == nil
}

func (s state) recordSuccess(a Agent) { s.record(a.Name+".success", "") }

func (s state) recordFailure(a Agent, cause string) { s.record(a.Name+".failure", cause) }

// record keeps a time, as the file's, and a text.
func (s state) record(name, text string) {
	now := time.Now()
	_ = os.WriteFile(s.file(name), []byte(text), 0o600)
	_ = os.Chtimes(s.file(name), now, now)
}

// History returns how the agent's hooks have fared.
func (a Agent) History() (h History) {
	s := findState()
	if info, err := os.Stat(s.file(a.Name + ".success")); err == nil {
		h.LastSuccess = info.ModTime()
	}
	if info, err := os.Stat(s.file(a.Name + ".failure")); err == nil {
		cause, _ := os.ReadFile(s.file(a.Name + ".failure"))
		h.LastFailure, h.Failure = info.ModTime(), string(cause)
	}
	return h
}

// prune removes the files of old sessions, once a day.
func (s state) prune() {
	if info, err := os.Stat(s.file("pruned")); s == "" || err == nil && time.Since(info.ModTime()) < 24*time.Hour {
		return
	}
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > keepStateFor {
			_ = os.Remove(s.file(entry.Name()))
		}
	}
	s.record("pruned", "")
}
