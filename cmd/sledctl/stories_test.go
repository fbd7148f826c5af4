//go:build unix

package main

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

func hoursAgo(hours int) string { return fmt.Sprint(time.Now().Unix() - 3600*int64(hours)) }

// listed returns the stories that a list command gives, with spaces.
func (c ctl) listed(args ...string) string {
	c.t.Helper()
	var names []string
	for _, e := range gjson.Get(c.ok(append(args, "--json")...), args[0]).Array() {
		names = append(names, strings.TrimPrefix(e.Get("project").Str+"/"+e.Get("story").Str, "/"))
	}
	return strings.Join(names, " ")
}

func TestListsAreFilteredByStageAgeTextAndTail(t *testing.T) {
	c, _ := alone(t)
	c.ok("log", "old", "--to", "qa", "--at", hoursAgo(50), "--note", "Flaky test")
	c.ok("log", "stuck", "--to", "blocked", "--at", hoursAgo(5))
	c.ok("log", "new", "--to", "qa", "--note", "flaky again")
	for command, want := range map[string]string{
		"stories --stage qa": "new old", "stories --idle 2h": "old stuck", "stories --idle 2d --stage qa": "old",
		"stories --search BLOCK": "stuck", "events --since 1d": "stuck new", "events --search FLAKY": "old new",
		"events --tail 2": "stuck new", "events --tail 2 --limit 1": "stuck", "events --tail 1 --search test": "old",
		"events --since 1h --search test": "",
	} {
		equal(t, command+": "+c.listed(strings.Fields(command)...), command+": "+want)
	}
}

func TestFollowKeepsItsFilters(t *testing.T) {
	c, _ := alone(t)
	c.ok("log", "ancient", "--note", "Flaky", "--at", hoursAgo(50))
	c.ok("log", "earlier", "--note", "Flaky")
	c.ok("log", "other")
	all, stopAll := c.start("events", "--follow", "--since", "1h", "--search", "flaky")
	tail, stopTail := c.start("events", "--follow", "--tail", "2", "--search", "flaky")
	all.await(t, "earlier")
	tail.await(t, "earlier")
	c.ok("log", "backdated", "--note", "flaky", "--at", hoursAgo(50))
	c.ok("log", "other")
	c.ok("log", "fresh", "--note", "FLAKY")
	all.await(t, "fresh")
	tail.await(t, "fresh")
	equal(t, stopAll()+stopTail(), 0)
	lacks(t, all.String(), "ancient", "other", "backdated", "sledctl:")
	lacks(t, tail.String(), "ancient", "other", "sledctl:")
	equal(t, strings.Count(all.String(), "earlier"), 1)
}

func TestTablesAndExportsSayWhoMadeAMoveAndANoteKeepsItsStageAndTime(t *testing.T) {
	c, _ := alone(t)
	c.ok("log", "s", "--to", "qa", "--session", "s1", "--at", "2026-03-02T09:00:00Z")
	t.Setenv("SLEDMESH_AGENT_NAME", "ada")
	c.ok("log", "s", "--note", "FYI", "--session", "s2", "--at", "2026-03-02T10:00:00Z")
	equal(t, c.ok("stories"), `STORY  STAGE  EVENT  SLED   AGENT  SINCE
s      qa     -      alpha  ada    2026-03-02T09:00:00Z
`)
	events := c.ok("events")
	has(t, events, "qa  -      s1", "ada    FYI")
	other, _ := alone(t)
	equal(t, other.given(c.ok("export")).try("import", "-").err, "")
	equal(t, other.ok("events"), events)
	equal(t, other.given(gjson.Get(c.ok("--json", "stories"), "stories").Raw).try("import", "-").err, "")
}

func TestAPrintedNameMeansItsStoryUnlessAnotherHasThatVeryName(t *testing.T) {
	c, _ := alone(t)
	c.ok("log", "44_cart", "--project", "web", "--to", "coding")
	equal(t, c.try("log", "web/44_cart", "--to", "qa"), result{out: "Logged web/44_cart on alpha as event 2.\n"})
	equal(t, c.try("run", "web/44_cart", "--stage", "review", "--", "true"), result{})
	equal(t, c.listed("stories", "--stage", "review"), "web/44_cart")
	equal(t, c.listed("stories"), "web/44_cart")

	c.ok("log", "fix/login", "--to", "coding")
	c.ok("log", "login", "--project", "fix", "--to", "coding")
	c.ok("log", "fix/login", "--to", "done")
	equal(t, gjson.Get(c.ok("--json", "stories", "--stage", "done"), "stories.#.story").Raw, `["fix/login"]`)
}

func TestStartingAStoryWhoseNameAnotherProjectHasGivesOneNotice(t *testing.T) {
	c, _ := alone(t)
	c.ok("log", "7", "--project", "web")
	equal(t, c.try("log", "7").err, "sledctl: this started the story 7, which is not the same as web/7\n")
	equal(t, c.try("log", "7").err, "")
	equal(t, c.try("claim", "7", "--session", "s").err, "")
	equal(t, c.try("claim", "7", "--project", "app", "--session", "s").err,
		"sledctl: this started the story app/7, which is not the same as 7 or web/7\n")
	equal(t, c.try("run", "7", "--project", "api", "--stage", "qa", "--", "true").err,
		"sledctl: this started the story api/7, which is not the same as 7 or web/7\n")
}

func TestGitConfigSetsTheDefaultProject(t *testing.T) {
	c, _ := alone(t)
	t.Chdir(t.TempDir())
	check(exec.Command("git", "init").Run())
	check(exec.Command("git", "config", "sledmesh.project", "web").Run())
	c.ok("log", "1")
	c.ok("log", "2", "--project", "api")
	c.ok("log", "api/2")
	c.ok("run", "3", "--stage", "qa", "--", "true")
	equal(t, c.listed("stories"), "api/2 web/1 web/3")
}
