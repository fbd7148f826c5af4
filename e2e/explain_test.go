package e2e

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestAStartThatFailsIsExplainedInOneLineWithTheRemedy(t *testing.T) {
	s, other := newSecured(t), newSecured(t)
	inviter := harness.Start(t, harness.Options{Name: "inviter"})
	invite := inviter.Invite() // for one sled: no failure below may use it up
	gone := harness.Start(t, harness.Options{Name: "gone", Port: harness.FreePort(t)})
	orphan := gone.Invite()
	gone.Stop()
	taken := harness.FreePort(t)
	holder, err := net.Listen("tcp", harness.Loopback(taken+1))
	s.ok(err)
	defer holder.Close()
	s.ok(os.WriteFile(other.admin, []byte("my notes\n"), 0o600))
	key := s.read(s.key)
	keyLine := strings.Split(key, "\n")[1]

	for name, c := range map[string]struct {
		harness.Options
		cause, remedy string
	}{
		"a misspelt flag":        {harness.Options{Args: []string{"--prot", "1"}}, "unknown flag --prot", `"--port"`},
		"a bad value":            {harness.Options{Args: []string{"--log-level", "loud"}}, "--log-level", "see sledd --help"},
		"a bad variable":         {harness.Options{Env: []string{"SLEDMESH_MAX_STREAMS=many"}}, "SLEDMESH_MAX_STREAMS", "see sledd --help"},
		"a limit of zero":        {harness.Options{Args: []string{"--max-connections", "0"}}, "--max-connections", "must be 1 to"},
		"a URL for a host":       {harness.Options{Args: []string{"--allow-host", "https://a.example"}}, "is no host name", "no scheme"},
		"a bare invite":          {harness.Options{Args: []string{invite}}, "unexpected argument sled1_...", "see sledd --help"},
		"an invite for a file":   {harness.Options{Args: []string{"--join-file", invite}}, "--join-file", "takes a file's name"},
		"a cut invite":           {harness.Options{Join: invite[:50]}, "is not an invite", "copy the whole line"},
		"a taken port":           {harness.Options{Port: taken}, harness.Loopback(taken+1) + ": bind: address already in use", "choose others with --port"},
		"a taken directory":      {harness.Options{Dir: inviter.Dir}, "in use by another process", "choose another with --data"},
		"an unreachable inviter": {harness.Options{Join: orphan}, "cannot reach the inviter at " + gone.Peers, "check that it is running"},
		"an unreachable address": {harness.Options{Join: invite, Args: []string{"--advertise", harness.Loopback(gone.Port)}}, "cannot reach this node at " + gone.Peers, "set --cluster-host and --advertise"},
		"a network, no TLS":      {harness.Options{Join: invite, Args: []string{"--api-host", "0.0.0.0", "--admin-token-file", s.admin}}, "open the API to the network", "add --tls-cert-file"},
		"a network, no tokens":   {harness.Options{Args: s.tlsFlags("--api-host", "0.0.0.0")}, "the cluster has no token", "add --admin-token-file"},
		"half of TLS":            {harness.Options{Args: []string{"--tls-cert-file", s.cert}}, "--tls-key-file", "give both"},
		"another's key":          {harness.Options{Args: []string{"--tls-cert-file", s.cert, "--tls-key-file", other.key}}, "does not match", "a PEM certificate and its unencrypted key"},
		"a key for its file":     {harness.Options{Args: []string{"--tls-cert-file", s.cert, "--tls-key-file", key}}, "--tls-key-file needs a value", "see sledd --help"},
		"a key in a variable":    {harness.Options{Env: []string{"SLEDMESH_TLS_CERT_FILE=" + s.cert, "SLEDMESH_TLS_KEY_FILE=" + key}}, "--tls-key-file", "not its contents"},
		"a key for a chain":      {harness.Options{Args: []string{"--tls-cert-file=" + key, "--tls-key-file", s.key}}, "--tls-cert-file", "not its contents"},
		"a secret for its file":  {harness.Options{Args: []string{"--github-secret-file", keyLine}}, "--github-secret-file", "not its contents"},
		"some other file":        {harness.Options{Args: []string{"--admin-token-file", other.admin}}, "something other than one token", "name a new file"},
	} {
		t.Run(name, func(t *testing.T) {
			r := harness.New(t, c.Options).Command().Run()
			if r.Status < 1 || r.Stdout != "" || strings.Count(r.Stderr, "\n") != 1 || strings.Contains(r.Stderr, invite[:40]) || strings.Contains(r.Stderr, keyLine) ||
				!strings.Contains(r.Stderr, c.cause) || !strings.Contains(r.Stderr, c.remedy) {
				t.Errorf("status %d: %s%s", r.Status, r.Stdout, r.Stderr)
			}
		})
	}
	if s.read(other.admin) != "my notes" {
		t.Error("the other file was overwritten")
	}
	harness.Start(t, harness.Options{Name: "alpha", Join: invite})
}
