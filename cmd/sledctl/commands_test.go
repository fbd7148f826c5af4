//go:build unix

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestASessionIsToldOfLoggedEventsOnce(t *testing.T) {
	c, _ := alone(t)
	equal(t, c.try("context", "s"), result{})
	equal(t, c.ok("log", "42_login", "--from", "backlog", "--to", "coding", "--event", "DepsMet", "--at", "2026-03-02T09:14:07Z"), "Logged 42_login on alpha as event 1.\n")
	keyed := []string{"log", "7", "--to", "qa", "--project", "web", "--note", "hello", "--id", "k", "--at", "1772442900"}
	c.ok(keyed...)
	equal(t, c.ok(keyed...), "Already logged web/7 on alpha as event 2.\n")

	equal(t, c.try("context", "s"), result{out: `<system-reminder>
2026-03-02T09:14:07Z alpha 42_login: backlog -> coding (DepsMet)
2026-03-02T09:15:00Z alpha web/7: -> qa: hello
</system-reminder>
`})
	equal(t, c.try("context", "s"), result{})
	equal(t, c.ok("stories"), `STORY     STAGE   EVENT    SLED   AGENT  SINCE
42_login  coding  DepsMet  alpha  -      2026-03-02T09:14:07Z
web/7     qa      -        alpha  -      2026-03-02T09:15:00Z
`)
	equal(t, c.ok("events", "--scope", "project:web"), `TIME                  SLED   STORY  FROM  TO  EVENT  AGENT  NOTE
2026-03-02T09:15:00Z  alpha  web/7  -     qa  -      -      hello
`)
}

func TestContextFlagsReachTheNode(t *testing.T) {
	c, n := alone(t)
	n.Log("one", "two", "one")
	peek := c.ok("--json", "context", "s", "--peek", "--max-events", "1")
	has(t, peek, `"may_repeat":false`, `"remaining":2`)
	c.ok("commit", "s", gjson.Get(peek, "cursor").Str)
	told := c.ok("context", "s", "--request-id", "r")
	equal(t, strings.Count(told, "DepsMet"), 2)
	equal(t, c.ok("context", "s", "--request-id", "r"), told)
	equal(t, c.ok("context", "s", "--after", gjson.Get(peek, "cursor").Str), told)

	has(t, c.ok("context", "digest", "--digest", "--max-events", "2"), "(1 older event left out)")
	equal(t, strings.Count(c.ok("context", "snapshot", "--start", "snapshot"), "DepsMet"), 2)
	equal(t, strings.Count(c.ok("context", "small", "--max-bytes", "120"), "DepsMet"), 1)
	lacks(t, c.ok("context", "scoped", "--scope", "story:two"), "one")
	equal(t, c.ok("context", "now", "--start", "now"), "")

	out, stop := c.start("context", "now", "--wait", "5m")
	n.Log("news")
	out.await(t, "news")
	equal(t, stop(), 0)
}

func TestSessionSettingsChangeOneAtATime(t *testing.T) {
	c, n := alone(t)
	r := c.try("session", "set", "!room:x", "--persona", "qa", "--scope", " Sleds: Alpha, bta ", "--own-events")
	has(t, r.err, `sled "bta" is not in this cluster`)
	c.ok("session", "set", "!room:x", "--persona", "")
	has(t, c.ok("--json", "session", "show", "!room:x"), `"settings":{"persona":"","scope":"sleds:alpha,bta","include_own_events":true,`)
	n.Log("x")
	c.ok("context", "!room:x")
	has(t, c.ok("session", "show", "!room:x"), "Marks       alpha 1\n", "x: backlog -> coding")
	has(t, c.ok("session", "list"), "!room:x  -        alpha  0")
	c.ok("session", "delete", "!room:x")
	has(t, c.fails("session", "show", "!room:x"), "no session")
}

