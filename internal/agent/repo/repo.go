// Package repo asks git which repository a folder is in, and turns paths into those that claims use.
package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// maxHops is how many clones of local clones are followed to find a repository's origin.
const maxHops = 4

// Repo is one checkout of a repository.
type Repo struct {
	// Root is the checkout's top folder, without links.
	Root string
	// Name is the same in all clones and worktrees. It is the origin's address, such as
	// "github.com/acme/web", or else the first commit. "git config sledmesh.repository" replaces it.
	Name string
	// Branch is empty if no branch is checked out.
	Branch string
	// Project is "git config sledmesh.project".
	Project string
}

// ErrNone says that a folder is in no git checkout, or that git is not installed.
var ErrNone = errors.New("this folder is not in a git repository")

// Err returns ErrNone for the zero Repo.
func (r Repo) Err() error {
	if r.Root == "" {
		return ErrNone
	}
	return nil
}

// Find returns the checkout that holds dir.
func Find(ctx context.Context, dir string) (Repo, error) {
	r, _, err := find(ctx, dir)
	return r, err
}

// find also returns the files that the answer depends on, or none if it cannot tell.
func find(ctx context.Context, dir string) (r Repo, sources []string, err error) {
	var gitDir string
	var asked sync.WaitGroup
	asked.Go(func() { r.Root = filepath.FromSlash(git(ctx, dir, "rev-parse", "--show-toplevel")) })
	asked.Go(func() { r.Branch = git(ctx, dir, "branch", "--show-current") })
	asked.Go(func() { gitDir = git(ctx, dir, "rev-parse", "--absolute-git-dir") })
	config := readConfig(ctx, dir)
	asked.Wait()
	if r.Root == "" {
		return Repo{}, nil, cmp.Or(ctx.Err(), ErrNone)
	}
	r.Project = config.project
	r.Name = config.name(ctx, r.Root, maxHops, &sources)
	own := []string{"HEAD", "reftable/tables.list", "config.worktree"}
	if r.Name == "" {
		commit, _, _ := strings.Cut(git(ctx, dir, "rev-list", "--max-parents=0", "--first-parent", "HEAD"), "\n")
		r.Name = "commit:" + commit[:min(len(commit), 16)]
		own = append(own, "logs/HEAD")
	}
	if r.Name == "commit:" { // it has no commit yet, and so no clone
		r.Name = r.Root
		return r, nil, ctx.Err()
	}
	if gitDir == "" || len(sources) == 0 { // a run of git has failed
		return r, nil, ctx.Err()
	}
	for _, name := range own {
		sources = append(sources, filepath.Join(gitDir, name))
	}
	return r, sources, ctx.Err()
}

// from returns a path that may be relative to dir.
func from(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// Project returns "git config sledmesh.project" as it is set for dir, or "".
func Project(ctx context.Context, dir string) string { return readConfig(ctx, dir).project }

// git returns a command's output, or "" if it fails.
func git(ctx context.Context, dir string, args ...string) string {
	out, err := exec.CommandContext(ctx, "git", append([]string{"-C", dir}, args...)...).Output()
	if err != nil {
		return ""
	}
	return strings.TrimSuffix(string(out), "\n")
}

type config struct {
	project, repository, remote string
	// files hold the settings. A relative path starts at the repository's top.
	files []string
}

func readConfig(ctx context.Context, dir string) (c config) {
	fields := strings.Split(git(ctx, dir, "config", "--null", "--show-origin", "--list"), "\x00")
	for ; len(fields) >= 2; fields = fields[2:] {
		if file, ok := strings.CutPrefix(fields[0], "file:"); ok {
			c.files = append(c.files, file)
		}
		switch key, value, _ := strings.Cut(fields[1], "\n"); {
		case key == "sledmesh.project":
			c.project = value
		case key == "sledmesh.repository":
			c.repository = value
		case key == "remote.origin.url",
			c.remote == "" && strings.HasPrefix(key, "remote.") && strings.HasSuffix(key, ".url"):
			c.remote = value
		}
	}
	return c
}

// scpAddress matches an address such as git@github.com:acme/web.git. One letter is a Windows drive.
var scpAddress = regexp.MustCompile(`^(?:[^@/]+@)?([^@:/]{2,}):(.*)$`)

// name returns what the settings of the repository in dir call it, or "". It adds their files to sources.
func (c config) name(ctx context.Context, dir string, hops int, sources *[]string) string {
	for _, file := range c.files {
		*sources = append(*sources, from(dir, file))
	}
	if c.repository != "" || c.remote == "" {
		return c.repository
	}
	host, path := "", c.remote
	if address, err := url.Parse(c.remote); err == nil && strings.Contains(c.remote, "://") {
		host, path = address.Hostname(), address.Path // and never its password
	} else if strings.Contains(c.remote, "://") {
		return ""
	} else if parts := scpAddress.FindStringSubmatch(c.remote); parts != nil {
		host, path = parts[1], parts[2]
	}
	if host != "" {
		return strings.ToLower(host + "/" + strings.TrimSuffix(strings.Trim(path, "/"), ".git"))
	}
	if hops == 0 {
		return ""
	}
	path = from(dir, path)
	return readConfig(ctx, path).name(ctx, path, hops-1, sources)
}

// Path returns a file's path from the root, with slashes. A relative one starts at dir. The file need not exist.
func (r Repo) Path(dir, file string) (string, error) {
	full := file
	if !filepath.IsAbs(file) {
		full = filepath.Join(withoutLinks(dir), file)
	}
	within, err := filepath.Rel(r.Root, withoutLinks(filepath.Clean(full)))
	if err != nil || !filepath.IsLocal(within) {
		return "", fmt.Errorf("%q is outside the repository %s", file, r.Root)
	}
	return filepath.ToSlash(within), nil
}

// withoutLinks resolves the links in the part of a path that exists.
func withoutLinks(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	parent := filepath.Dir(path)
	if parent == path {
		return path
	}
	return filepath.Join(withoutLinks(parent), filepath.Base(path))
}

var globSyntax = regexp.MustCompile(`[*?\[\]{}\\]`)

// Glob is Path for a glob as a person types it. A folder covers all below it. The part that names
// something on disk is no pattern, even if it has brackets, as "app/[id]/*.tsx" may.
func (r Repo) Glob(dir, typed string) (string, error) {
	if strings.TrimSpace(typed) == "" {
		return "", errors.New("a path is empty")
	}
	glob, err := r.Path(dir, typed)
	if err != nil {
		return "", err
	}
	parts := strings.Split(glob, "/")
	isFolder := strings.HasSuffix(typed, "/")
	onDisk := r.Root
	for i, part := range parts {
		onDisk = filepath.Join(onDisk, part)
		info, err := os.Stat(onDisk)
		if err != nil {
			break
		}
		parts[i] = globSyntax.ReplaceAllString(part, `\$0`)
		isFolder = isFolder || i == len(parts)-1 && info.IsDir()
	}
	if isFolder {
		parts = append(parts, "**")
	}
	return strings.TrimPrefix(strings.Join(parts, "/"), "./"), nil
}
