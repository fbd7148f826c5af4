//go:build unix

package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

func TestAStoryIsTakenBriefedAndHandedOver(t *testing.T) {
	t.Chdir(t.TempDir())
	cluster := nodetest.New(t, "alpha", "beta")
	alpha, beta := on(t, cluster.Node("alpha")), on(t, cluster.Node("beta"))
	alpha.ok("log", "42_login", "--project", "web", "--to", "backlog")
	alpha.ok("brief", "append", "42_login", "Use \x1b[31mcookies.", "--session", "lead")
	cluster.Converge()

	r := beta.try("next", "--stage", "backlog", "--to", "coding", "--session", "ann", "--ttl", "1d")
	equal(t, r, result{"web/42_login\n", "Brief of web/42_login, written by lead:\n  Use \\x1b[31mcookies.\n", 0})
	equal(t, alpha.try("next", "--stage", "backlog", "--session", "bob"), result{})
	for _, command := range []string{"claim", "release"} {
		r = alpha.try(command, "web/42_login", "--session", "bob")
		equal(t, r.code, 3)
		has(t, r.err, `session "ann" holds "web/42_login" until 20`)
	}
	has(t, alpha.ok("claims", "--json"), `{"claims":[{`, `"story":"42_login"`, `"session":"ann"`)

	has(t, alpha.ok("mail", "send", "story:42_login", "How far\nare you?", "--session", "bob"), "Queued mail alpha-2-")
	has(t, alpha.ok("mail", "list"), "bob", "ann", "queued", `How far\nare you?`)
	has(t, alpha.ok("context", "ann"), `from "bob"] How far\nare you?`)
	has(t, alpha.ok("mail", "list", "--json"), `"to":"ann"`, `"state":"told"`)

	beta.given("\ufeffUse tokens.\r\nTests pass.\r\n").ok("brief", "edit", "42_login", "--session", "ann")
	equal(t, beta.ok("brief", "show", "42_login"), "Use tokens.\nTests pass.\n")
	equal(t, beta.ok("release", "--session", "ann"), "Released web/42_login.\n")
	has(t, beta.ok("claim", "42_login", "--session", "bob"), "fencing number 2", "written by ann, lead", "  Tests pass.")
	has(t, beta.fails("claim", "43"), "--session")
	has(t, beta.fails("claim", "43", "--session", "bob", "--ttl", "soon"), "not a length of time")

	cluster.Cut("beta")
	has(t, alpha.fails("claim", "44", "--project", "web", "--session", "cy", "--strict"), "cannot rule out another holder")
	r = alpha.try("claim", "44", "--project", "web", "--session", "cy")
	has(t, r.err, "provisional")
	equal(t, r.code, 0)
}

func TestABriefIsReadAsUTF8OrMarkedUTF16AndRefusedOtherwise(t *testing.T) {
	t.Chdir(t.TempDir())
	c, _ := alone(t)
	c.ok("log", "x")
	c.ok("brief", "edit", "x", "\ufeffa\r\n")
	c.given("\xff\xfeb\x00\xfd\xff\r\x00\n\x00").ok("brief", "append", "x")
	c.given("\xfe\xff\xd8\x3d\xde\x00").ok("brief", "append", "x")
	for input, want := range map[string]string{
		"h\x00i\x00":    "text: has NUL bytes",
		"\ufeffcaf\xe9": "standard input is not UTF-8",
		"\xff\xfe":      "standard input is empty",
		"":              "standard input is empty",
	} {
		has(t, c.given(input).fails("brief", "edit", "x"), want)
	}
	equal(t, c.ok("brief", "show", "x"), "a\nb\ufffd\n\U0001f600\n")
}

func TestAnArgumentThatIsNotUTF8IsNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	c, _ := alone(t)
	const bad = "caf\xe9"
	for _, test := range []struct {
		field string
		args  []string
	}{
		{"text", []string{"mail", "send", "ann", bad, "--session", "bob"}},
		{"text", []string{"brief", "append", "x", bad}},
		{"session", []string{"claim", "x", "--session", bad}},
		{"stage", []string{"next", "--stage", bad, "--session", "bob"}},
		{"search", []string{"stories", "--search", bad}},
		{"scope", []string{"events", "--scope", bad}},
		{"scope", []string{"events", "--follow", "--scope", bad}},
		{"note", []string{"log", "x", "--note", bad}},
		{"session", []string{"context", bad}},
	} {
		has(t, c.fails(test.args...), test.field+": is not valid UTF-8")
	}
}

func TestPathsAreClaimedInTheRepositoryOfTheCurrentFolder(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	c, _ := alone(t)
	t.Chdir(t.TempDir())
	has(t, c.fails("claim", "--path", "a.go", "--session", "ann"), "not in a git repository")
	for _, clone := range []string{"one", "two"} {
		for _, command := range []string{"init -q .", "remote add origin git@forge.example:acme/web", "config sledmesh.project web"} {
			check(os.MkdirAll(clone+"/src", 0o700))
			check(exec.CommandContext(t.Context(), "git", append([]string{"-C", clone}, strings.Fields(command)...)...).Run())
		}
	}
	t.Chdir("one")
	has(t, c.ok("claim", "42", "--path", "src", "--path", "*.{md,txt}", "--session", "ann"), "Claimed web/42, *.{md,txt}, src/**")
	t.Chdir("../two/src")
	equal(t, c.try("claim", "--path", "a.go", "--session", "bob").code, 3)
	has(t, c.fails("claim", "--path", "../../x", "--session", "bob"), "outside the repository")
	has(t, c.fails("claim", "--path", "[a", "--session", "bob"), "not a valid glob")
	has(t, c.ok("claims"), "web/42", "ann", "src/** in forge.example/acme/web")
}
