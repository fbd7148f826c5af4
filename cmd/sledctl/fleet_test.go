//go:build unix

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const flagged = "may have been delivered before"

func TestOnlyAConversationThatBeganHereStartsWithoutTheFirstHome(t *testing.T) {
	newHome(t)
	cluster := nodetest.New(t, "hub", "laptop")
	c := on(t, cluster.Node("laptop"))
	cluster.Node("laptop").Log("x")
	cluster.Node("hub").Stop()
	for i, tc := range []struct {
		agent string
		calls []string
		isNew bool
	}{
		{"claude", []string{`"SessionStart","source":"startup"`}, true},
		{"claude", []string{`"SessionStart","source":"clear"`}, true},
		{"claude", []string{`"SessionStart","source":"startup"`, `"PostToolBatch","agent_id":"sub"`}, true},
		{"gemini", []string{`"SessionStart","source":"startup"`, `"BeforeAgent"`}, true},
		{"opencode", []string{`"chat.message","source":"startup"`}, true},
		{"claude", []string{`"SessionStart","source":"resume"`}, false},
		{"claude", []string{`"SessionStart","source":"compact"`}, false},
		{"claude", []string{`"UserPromptSubmit"`}, false},
		{"claude", []string{`"SessionStart","source":"resume"`, `"PostToolBatch","agent_id":"sub"`}, false},
		{"claude", []string{`"SessionStart","source":"resume"`, `"SessionStart","source":"clear"`}, false},
		{"gemini", []string{`"SessionStart","source":"startup"`, `"SessionStart","source":"resume"`, `"BeforeAgent"`}, false},
		{"opencode", []string{`"chat.message"`}, false},
	} {
		var out string
		for _, call := range tc.calls {
			out = c.given(fmt.Sprintf(`{"session_id":"s%d","cwd":"/","hook_event_name":%s}`, i, call)).ok("hook", tc.agent)
		}
		home := gjson.Get(c.ok("--json", "session", "show", fmt.Sprint("s", i)), "session.home").Str
		if !strings.Contains(out, "laptop x") || (home == "laptop") != tc.isNew || tc.isNew && strings.Contains(out, flagged) {
			t.Errorf("%s %v: the home is %q, and the hook printed %s", tc.agent, tc.calls, home, out)
		}
		if sub := c.try("--json", "session", "show", fmt.Sprintf("s%d/sub", i)); sub.code == 0 {
			equal(t, gjson.Get(sub.out, "session.home").Str == "laptop", tc.isNew)
		}
	}
	has(t, c.try("context", "unsaid").err, flagged)
	has(t, c.ok("context", "said", "--new", "--strict"), "laptop x")
	c.ok("session", "set", "set", "--new")
	has(t, c.ok("context", "set", "--strict"), "laptop x")
}

func TestSledsShowsTheFirstHomeWhereItWasMoved(t *testing.T) {
	cluster := nodetest.New(t, "hub", "beta")
	c := on(t, cluster.Node("beta"))
	firstHome := func() (names []string) {
		for line := range strings.Lines(c.ok("sleds")) {
			if strings.Contains(line, "first home") {
				names = append(names, strings.Fields(line)[0])
			}
		}
		return names
	}
	equal(t, fmt.Sprint(firstHome()), "[hub]")
	equal(t, c.ok("first-home", "Beta"), "Moved the first home from hub to beta.\n")
	equal(t, fmt.Sprint(firstHome()), "[beta]")
	equal(t, c.ok("first-home", "beta"), "beta is the first home already.\n")
	has(t, c.fails("first-home", "gamma"), "known: beta, hub")
}

func TestRetireNamesTheInvitesThatWouldLetTheMachineBack(t *testing.T) {
	cluster := nodetest.New(t, "hub", "beta", "gamma")
	c := on(t, cluster.Node("hub"))
	invite := func(c ctl, uses string) string { return gjson.Get(c.ok("--json", "invite", "--uses", uses), "id").Str }
	reusable, others := invite(c, "5"), invite(on(t, cluster.Node("gamma")), "2")
	single, revoked, itsOwn := invite(c, "1"), invite(c, "5"), invite(on(t, cluster.Node("beta")), "5")
	c.ok("invite", "revoke", revoked)
	r := c.try("retire", "beta")
	has(t, r.err, "sledctl invite revoke "+reusable, "sledctl invite revoke "+others)
	lacks(t, r.err, single, revoked, itsOwn)
	equal(t, gjson.Get(c.ok("--json", "retire", "gamma"), "reusable_invites.#.id").Raw, `["`+reusable+`"]`)
}

// slowLoad lets only the start of each run through, and no snapshot for the session "late", until loaded is closed.
type slowLoad struct {
	replicate.Transport
	loaded chan struct{}
}

func (s slowLoad) Call(ctx context.Context, to roster.Member, req *wire.ExchangeRequest) (*wire.ExchangeResponse, error) {
	if req.GetFetch().GetFirst() > 1 || req.GetPush().GetSegment().GetFirst() > 1 || req.GetSnapshot().GetSession() == "late" {
		select {
		case <-s.loaded:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return s.Transport.Call(ctx, to, req)
}

func TestANewMemberSaysThatItIsCatchingUpAndServesHooks(t *testing.T) {
	newHome(t)
	cluster, loaded := nodetest.New(t), make(chan struct{})
	slow := func(c *node.Config) {
		c.Intercept = func(t replicate.Transport) replicate.Transport { return slowLoad{t, loaded} }
	}
	hub, beta := on(t, cluster.Alone("hub", slow)), on(t, cluster.Alone("beta", slow))
	cluster.Node("hub").Log(slices.Repeat([]string{"x"}, 4999)...)
	hub.ok("log", "x", "--to", "done")
	hub.ok("context", "old", "--start", "now")

	finishLoad := sync.OnceFunc(func() { close(loaded) })
	defer finishLoad()
	var progress syncBuffer
	joined := make(chan int, 1)
	args := []string{"--addr", beta.addr, "join", strings.TrimSpace(hub.ok("invite"))}
	go func() { joined <- execute(t.Context(), args, nil, &progress, &progress) }()
	progress.await(t, "of 5000 events")
	has(t, beta.ok("sleds"), "catching up: ", "of 5000 events")
	has(t, hub.ok("sleds"), "catching up: ", "of 5000 events")
	has(t, beta.told(startup), "-> done", "still catching up")
	resumed := strings.Replace(prompt, `"s"`, `"old"`, 1)
	has(t, beta.told(resumed), "still catching up")
	equal(t, beta.told(resumed), "")
	late := strings.Replace(prompt, `"s"`, `"late"`, 1)
	notice := beta.told(late, "--time-limit", "2s")
	has(t, notice, "still catching up")
	lacks(t, notice, "hub x")

	finishLoad()
	equal(t, <-joined, 0)
	has(t, progress.String(), "beta joined cluster", "caught up")
	lacks(t, beta.ok("sleds"), "catching up")
	equal(t, beta.told(prompt), "")
	has(t, beta.told(late), "-> done")
}

func TestSledsLeavesOutARetiredSledWhoseEventsHaveExpired(t *testing.T) {
	cluster := nodetest.New(t, "hub", "beta")
	c := on(t, cluster.Node("hub"))
	cluster.Node("beta").Log("x")
	c.ok("retire", "beta")
	has(t, c.ok("sleds"), "beta")
	c.ok("retention", "set", "--events", "1s")
	nodetest.Eventually(t, "beta leaves the list", func() bool { return !strings.Contains(c.ok("sleds"), "beta") })
}
