package e2e

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

// secured is the files of a node with TLS and tokens.
type secured struct {
	t                *testing.T
	cert, key, admin string
}

func newSecured(t *testing.T) secured {
	dir := t.TempDir()
	s := secured{t, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), filepath.Join(dir, "admin.token")}
	s.renew()
	return s
}

func (s secured) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s secured) read(file string) string {
	s.t.Helper()
	text, err := os.ReadFile(file)
	s.ok(err)
	return strings.TrimSpace(string(text))
}

// renew writes a new self-signed certificate for 127.0.0.1.
func (s secured) renew() {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	s.ok(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	s.ok(err)
	s.ok(os.WriteFile(s.cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	s.ok(os.WriteFile(s.key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

func (s secured) tlsFlags(more ...string) []string {
	return append([]string{"--tls-cert-file", s.cert, "--tls-key-file", s.key}, more...)
}

func (s secured) ctl(n *harness.Node, token string, args ...string) harness.Command {
	c := n.Sledctl(append([]string{"--tls-ca", s.cert}, args...)...)
	c.Args[2], c.Env = harness.Loopback(n.Port), []string{"SLEDMESH_TOKEN=" + token}
	return c
}

func (s secured) line(n *harness.Node, token string, args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(s.ctl(n, token, args...).Must(s.t))
}

func (s secured) get(n *harness.Node, token, path string) (int, string) {
	s.t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.read(s.cert)))
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, "https://"+harness.Loopback(n.Port+1)+path, nil)
	s.ok(err)
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}).RoundTrip(req)
	s.ok(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	s.ok(err)
	return resp.StatusCode, string(body)
}

func (s secured) refused(c harness.Command, words string) string {
	s.t.Helper()
	r := c.Run()
	if r.Status < 1 || !strings.Contains(r.Stderr, words) {
		s.t.Errorf("%q: want a failure with %q; got %+v", c.Args[1:], words, r)
	}
	return r.Stderr
}

func TestAClusterOnTheNetworkIsRunWithTokensOverTLSAndKeepsItsSecrets(t *testing.T) {
	s := newSecured(t)
	inviteFile := filepath.Join(filepath.Dir(s.admin), "invite")
	for _, file := range []string{s.admin, inviteFile} {
		s.ok(os.WriteFile(file, nil, 0o644)) // as "touch" leaves it
	}
	exposed := s.tlsFlags("--api-host", "0.0.0.0", "--log-level", "debug")
	gateway := harness.Start(t, harness.Options{
		Name: "gateway", Gateway: true, Port: harness.FreePort(t), Args: slices.Concat(exposed, []string{"--admin-token-file", s.admin, "--invite-file", inviteFile, "--pprof"}),
	})
	admin := s.read(s.admin)
	invite := s.line(gateway, admin, "invite", "--ttl", "5m")
	alpha := harness.Start(t, harness.Options{Name: "alpha", Port: harness.FreePort(t), Join: invite, Args: exposed}) // the cluster's tokens are enough

	agent := s.line(gateway, admin, "token", "create", "agent", "--role", "write", "--sleds", "alpha")
	s.line(gateway, admin, "log", "hidden", "--from", "a", "--to", "b", "--event", "E")
	harness.Eventually(t, "alpha knows the token", func() error { return s.ctl(alpha, agent, "sleds").Run().Err })
	s.line(alpha, agent, "log", "shown", "--from", "a", "--to", "b", "--event", "E")
	if block := s.line(alpha, agent, "context", "s"); !strings.Contains(block, "shown") || strings.Contains(block, "hidden") {
		t.Errorf("the limited token was told\n%s", block)
	}
	tokens, invites := s.line(alpha, admin, "token", "list"), s.line(alpha, admin, "invite", "list")
	usedUp := regexp.MustCompile(`(\w+) +gateway +used-up +1/1`).FindStringSubmatch(invites)
	if !regexp.MustCompile(`agent +write +alpha`).MatchString(tokens) || usedUp == nil {
		t.Fatalf("%s\n%s", tokens, invites)
	}
	s.line(alpha, admin, "invite", "revoke", usedUp[1])
	if !strings.Contains(s.line(alpha, admin, "invite", "list"), "revoked") {
		t.Error("the invite is not listed as revoked")
	}
	shown := tokens + invites +
		s.refused(s.ctl(gateway, "", "sleds"), "SLEDMESH_TOKEN") +
		s.refused(s.ctl(gateway, agent, "invite"), "needs the role admin") +
		s.refused(s.ctl(gateway, invite, "sleds"), "this is an invite") +
		s.refused(s.ctl(gateway, admin, "token", "revoke", agent), "token list") +
		s.refused(s.ctl(gateway, admin, "invite", "revoke", invite), "invite list") +
		s.refused(s.ctl(gateway, admin, "token", "create", "--role", "read", "--sleds", ""), "--sleds is empty") +
		s.refused(s.ctl(gateway, admin, "sleds", agent), "unexpected argument") +
		s.refused(s.ctl(gateway, admin, "join", agent), "is not an invite") +
		s.refused(harness.Command{Args: []string{harness.Bin(t, "sledctl"), "--addr", harness.Loopback(gateway.Port), "sleds"}}, "--tls")

	follower := s.ctl(alpha, agent, "events", "--follow").Start(t)
	harness.Eventually(t, "the watch is open", func() error {
		if _, metrics := s.get(alpha, admin, "/metrics"); !strings.Contains(metrics, "\nsledmesh_streams 1\n") {
			return io.EOF
		}
		return nil
	})
	s.line(gateway, admin, "token", "revoke", "agent")
	if status := follower.Wait(); status != 1 || !strings.Contains(follower.Logs(), "was revoked") {
		t.Errorf("the watch ended with %d: %s", status, follower.Logs())
	}

	s.renew() // which every call below trusts alone
	for _, c := range []struct {
		n           *harness.Node
		token, path string
		want        int
	}{
		{gateway, "", "/healthz", 200}, {gateway, "", "/readyz", 200}, {gateway, "", "/metrics", 401}, {gateway, admin, "/metrics", 200},
		{gateway, admin, "/debug/pprof/goroutine?debug=2", 200}, {gateway, admin, "/debug/pprof/cmdline", 404}, {alpha, admin, "/debug/pprof/goroutine", 404},
	} {
		code, body := s.get(c.n, c.token, c.path)
		shown += body
		if code != c.want {
			t.Errorf("%s of %s: %d %.200s", c.path, c.n.Name, code, body)
		}
	}
	s.line(gateway, admin, "retire", "alpha")
	harness.Eventually(t, "a retired sled is healthy and not ready", func() error {
		healthy, _ := s.get(alpha, "", "/healthz")
		if ready, why := s.get(alpha, "", "/readyz"); healthy != 200 || ready != 503 || !strings.Contains(why, "retired") {
			return fmt.Errorf("%d, %d %s", healthy, ready, why)
		}
		return nil
	})

	gateway.Stop()
	alpha.Stop()
	secrets := []string{admin, agent, invite, s.read(inviteFile), strings.Split(s.read(s.key), "\n")[1]}
	holdsSecret := func(text []byte) bool {
		return slices.ContainsFunc(secrets, func(secret string) bool { return bytes.Contains(text, []byte(secret[10:])) })
	}
	shown += gateway.Logs() + alpha.Logs()
	if holdsSecret([]byte(shown)) {
		t.Errorf("a secret is in\n%s", shown)
	}
	for _, root := range []string{gateway.Dir, alpha.Dir, s.admin, inviteFile} {
		s.ok(filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			s.ok(err)
			if info.Mode()&0o077 != 0 || path != root && !info.IsDir() && holdsSecret([]byte(s.read(path))) {
				t.Errorf("%s has the mode %v, or holds a secret", path, info.Mode())
			}
			return nil
		}))
	}
}

