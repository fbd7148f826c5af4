package hook

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/sledmesh/sledmesh/internal/agent"
)

const keepStateFor = 30 * 24 * time.Hour

// stateDir is a folder in the user's cache.
//
// Its files make a hook quieter and more exact. A hook works without them, so errors in
// reading and writing them are dropped.
type stateDir struct {
	// path is "" if there can be no folder.
	path string
	// until, if set, is the end of the call's time. sledctl exits then. A node goes on, so a call that
	// was stuck there must give up its lock, and must not write over what later calls have saved.
	until time.Time
}

// StateDir returns the folder in which hooks keep their files, or "" if the user has no cache.
func StateDir() string {
	cache, _ := os.UserCacheDir()
	return stateDirIn(cache)
}

func stateDirIn(cache string) string {
	if cache == "" {
		return ""
	}
	return filepath.Join(cache, "sledmesh", "hooks")
}

func (c Call) makeStateDir() stateDir {
	if dir := stateDirIn(c.Process.Cache); dir != "" && os.MkdirAll(dir, 0o700) == nil {
		return stateDir{path: dir}
	}
	return stateDir{}
}

func (s stateDir) file(name string) string {
	if s.path == "" {
		return ""
	}
	return filepath.Join(s.path, name)
}

// write sets a file's length last, because ext4 starts a write to the disk when a file is emptied and filled again.
func (s stateDir) write(name string, data []byte) (written bool) {
	if !s.until.IsZero() && time.Now().After(s.until) {
		return false
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return false
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Truncate(int64(len(data))), file.Close()) == nil
}

func (s stateDir) sessionFile(session, suffix string) string {
	return s.file(fmt.Sprintf("session-%.16x.%s", sha256.Sum256([]byte(session)), suffix))
}

// lock waits until the session's other hooks have finished. It reports busy if ctx ended first.
func (s stateDir) lock(ctx context.Context, session string) (unlock func(), busy bool) {
	lock := flock.New(s.sessionFile(session, "lock"))
	held, err := lock.TryLock()
	if !held && err == nil {
		held, _ = lock.TryLockContext(ctx, 2*time.Millisecond)
		busy = !held
	}
	overdue := time.AfterFunc(time.Until(s.until), func() { _ = lock.Unlock() })
	return func() { overdue.Stop(); _ = lock.Unlock() }, busy
}

func (s stateDir) load(session string) *memory {
	var m memory
	if data, err := os.ReadFile(s.sessionFile(session, "json")); err == nil {
		m.decode(data)
	}
	if m.Readers == nil {
		m.Readers = map[string]*reader{}
	}
	maps.DeleteFunc(m.Readers, func(_ string, r *reader) bool { return r == nil })
	return &m
}

func (s stateDir) save(session string, m *memory) (saved bool) {
	data, err := json.Marshal(m)
	return err == nil && s.write(s.sessionFile(session, "json"), data)
}

// conversationOf returns the conversation of a subagent whose parent may be another subagent, and
// remembers it for the subagent's own children.
func (s stateDir) conversationOf(subagent, parent string) string {
	above, _ := os.ReadFile(s.sessionFile(parent, "conversation"))
	conversation, file := cmp.Or(string(above), parent), s.sessionFile(subagent, "conversation")
	if _, err := os.Stat(file); err != nil {
		s.write(file, []byte(conversation))
	}
	return conversation
}

func (s stateDir) recordSuccess(a agent.Agent) { s.record(a.Name+".success", "") }

func (s stateDir) recordFailure(a agent.Agent, cause string) { s.record(a.Name+".failure", cause) }

// record writes a file whose modification time says when something happened. It sets that time
// itself, because the system's own is too coarse to order a failure and a success.
func (s stateDir) record(name, text string) {
	now := time.Now()
	if s.write(s.file(name), []byte(text)) {
		_ = os.Chtimes(s.file(name), now, now)
	}
}

// History is how an agent's hooks have fared on this machine.
type History struct {
	LastSuccess, LastFailure time.Time
	// Failure is the cause of the last failure.
	Failure string
}

// HistoryOf returns how an agent's hooks have fared.
func HistoryOf(a agent.Agent) History {
	var h History
	s := stateDir{path: StateDir()}
	if info, err := os.Stat(s.file(a.Name + ".success")); err == nil {
		h.LastSuccess = info.ModTime()
	}
	if info, err := os.Stat(s.file(a.Name + ".failure")); err == nil {
		cause, _ := os.ReadFile(s.file(a.Name + ".failure"))
		h.LastFailure = info.ModTime()
		h.Failure = string(cause)
	}
	return h
}

// prune removes the files of old sessions, once a day.
func (s stateDir) prune() {
	info, err := os.Stat(s.file("pruned"))
	if s.path == "" || err == nil && time.Since(info.ModTime()) < 24*time.Hour {
		return
	}
	entries, _ := os.ReadDir(s.path)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > keepStateFor {
			_ = os.Remove(s.file(entry.Name()))
		}
	}
	s.record("pruned", "")
}
