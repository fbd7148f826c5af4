package repo

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// longestRemembered bounds how long a change goes unnoticed that is in no file that git has read, such as a
	// new ~/.gitconfig.
	longestRemembered = time.Hour
	// clockTick is more than the step of a file's time. A file that is newer may change again and look the same.
	clockTick = 20 * time.Millisecond
)

// Cache remembers what git has said of a folder, for as long as the files that git read stay as they were.
// Running git takes longer than all the rest of a hook.
type Cache struct {
	// Dir is the folder of the cache's files. If it is "", nothing is remembered.
	Dir string
	// Env holds the variables with which git would run. Only those that begin with GIT_ matter.
	Env []string
}

// answer is one file of a cache.
type answer struct {
	Repo    Repo
	Time    time.Time
	Sources []source
}

// source is a file that an answer depends on. Its numbers are zero if it does not exist.
type source struct {
	Path           string
	Size, Modified int64
}

func sourceAt(path string) source {
	info, err := os.Stat(path)
	if err != nil {
		return source{Path: path}
	}
	return source{path, info.Size(), info.ModTime().UnixNano()}
}

// Known returns the checkout that holds dir, if that can be told without git. Its Root is "" if there is none.
func (c Cache) Known(dir string) (r Repo, known bool) {
	if slices.ContainsFunc(c.Env, movesTheCheckout) {
		return Repo{}, false
	}
	top := Top(dir)
	if top == "" || c.Dir == "" {
		return Repo{}, top == ""
	}
	var a answer
	data, _ := os.ReadFile(c.file(dir))
	if json.Unmarshal(data, &a) != nil || a.Repo.Root != top || time.Since(a.Time).Abs() > longestRemembered ||
		slices.ContainsFunc(a.Sources, func(s source) bool { return s != sourceAt(s.Path) }) {
		return Repo{}, false
	}
	return a.Repo, true
}

func movesTheCheckout(variable string) bool {
	return strings.HasPrefix(variable, "GIT_DIR=") || strings.HasPrefix(variable, "GIT_WORK_TREE=")
}

// Find is like the function Find, but runs git only if the checkout is not known.
func (c Cache) Find(ctx context.Context, dir string) (Repo, error) {
	if r, known := c.Known(dir); known {
		return r, r.Err()
	}
	a := answer{Time: time.Now()}
	r, paths, err := find(ctx, dir)
	if err != nil || c.Dir == "" || len(paths) == 0 {
		return r, err
	}
	a.Repo = r
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		s := sourceAt(path)
		if s.Modified > a.Time.Add(-clockTick).UnixNano() {
			return r, nil // git may have read it before the change
		}
		a.Sources = append(a.Sources, s)
	}
	if data, err := json.Marshal(a); err == nil {
		_ = os.WriteFile(c.file(dir), data, 0o600) // Without it, git is asked again.
	}
	return r, nil
}

func (c Cache) file(dir string) string {
	key := []byte(dir)
	for _, variable := range slices.Sorted(slices.Values(c.Env)) {
		if strings.HasPrefix(variable, "GIT_") {
			key = append(append(key, 0), variable...)
		}
	}
	return filepath.Join(c.Dir, fmt.Sprintf("checkout-%.16x.json", sha256.Sum256(key)))
}

// Top returns the nearest folder at or above a path that has a .git, or "". It does not run git.
func Top(path string) string {
	for path = withoutLinks(path); ; path = filepath.Dir(path) {
		if _, err := os.Lstat(filepath.Join(path, ".git")); err == nil {
			return path
		}
		if path == filepath.Dir(path) {
			return ""
		}
	}
}