func TestAnInstalledHookWorksOverTLSWithAToken(t *testing.T) {
	s, home := newSecured(t), t.TempDir()
	n := harness.Start(t, harness.Options{Name: "alpha", Port: harness.FreePort(t), Args: s.tlsFlags("--admin-token-file", s.admin)})
	token := s.read(s.admin)
	s.line(n, token, "log", "guarded", "--to", "qa")
	install := s.ctl(n, token, "hook", "install", "claude")
	install.Env = append(install.Env, "HOME="+home, "XDG_CACHE_HOME="+home, "CLAUDE_CONFIG_DIR="+home)
	install.Must(t)
	command := gjson.Get(s.read(filepath.Join(home, "settings.json")), "hooks.SessionStart.0.hooks.0.command").Str

	sessions := 0
	harness.Eventually(t, "the hook tells of the event", func() error { // on a busy machine it may run out of time
		sessions++
		input := fmt.Sprintf(`{"session_id":"s%d","hook_event_name":"SessionStart"}`, sessions)
		out := harness.Command{Args: []string{"sh", "-c", command}, Env: install.Env, Stdin: input}.Must(t)
		if !strings.Contains(gjson.Get(out, "hookSpecificOutput.additionalContext").Str, "guarded") {
			return fmt.Errorf("%s printed %q", command, out)
		}
		return nil
	})
}