func TestSledsJoinGoDownAndRetire(t *testing.T) {
	cluster := nodetest.New(t, "gw", "home")
	beta := cluster.Alone("beta")
	gw := on(t, cluster.Node("gw"))
	beta.Log("history")
	token := gw.ok("invite", "--ttl", "5m")
	equal(t, len(strings.Fields(token)), 1)
	has(t, on(t, beta).given(token).ok("join", "-"), "beta joined cluster", "gw, home")
	cluster.Converge()
	has(t, gw.ok("log", "sent", "--sled", "Beta", "--copies", "3"), "on beta as event 2")
	has(t, gw.ok("context", "s"), "beta history", "beta sent")

	cluster.Cut("gw")
	beta.Log("apart")
	nodetest.Eventually(t, "gw is seen to be down", func() bool {
		return gjson.Get(on(t, beta).ok("--json", "sleds"), `sleds.#(name=="gw").state`).Str == "SLED_STATE_DOWN"
	})
	has(t, on(t, beta).fails("context", "s", "--strict"), "gw")
	r := on(t, beta).try("context", "s")
	has(t, r.out, "apart")
	has(t, r.err, `sled "gw" is down`, "may have been delivered before")

	cluster.Heal()
	cluster.Converge()
	equal(t, gw.ok("retire", "beta"), "Retired beta. Its history stays: 3 events.\n")
	has(t, strings.Join(strings.Fields(gw.ok("sleds")), " "), "beta sled retired 3 0 0 -", "gw gateway up 0 0 0 this node")
}

func TestFollowPrintsEventsAsTheyArriveAndEndsQuietly(t *testing.T) {
	c, n := alone(t)
	n.Log("old", "recent")
	events, stopEvents := c.start("events", "--follow", "--tail", "1")
	sleds, stopSleds := c.start("sleds", "--follow")
	events.await(t, "recent")
	n.Log("fresh")
	events.await(t, "fresh")
	sleds.await(t, "this node")
	equal(t, stopEvents()+stopSleds(), 0)
	lacks(t, events.String(), "old", "sledctl:")
}

func TestAListOfManyPagesIsOneJSONReply(t *testing.T) {
	c, n := alone(t)
	equal(t, gjson.Get(c.ok("--json", "events"), "events").Raw, "[]")
	var stories []string
	for i := range 5100 {
		stories = append(stories, fmt.Sprint(i))
	}
	n.Log(stories...)
	var list pb.ListStoriesResponse
	check(protojson.Unmarshal([]byte(c.ok("--json", "stories")), &list))
	equal(t, len(list.GetStories()), 5100)

	first := c.ok("--json", "events", "--limit", "5098")
	equal(t, gjson.Get(first, "events.#").Int(), 5098)
	equal(t, gjson.Get(c.ok("--json", "events", "--after", gjson.Get(first, "cursor").Str), "events.#.story").Raw, `["5098","5099"]`)
}

func TestNoTextCanDriveTheTerminal(t *testing.T) {
	c, _ := alone(t)
	const text = "a\x1b[2J\u009b\u202e\tb\r\nc\U000e0041"
	all := c.ok("log", text, "--to", text, "--note", text, "--project", text) + c.ok("session", "set", text, "--persona", text)
	for _, args := range [][]string{{"events"}, {"stories"}, {"context", text}, {"session", "list"}, {"session", "show", text}, {"export"}} {
		all += c.ok(args...) + c.ok(append(args, "--json")...)
	}
	all += c.fails("import", text) + c.fails("retire", text)
	lacks(t, all, "\x1b", "\u009b", "\u202e", "\t", "\r", "\nc", "\U000e0041")
	has(t, all, `a\x1b[2J\u009b\u202e\tb\r\nc`)
	equal(t, gjson.Get(c.ok("--json", "events"), "events.0.note").Str, text)
}

