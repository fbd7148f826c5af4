//go:build unix

package main

import "testing"

func TestSyncSearchAndRecallFromTheShell(t *testing.T) {
	c, _ := alone(t)
	const start = `{"messages":[{"role":"system","content":"sys"},{"role":"user","content":"Fix the login"}`
	sync := []string{"messages", "sync", "s", "-", "--format", "openai-chat"}
	equal(t, c.given(start+`]}`).ok(sync...), "Kept 0 messages and added 2.\n")
	equal(t, c.given(start+`,{"role":"assistant","content":"old\nLOGIN \u001b[2J plan"}]}`).ok(sync...), "Kept 2 messages and added 1.\n")
	equal(t, c.given(start+`,{"role":"assistant","content":"new plan"}]}`).ok(sync...), "Kept 2 messages, rewound 1 and added 1.\n")

	has(t, c.ok("messages", "list", "s"), "model (rewound)")
	equal(t, c.ok("messages", "list", "s", "--raw"),
		`{"role":"system","content":"sys"}`+"\n"+`{"role":"user","content":"Fix the login"}`+"\n"+`{"role":"assistant","content":"new plan"}`+"\n")
	has(t, c.ok("messages", "search", "s", "plan", "login"), "model (rewound)", `old LOGIN \x1b[2J plan`)
	has(t, c.ok("messages", "search", "s", "plan", "--limit", "1", "--json"), `"excerpt":"new plan"`)
	has(t, c.fails("messages", "search", "nobody", "plan"), `no session "nobody"`)

	has(t, c.ok("prompt", "s", "--format", "anthropic", "--model", "claude-opus-4-5", "--recall"), `"name":"recall"`)
	has(t, c.ok("messages", "recall", "s", `{"query":"login"}`), "<history message=\"2\" from=\"user\">\nFix the login\n</history>\n")
}
