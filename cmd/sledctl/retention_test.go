//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

func TestRetentionSetChangesOnlyTheLimitsThatAreGiven(t *testing.T) {
	c, _ := alone(t)
	has(t, c.ok("retention", "show"), "kept for ever", "Disk of alpha", "events and mail")
	has(t, c.ok("retention", "set", "--events", "30d", "--max-size", "1.5 GB"), "kept for 30d", "1.5 GiB", "Goes now    nothing")
	has(t, c.ok("retention", "set", "--sessions", "36h", "--max-size", "OFF"), "kept for 30d", "kept for 1d12h", "none")
	has(t, c.ok("retention", "set", "--events", "off", "--dry-run"), "Would go now")
	has(t, c.ok("--json", "retention", "show"), `"policy":{"events":"2592000s","stories":null,"sessions":"129600s","max_bytes":"0"}`)
	equal(t, c.ok("retention", "apply"), "Removed nothing.\n")
	for args, cause := range map[string]string{
		"": "at least one", "--events=0": `"off"`, "--events=0d": `"off"`, "--max-size=0": `"off"`, "--events=": `"off"`,
		"--events=30": "length of time", "--events=-1d": "length of time", "--max-size=10": "its unit",
		"--stories=1d": "stories",
	} {
		has(t, c.fails(append([]string{"retention", "set"}, strings.Fields(args)...)...), cause)
	}
}

func TestRedactReadsTheFileAsItWasSavedAndNeverPrintsTheText(t *testing.T) {
	const key = "BEGIN pässword\nhunter22"
	c, _ := alone(t)
	c.ok("log", "a", "--note", "use "+key+"!")
	crlf := strings.ReplaceAll(key+"\n", "\n", "\r\n")
	file := filepath.Join(t.TempDir(), "key")
	for _, saved := range []string{
		key, key + "\n\n", "\ufeff" + crlf, must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
	} {
		check(os.WriteFile(file, []byte(saved), 0o600))
		has(t, c.ok("redact", "--match-file", file, "--dry-run"), "would redact 1 event")
	}
	has(t, c.ok("events"), "hunter22")
	for stdin, cause := range map[string]string{
		" \n": "empty", "hunter2\n": "at least 8", "hunter22\xff": "UTF-8", "h\x00u\x00n\x00t\x00e\x00r\x00": "UTF-16",
	} {
		message := c.given(stdin).fails("redact", "--match-file", "-")
		has(t, message, cause)
		lacks(t, message, "hunter")
	}
	lacks(t, c.fails("redact", "--match-file", "hunter22"), "hunter")
	has(t, c.fails("redact"), "either")

	r := c.given(key).try("redact", "--match-file", "-")
	has(t, r.out+r.err, "Redacted 1 event", "backups")
	lacks(t, r.out+r.err+c.ok("retention", "show"), "hunter")
	has(t, c.ok("events"), "use [redacted]!")
}

func TestRedactingAnEventReachesTheReminderThatCopiedIt(t *testing.T) {
	c, _ := alone(t)
	c.ok("log", "a", "--to", "qa", "--note", "ok")
	c.given(`{"role":"user","content":"ok"}`).ok("messages", "append", "s", "-", "--format", "openai-chat")
	build := []string{"prompt", "s", "--format", "openai-chat", "--model", "gpt-4o"}
	has(t, c.ok(build...), "qa: ok")
	has(t, c.ok("redact", "--event", "alpha/1"), "1 event", "1 session")
	has(t, c.ok(build...), "qa: [redacted]", `"content":"ok"`)
	has(t, c.ok("retention", "show"), "the note of alpha/1")
}

func TestSessionsAreDeletedInBulk(t *testing.T) {
	c, _ := alone(t)
	for _, id := range []string{"ci-1", "ci-2", "kept"} {
		c.ok("memory", "set", id, "a=b")
	}
	has(t, c.ok("session", "delete", "--prefix", "ci-", "--dry-run"), "ci-1\nci-2\nWould delete 2 sessions")
	has(t, c.ok("session", "delete", "--prefix", "ci-", "--idle", "1d"), "Deleted 0 sessions")
	for _, args := range [][]string{{}, {"--prefix", ""}, {"--idle", "0"}, {"kept", "--prefix", "k"}, {"kept", "--dry-run"}} {
		equal(t, c.try(append([]string{"session", "delete"}, args...)...).code, 2)
	}
	has(t, c.ok("--json", "session", "delete", "--prefix", "ci-"), `"deleted":"2"`)
	has(t, c.ok("session", "list"), "kept")
	lacks(t, c.ok("session", "list"), "ci-")
}

// expire has the node's events expire, and then removes the policy.
func (c ctl) expire() {
	c.ok("retention", "set", "--events", "1s")
	nodetest.Eventually(c.t, "the events expire", func() bool {
		c.ok("retention", "apply")
		return c.ok("export") == ""
	})
	c.ok("retention", "set", "--events", "off")
}

func TestEveryReaderIsToldOnceHowManyEventsExpired(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	n.Log("seen")
	tool := mcpSession(t, c, "--session", "model")
	c.given(`{"role":"user","content":"hi"}`).ok("messages", "append", "talk", "-", "--format", "openai-chat")
	readers := map[string]func() string{
		"context": func() string { return c.ok("context", "reader") },
		"hook":    func() string { return c.told(prompt) },
		"mcp":     func() string { return tool("get_new_context", nil) },
		"two hooks": func() string {
			input := strings.Replace(prompt, `"s"`, `"twice"`, 1)
			return c.told(input, "--scope", "story:*") + c.told(input, "--scope", "label:DepsMet")
		},
	}
	build := []string{"--json", "prompt", "talk", "--format", "openai-chat", "--model", "gpt-4o"}
	for _, read := range readers {
		has(t, read()+read(), "seen")
	}
	c.ok(build...)
	cursor := gjson.Get(c.ok("--json", "events"), "cursor").Str
	n.Log("a", "b")
	c.expire()

	for name, read := range readers {
		if told := read() + read(); strings.Count(told, "(2 older events expired unread)") != 1 {
			t.Errorf("%s: %q", name, told)
		}
	}
	has(t, c.ok(build...), "2 older events expired unread", `"expired_events":2`)
	has(t, c.ok("--json", "events", "--after", cursor), `"expired":2`)
	has(t, c.try("events", "--after", cursor).err, "2 older events have expired")
	has(t, c.try("export").err, "3 older events have expired")
	has(t, tool("story_history", args{"story": "a"}), "3 older events have expired")
	out, stop := c.start("events", "--follow", "--after", cursor)
	defer stop()
	out.await(t, "2 older events have expired")
}

func TestHooksForDifferentSledsEachTellOfTheirExpiredEvents(t *testing.T) {
	newHome(t)
	cluster := nodetest.New(t)
	alpha, beta := cluster.Add("alpha"), cluster.Add("beta")
	c := on(t, alpha)
	read := func() string {
		return c.told(prompt, "--scope", "sleds:alpha") + c.told(prompt, "--scope", "sleds:beta")
	}
	read()
	alpha.Log("a", "b")
	beta.Log("c", "d")
	cluster.Converge()
	c.expire()
	if told := read() + read(); strings.Count(told, "(2 older events expired unread)") != 2 {
		t.Errorf("told %q", told)
	}
}
