package containers

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/e2e/internal/expect"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestComposeConvergesAfterACutAndAdoptsASledLive(t *testing.T) {
	harness.Require(t, "SLEDMESH_TEST_DOCKER")
	c := newCompose(t)
	c.command("build").Must(t)
	atEnd(t, c.command("--profile", "extra", "down", "--volumes"))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.command("logs", "--tail", "40").Run().Stdout)
		}
	})
	healthy := func(name string) member {
		t.Helper()
		m := member{t, name, docker(t, "ps", "--all", "--quiet",
			"--filter", "label=com.docker.compose.project="+c.name, "--filter", "label=com.docker.compose.service="+name)}
		harness.Eventually(t, name+" to be healthy", func() error {
			if health := m.inspect("{{.State.Health.Status}} {{json .State.Health.Log}}"); !strings.HasPrefix(health, "healthy") {
				return fmt.Errorf("it is %s", health)
			}
			return nil
		})
		return m
	}

	c.command("up", "--build", "-d").Must(t)
	gateway, alpha, beta, gamma := healthy("gateway"), healthy("alpha"), healthy("beta"), healthy("gamma")
	converge(t, gateway, alpha, beta, gamma)
	if user := alpha.inspect("{{.Config.User}}"); user != "65532:65532" {
		t.Errorf("a sled runs as %q", user)
	}
	const bindings = "{{range .HostConfig.PortBindings}}{{range .}}{{.HostIp}} {{end}}{{end}}"
	if got := gateway.inspect(bindings) + alpha.inspect(bindings); got != "127.0.0.1 127.0.0.1" {
		t.Errorf("ports are published on %q, want the gateway's two on loopback", got)
	}
	checkFromTheHost(t, c.port, c.name)

	expect.Log(alpha, "before")
	converge(t, gateway, alpha, beta, gamma)
	expect.Told(t, gateway, "s", "alpha before")

	network := c.name + "_default"
	docker(t, "network", "disconnect", network, gamma.id)
	expect.Down(t, gateway, "gamma")
	expect.Log(gamma, "cut-off")
	expect.Log(beta, "connected")
	converge(t, gateway, alpha, beta)
	expect.Told(t, gateway, "s", "beta connected")
	expect.Told(t, gamma, "lonely", "alpha before", "gamma cut-off")

	docker(t, "network", "connect", "--alias", "gamma", network, gamma.id)
	converge(t, gateway, alpha, beta, gamma)
	expect.Told(t, gateway, "s", "gamma cut-off")
	expect.Told(t, gamma, "lonely", "beta connected")

	started := gateway.inspect("{{.State.StartedAt}}")
	c.command("up", "-d", "delta").Must(t)
	delta := healthy("delta")
	expect.Log(delta, "newcomer")
	converge(t, gateway, alpha, beta, gamma, delta)
	expect.Told(t, gateway, "s", "delta newcomer")
	if gateway.inspect("{{.State.StartedAt}}") != started {
		t.Error("adding a sled restarted the gateway")
	}

	// New containers find everything in the volumes.
	c.command("--profile", "extra", "down").Must(t)
	c.command("up", "-d").Must(t)
	gateway, alpha, beta, gamma = healthy("gateway"), healthy("alpha"), healthy("beta"), healthy("gamma")
	converge(t, gateway, alpha, beta, gamma)
	expect.Told(t, gateway, "s")
	expect.Told(t, beta, "new", "alpha before", "beta connected", "gamma cut-off", "delta newcomer")
}

func checkFromTheHost(t *testing.T, port int, version string) {
	c, err := client.New([]string{harness.Loopback(port)}, client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if node, err := c.Node(t.Context()); err != nil || node.GetRole() != pb.Role_ROLE_GATEWAY || node.GetVersion() != version {
		t.Errorf("the published gRPC port answers %v, %v", node, err)
	}
	resp, err := http.Get("http://" + harness.Loopback(port+1) + "/v1/sleds")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		t.Errorf("the published HTTP port answers %s", resp.Status)
	}
}
