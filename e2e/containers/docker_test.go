// Package containers tests docker-compose.yml and the image. It needs a Docker
// engine, and SLEDMESH_TEST_DOCKER=1 switches it on. The image is built on
// SLEDMESH_TEST_GO_IMAGE, or else on a stand-in from scripts/base-image.
package containers

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

const buildTimeout = 15 * time.Minute

func uniqueName() string { return "sledmesh-test-" + strings.ToLower(rand.Text()[:8]) }

func dockerCommand(args ...string) harness.Command {
	return harness.Command{Args: append([]string{"docker"}, args...), Timeout: 5 * time.Minute}
}

func docker(t *testing.T, args ...string) string {
	t.Helper()
	return strings.TrimSpace(dockerCommand(args...).Must(t))
}

// atEnd runs a command when the test ends.
func atEnd(t *testing.T, c harness.Command) {
	t.Cleanup(func() {
		if r := c.Run(); r.Err != nil {
			t.Errorf("clean up: %v", r.Err)
		}
	})
}

// compose is the checkout's docker-compose.yml, under names and ports of its own.
type compose struct {
	name, root, override string // name is the project, its image, and the version built
	port                 int
}

// override adds a base for the build, and keeps the lookups of a sled that is
// cut off from leaving Docker's own resolver.
const override = `
services:
  gateway: {build: {context: ., args: {GO_IMAGE: %q, VERSION: %q}}, dns: 127.0.0.1}
  alpha: {dns: 127.0.0.1}
  beta: {dns: 127.0.0.1}
  gamma: {dns: 127.0.0.1}
  delta: {dns: 127.0.0.1}
`

func newCompose(t *testing.T) *compose {
	c := &compose{name: uniqueName(), root: harness.Root(t), override: filepath.Join(t.TempDir(), "override.yml"), port: harness.FreePort(t)}
	base := os.Getenv("SLEDMESH_TEST_GO_IMAGE")
	if base == "" {
		base = c.name + "-base"
		harness.Command{Args: []string{"scripts/base-image", base}, Dir: c.root, Timeout: buildTimeout}.Must(t)
		atEnd(t, dockerCommand("rmi", base))
	}
	if err := os.WriteFile(c.override, fmt.Appendf(nil, override, base, c.name), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		// The build stage is left as an image with no name.
		stages := docker(t, "images", "--quiet", "--filter", "dangling=true", "--filter", "label=sledmesh.build="+c.name)
		docker(t, append([]string{"rmi", c.name}, strings.Fields(stages)...)...)
	})
	return c
}

func (c *compose) command(args ...string) harness.Command {
	program := []string{"docker", "compose"}
	if _, err := exec.LookPath("docker-compose"); err == nil {
		program = []string{"docker-compose"}
	}
	return harness.Command{
		Args: slices.Concat(program, []string{"-p", c.name, "-f", "docker-compose.yml", "-f", c.override}, args),
		Env:  []string{"SLEDMESH_IMAGE=" + c.name, fmt.Sprint("SLEDMESH_GRPC_PORT=", c.port), fmt.Sprint("SLEDMESH_HTTP_PORT=", c.port+1)},
		Dir:  c.root, Timeout: buildTimeout,
	}
}

// member is a node in a container.
type member struct {
	t        *testing.T
	name, id string
}

func (m member) sledctl(args ...string) harness.Command {
	return dockerCommand(append([]string{"exec", m.id, "sledctl"}, args...)...)
}

func (m member) Ctl(args ...string) string {
	m.t.Helper()
	return m.sledctl(args...).Must(m.t)
}

func (m member) inspect(format string) string {
	m.t.Helper()
	return docker(m.t, "inspect", "--format", format, m.id)
}

func converge(t *testing.T, members ...member) {
	t.Helper()
	harness.Eventually(t, "the containers to converge", func() error {
		views := map[string]string{}
		for _, m := range members {
			r := m.sledctl("--json", "sleds").Run()
			if r.Err != nil {
				return r.Err
			}
			views[m.name] = r.Stdout
		}
		return harness.Agree(views)
	})
}