func TestMistakesGetOneLineAndChangeNothing(t *testing.T) {
	c, _ := alone(t)
	for want, args := range map[string][]string{
		"story: ":                       {"log", ""},
		"event: is 257 bytes":           {"log", "x", "--event", strings.Repeat("e", 257)},
		`--at: "noon" is not a time`:    {"log", "x", "--at", "noon"},
		"UTF-8":                         {"log", "caf\xe9"},
		`"bta"`:                         {"log", "x", "--sled", "bta"},
		"scope: cannot read":            {"events", "--scope", "some"},
		"cursor: is not a cursor":       {"context", "s", "--after", "x"},
		"token: ":                       {"join", "x"},
		"--tail 0 needs --follow":       {"events", "--tail", "0"},
		"tail: is 10001":                {"events", "--tail", "10001"},
		"is not a length of time":       {"stories", "--idle", "soon"},
		"must be above zero":            {"invite", "--uses", "0"},
		`see "sledctl log --help"`:      {"log", "x", "--form", "a"},
		`start one with "sledd"`:        {"sleds", "--addr", deadAddr},
		"is not HOST:PORT":              {"sleds", "--addr", "http://" + deadAddr},
		"serves TLS":                    {"sleds", "--tls"},
		"holds no PEM":                  {"sleds", "--tls-ca", os.DevNull},
		"no such file":                  {"import", "missing.jsonl"},
		"no backup was written: cannot": {"backup", "/no/such/folder/file"},
	} {
		message := c.fails(args...)
		has(t, message, want)
		equal(t, strings.Count(message, "\n"), 1)
	}
	equal(t, c.ok("export")+c.ok("session", "list"), "")
}

func TestTheHTTPPortIsNotTakenForANode(t *testing.T) {
	_, n := alone(t)
	has(t, ctl{t: t, addr: n.HTTPAddress}.fails("sleds"), "gRPC port")
}

func TestVariablesSetFlagsOfTheirOwnCommandOnly(t *testing.T) {
	c, _ := alone(t)
	c.addr = deadAddr + ", " + c.addr
	for name, value := range map[string]string{
		"SLEDMESH_PROJECT": "web", "SLEDMESH_LOG_TO": "qa", "SLEDMESH_JSON": "1", "SLEDMESH_SCOPE": "story:x",
		"SLEDMESH_TIMEOUT": "", "SLEDMESH_ID": "same", "SLEDMESH_NAME": "other", "SLEDMESH_PORT": "1",
	} {
		t.Setenv(name, value)
	}
	c.ok("log", "x")
	c.ok("log", "y")
	has(t, c.ok("events"), `"project":"web","story":"x","from_stage":"","to_stage":"qa"`)
	lacks(t, c.ok("events"), `"story":"y"`)
	has(t, c.ok("export"), `"story":"y"`)
	has(t, c.ok("session", "set", "s", "--persona", "p"), `"scope":"all"`)
	has(t, c.ok("log", "--help"), "$SLEDMESH_LOG_TO", "$SLEDMESH_ADDR")
	has(t, c.ok("--version"), "sledctl ")
}

func TestABackupIsPrivateAndWholeOrAbsent(t *testing.T) {
	c, n := alone(t)
	n.Log("kept")
	file := filepath.Join(t.TempDir(), "backup")
	check(os.WriteFile(file, []byte("old"), 0o644))
	ctl{t: t, addr: brokenNode(t, nil)}.fails("backup", file)
	equal(t, string(must(os.ReadFile(file))), "old")
	equal(t, len(must(os.ReadDir(filepath.Dir(file)))), 1)

	reply := c.ok("--json", "backup", file)
	info := must(os.Stat(file))
	equal(t, info.Mode().Perm(), 0o600)
	equal(t, gjson.Get(reply, "bytes").Int(), info.Size())

	restored := nodetest.New(t).Alone("alpha", func(config *node.Config) {
		check(store.Restore(vfs.Default, config.Dir, bytes.NewReader(must(os.ReadFile(file)))))
	})
	equal(t, on(t, restored).ok("export"), c.ok("export"))
}
