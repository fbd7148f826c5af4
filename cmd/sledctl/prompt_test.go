//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestAgentLoopFromTheShell(t *testing.T) {
	c, n := alone(t)
	n.Log("42_login")
	rules := filepath.Join(t.TempDir(), "rules.md")
	check(os.WriteFile(rules, []byte("\ufeffBe careful.\r\nBe brief.\r\n"), 0o600))
	c.given(`[{"name":"read"}]`).ok("persona", "set", "coder", "--block", "rules=@"+rules, "--block", "repo=a,b", "--stable", "1", "--tools", "-")
	has(t, c.given("\n").fails("persona", "set", "coder", "--tools", "-"), "is empty")
	has(t, c.given("").fails("persona", "set", "coder", "--block", "rules=@-"), "is empty")
	has(t, c.ok("persona", "show", "coder"), "rules (stable):\n  Be careful.\n  Be brief.\nrepo:\n  a,b\nTools: [{\"name\":\"read\"}]\n")
	equal(t, c.ok("persona", "list"), "coder\n")
	c.ok("session", "set", "s", "--persona", "coder")
	c.ok("memory", "set", "s", "style=short\x1b[2J", "old=x")
	c.ok("memory", "set", "s", "old=")
	equal(t, c.ok("memory", "show", "s"), "style:\n  short\\x1b[2J\n")

	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`{"role": "user", "content": "héllo"}`))
	add := []string{"messages", "append", "s", "-", "--format", "anthropic"}
	equal(t, c.given(utf16).ok(append(add, "--id", "k")...), "Appended 1 message.\n")
	equal(t, c.given(utf16).ok(append(add, "--id", "k")...), "Already there: 1 message.\n")
	has(t, c.given(`[{"role":"user","content":"x"},{"role":"robot"}]`).fails(add...), `messages[1]: unknown role "robot"`)
	has(t, c.given("caf\xe9").fails(add...), "standard input is not UTF-8")

	build := []string{"prompt", "s", "--format", "openai-chat", "--model", "gpt-5"}
	body := c.ok(append(build, "--context", "branch=main")...)
	has(t, body, `{"role":"system","content":"Be careful.\nBe brief."}`, "héllo", "42_login: backlog -> coding", `name=\"branch\"`)
	equal(t, c.ok(build...), body)
	has(t, c.ok(append(build, "--json")...), `"layout":"split"`, `"compacted":false`)
	has(t, c.ok("messages", "list", "s"), "reminder")
	has(t, c.ok("messages", "list", "s", "--raw"), `{"role":"user","content":"héllo"}`+"\n")

	report := []string{"usage", "s", "-", "--format", "anthropic", "--model", "m"}
	wrote := c.given(`{"id":"msg","usage":{"input_tokens":1,"cache_read_input_tokens":0,"cache_creation_input_tokens":8000}}`)
	has(t, wrote.ok(append(report, "--json")...), `"warnings":[]`)
	has(t, wrote.fails(append(report, "--cache-ttl", "0s")...), "cache_ttl")
	has(t, wrote.ok(append(report, "--fail-on-warning")...), "reported before")
	has(t, wrote.fails(append(report, "--fail-on-warning", "--id", "again")...), "request 2 read 0 tokens")
}

func TestCompactWithTheBuiltInSummaryOrOnesOwn(t *testing.T) {
	c, _ := alone(t)
	c.given(strings.Repeat(`{"role":"user","content":"ask"}{"role":"assistant","content":"answer"}`, 10)).ok("messages", "append", "s", "-", "--format", "openai-chat")
	has(t, c.ok("compact", "s"), "Nothing to compact")
	has(t, c.ok("compact", "s", "--through", "2", "--preview"), `{"from":"model","text":"answer"}`)
	has(t, c.given("My summary.").ok("compact", "s", "--through", "2", "--summary", "-"), "messages up to 2:")
	has(t, c.ok("compact", "s", "--keep", "1", "--json"), `"through":"19"`, "My summary.")
	has(t, c.fails("compact", "nobody"), `no session "nobody"`)
}