func TestRevokingTheLastTokenOpensNothingAndARestartMakesAnother(t *testing.T) {
	s := newSecured(t)
	n := harness.Start(t, harness.Options{Name: "alpha", Port: harness.FreePort(t), Args: s.tlsFlags("--admin-token-file", s.admin)})
	first := s.read(s.admin)
	n.Restart()
	if s.read(s.admin) != first {
		t.Error("a restart replaced a working token")
	}
	rows := strings.Split(s.line(n, first, "token", "list"), "\n")
	s.line(n, first, "token", "revoke", strings.Fields(rows[1])[0])
	s.refused(s.ctl(n, "", "sleds"), "needs a token")

	db := filepath.Join(n.Dir, "db")
	s.ok(os.Chmod(db, 0o755)) // as a careless copy leaves it
	n.Args = []string{"--api-host", "0.0.0.0", "--insecure", "--admin-token-file", s.admin}
	n.Restart()
	n.GRPC = harness.Loopback(n.Port)
	n.WaitLog("without full protection")
	s.refused(n.Sledctl("sleds"), "needs a token")
	s.refused(n.Sledctl("--token", first, "sleds"), "revoked")
	n.Ctl("--token", s.read(s.admin), "sleds")
	if info, err := os.Stat(db); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the database has the mode %v (%v)", info.Mode(), err)
	}
}

func TestAlertRulesAndTheManualNameTheMetricsThatExist(t *testing.T) {
	s := newSecured(t)
	n := harness.Start(t, harness.Options{Name: "alpha", Port: harness.FreePort(t), Args: s.tlsFlags()})
	beta := harness.Start(t, harness.Options{Name: "beta", Join: s.line(n, "", "invite")})
	beta.Stop()
	var scrape string
	harness.Eventually(t, "beta is down", func() error {
		s.line(n, "", "sleds")
		_, scrape = s.get(n, "", "/metrics")
		if !strings.Contains(scrape, `sledmesh_peer_up{peer="beta"} 0`) {
			return io.EOF
		}
		return nil
	})
	if !strings.Contains(scrape, `sledmesh_calls_total{code="OK",method="CreateInvite"} 1`) {
		t.Error("the call is not counted")
	}

	uses := regexp.MustCompile(`(sledmesh_\w+)(?:\{(\w+))?`).FindAllStringSubmatch(s.read("../examples/prometheus/alerts.yml"), -1)
	for _, use := range uses {
		series := `(?m)^` + use[1] + `[ {]`
		if label := use[2]; label != "" {
			series += `.*\b` + label + "="
		}
		if !regexp.MustCompile(series).MatchString(scrape) {
			t.Errorf("an alert uses %s, which no node has", use[0])
		}
	}
	names := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		slices.Sort(found)
		return found
	}
	served, documented := names(`# TYPE (sledmesh_\w+)`, scrape), names("(?m)^\\| `(sledmesh_\\w+)`", s.read("../docs/monitoring.md"))
	if len(uses) == 0 || !slices.Equal(served, documented) {
		t.Errorf("alerts use %d metrics; docs/monitoring.md needs a row for each that is served:\nserved     %v\ndocumented %v", len(uses), served, documented)
	}
}
