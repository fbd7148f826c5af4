//go:build unix

package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestAgentsShareOutWorkThroughMCP(t *testing.T) {
	homeWithCheckout(t)
	check(exec.Command("git", "config", "sledmesh.project", "web").Run())
	c, _ := alone(t)
	c.told(strings.Replace(startup, `"s"`, `"a"`, 1), "--name=ada")
	c.told(startup, "--name=sam")
	server := mcpSession(t, c)
	as := func(session string) func(string, args) string {
		return func(tool string, in args) string {
			in["sledmesh_session"] = session
			return server(tool, in)
		}
	}
	ada, sam, samsHelper := as("a"), as("s"), as("s/7")

	const text = "Use </tag> & keep\nit simple.\n"
	has(t, ada("log_event", args{"story": "42", "to": "backlog"}), "Logged web/42 ")
	equal(t, ada("brief", args{"story": "42"}), "The story has no brief.")
	equal(t, ada("brief", args{"story": "42", "append": text}), `Changed the brief of "web/42".`)
	granted := strings.Split(samsHelper("claim", args{"next": "backlog", "to": "coding"}), "\n")
	has(t, granted[0], `Claimed the story "web/42"`)
	equal(t, gjson.Get(granted[2], "authors").Raw, `["ada"]`)
	equal(t, gjson.Get(granted[2], "text").Str, text)
	lacks(t, granted[2], "</")
	equal(t, ada("claim", args{"next": "backlog"}), `No story in the stage "backlog" is free.`)
	has(t, ada("claim", args{"story": "web/42"}), "error: ", "sam")
	for _, paths := range []any{"src/", []string{"src/"}, `["src/"]`} {
		has(t, sam("claim", args{"story": "42", "paths": paths}), `"web/42", "src/**"`)
	}
	listed := strings.Split(ada("list_agents", args{}), "\n")
	has(t, listed[0], `"name":"ada","you":true`)
	has(t, listed[1], `"name":"sam","state":"idle"`, `"stories":["web/42"],"paths":["src/**"]`)

	ada("brief", args{"story": "42", "append": "Later."})
	sam("brief", args{"story": "42", "replace": "Goal.\n" + text, "version": gjson.Get(granted[2], "version").Str})
	has(t, sam("brief", args{"story": "42"}), `"Goal.\nUse`, "Later.")
	has(t, ada("send_mail", args{"to": "story:42", "text": "ping"}), "Queued mail alpha-", " for sam.")
	has(t, c.told(prompt, "--name=sam"), `from "ada"] ping`)
	has(t, ada("release", args{"story": "42"}), "error: ", "sam")
	has(t, sam("release", args{}), `Released the story "web/42", "src/**".`)
	has(t, ada("get_new_context", args{}), "[by sam] alpha web/42")
}

func TestWorkToolsNameWhatIsWrongAndChangeNothing(t *testing.T) {
	homeWithCheckout(t)
	c, _ := alone(t)
	call := mcpSession(t, c)
	for want, in := range map[string]args{
		"give story, paths or next": {}, "give it alone": {"next": "qa", "story": "x"}, "only with next": {"story": "x", "to": "qa"},
		"outside the repository": {"story": "x", "paths": "../a"}, "list of texts": {"paths": []any{args{}}},
		"minutes must be": {"story": "x", "minutes": -1}, "paths": {"story": "x", "paths": "a["},
	} {
		has(t, call("claim", in), "error: ", want)
	}
	has(t, call("send_mail", args{"to": "nobody", "text": "hi"}), "error: ", `"nobody"`)
	has(t, call("brief", args{"story": "x", "append": "a"}), "error: ", "no story")
	has(t, call("brief", args{"story": "x", "append": "a", "replace": "b"}), "error: ", "not both")
	equal(t, call("list_agents", nil), "No agent is there, and nothing is claimed.")
}

func TestLogEventTakesPrintedNamesAndNotesAndHistoriesSayWho(t *testing.T) {
	newHome(t)
	c, n := alone(t)
	c.told(startup, "--name=sam")
	call := mcpSession(t, c, "--session", "s")
	call("log_event", args{"story": "44_cart", "project": "web", "to": "qa"})
	equal(t, call("log_event", args{"story": "web/44_cart", "note": "flaky"}), "Logged web/44_cart on alpha as event 2.")
	equal(t, gjson.Get(call("story_status", nil), "[project,story,to,note,agent]").Raw, `["web","44_cart","qa","flaky","sam"]`)
	has(t, call("log_event", args{"story": "44_cart", "to": "qa"}), "Logged 44_cart ", "not the same as web/44_cart")
	has(t, call("claim", args{"story": "44_cart", "project": "a\nb"}), `(this started the story a\nb/44_cart, which is not`)

	n.Log(slices.Repeat([]string{"busy"}, 1100)...)
	call("log_event", args{"story": "busy", "to": "done"})
	has(t, call("story_history", args{"story": "busy", "limit": 1}), "(999 or more older left out)\n", `"to":"done"`)
}
