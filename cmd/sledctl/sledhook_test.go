//go:build unix

package main

import (
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/tidwall/gjson"
	"google.golang.org/grpc"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/agent/relay"
	"github.com/sledmesh/sledmesh/internal/server/api"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	"github.com/sledmesh/sledmesh/internal/wire/socket"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

var (
	// hooksBy is the sledhook that runs in place of each "sledctl hook AGENT", or "".
	hooksBy string
	// answers counts the calls that the nodes of alone have answered for sledhook.
	answers atomic.Int64
	// serving is held by those calls. One goes on for a moment after sledhook has printed.
	serving sync.RWMutex

	goProgram, _ = exec.LookPath("go")
	sourceDir    = must(os.Getwd())
)

func countAnswers(config *node.Config) {
	config.API.Hook = func(ctx context.Context, request []byte, stdout io.Writer, conn grpc.ClientConnInterface) error {
		serving.RLock()
		defer serving.RUnlock()
		err := hook.Serve(ctx, request, stdout, conn)
		if err == nil {
			answers.Add(1)
		}
		return err
	}
}

// programs returns a folder with the real sledhook, and this test as sledctl. It is beside the test's own file,
// which "go test" removes.
var programs = sync.OnceValue(func() string {
	self := must(os.Executable())
	dir := must(os.MkdirTemp(filepath.Dir(self), "programs"))
	check(os.Link(self, filepath.Join(dir, "sledctl")))
	build := exec.Command(goProgram, "build", "-buildvcs=false", "-o", dir, "../sledhook") // A test has no version.
	build.Dir, build.Env = sourceDir, realEnv
	if out, err := build.CombinedOutput(); err != nil {
		panic(string(out))
	}
	return dir
})

func useSledhook(t *testing.T) {
	hooksBy = filepath.Join(programs(), "sledhook")
	t.Cleanup(func() { hooksBy = "" })
}

func (c ctl) sledhook(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(c.t.Context(), hooksBy, args...)
	cmd.Env = append(os.Environ(), "SLEDMESH_ADDR="+c.addr, "GORACE=atexit_sleep_ms=0",
		"SLEDMESH_HOOK_TIME_LIMIT="+cmp.Or(os.Getenv("SLEDMESH_HOOK_TIME_LIMIT"), "4s"))
	return cmd
}

func (c ctl) runSledhook(args ...string) result {
	var out, err syncBuffer
	cmd := c.sledhook(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.stdin), &out, &err
	if runErr := cmd.Run(); cmd.ProcessState == nil {
		c.t.Error(runErr)
	}
	awaitAnswers()
	return result{out.String(), err.String(), cmd.ProcessState.ExitCode()}
}

func awaitAnswers() {
	serving.Lock()
	defer serving.Unlock()
}

// answered reports whether the node answered a hook while f ran.
func answered(f func()) bool {
	before := answers.Load()
	f()
	awaitAnswers()
	return answers.Load() > before
}

func TestHooksDoTheSameThroughSledhook(t *testing.T) {
	useSledhook(t)
	for i, test := range []func(*testing.T){
		TestAFailureIsToldOnceAndDoctorShowsIt,
		TestOutputThatIsThrownAwayMovesNoMarks,
		TestASubagentLeavesItsParentsEventsAlone,
		TestFreshAndCompactedConversationsStartWithCurrentStages,
		TestAHookIsSilentOnNothingNewAndOnTheSessionsOwnEvents,
		TestHooksOfEachAgentReportPresenceAndReleaseClaimsAtTheEnd,
		TestCopilotsSubagentsActForTheirConversation,
		TestAnAgentLearnsItsNameOnceAndWhoMadeEachMove,
		TestABadNameIsToldOnceAndEventsStillCome,
		TestABadNameIsToldEvenIfEveryPromptHasNews,
		TestMailHeadsTheBlockWholeAndOnce,
		TestStagesThatMustMakeRoomLoseFinishedStoriesFirst,
		TestTheGuardWarnsOrRefusesInEachAgentsForm,
		TestTheGuardKnowsFamilyAndOtherCheckouts,
		TestMailExtendsATurnOnlyWithWakeAndWithinTheCap,
		TestASessionHasOneWaiterWhichEndsWithItsAgent,
		TestGeminiIsToldOnlyBeforeAPrompt,
		TestGeminiGetsTheStagesAgainOnlyWhenItsTranscriptDropsEvents,
		TestHooksWithDifferentScopesGiveEachEventOnce,
		TestSessionListShowsWhatTheHooksWouldGet,
		TestEachOfSeveralQuickCompactionsGetsTheStages,
		TestWhatOneHookPrintedTakesNoRoomFromAnother,
	} {
		name := filepath.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name())
		t.Run(strings.TrimPrefix(name, ".Test"), func(t *testing.T) {
			if testing.Short() && i%4 != 0 {
				t.Skip("a short run takes every fourth test")
			}
			if !answered(func() { test(t) }) {
				t.Error("sledctl answered every hook")
			}
		})
	}
}

func TestSledhookReadsACommandLineAsSledctlDoesOrNotAtAll(t *testing.T) {
	for line, read := range map[string]bool{
		"": true,
		"--scope=story:x --max-bytes 0x100 --time-limit=1s --name=ada --no-presence":                      true,
		"--guard deny --wake --max-depth=3 --max-wakes=100 --addr=localhost:1 --token-file=f":             true,
		"SLEDMESH_SCOPE=all SLEDMESH_HOOK_MAX_BYTES=9 SLEDMESH_HOOK_TIME_LIMIT=2s":                        true,
		"SLEDMESH_AGENT_NAME=ada SLEDMESH_SCOPE=all SLEDMESH_TLS= SLEDMESH_DATA=d --scope=a --guard=warn": true,

		"--tls": false, "--tls-ca=f": false, "--wait=1": false, "--help": false, "--timeout=1s": false, "extra": false,
		"--guard=no": false, "--max-depth=1": false, "--wake --max-wakes=101": false, "--time-limit=5s": false,
		"--max-bytes=0": false, "--scope": false, "--scope --wake": false, "--wake=false": false,
		"SLEDMESH_TLS=1": false, "SLEDMESH_TLS_CA=f": false, "SLEDMESH_HOOK_CLAUDE_GUARD=deny": false,
	} {
		t.Run(line, func(t *testing.T) {
			args := []string{"claude"}
			for word := range strings.FieldsSeq(line) {
				if name, value, _ := strings.Cut(word, "="); strings.HasPrefix(name, "SLEDMESH_") {
					t.Setenv(name, value)
				} else {
					args = append(args, word)
				}
			}
			got, err := relay.Parse(args, relay.ThisProcess())
			if equal(t, err == nil, read); !read {
				return
			}
			cli := parseHook(args)
			want := cli.Hook.Claude.call(&cli.globals, io.Discard, agent.All[0], nil).Options
			if want.Limit == hookLimit {
				want.Limit = realHookLimit
			}
			equal(t, got.Options, want)
		})
	}
}

func hookParser(cli *hookOnly) *kong.Kong {
	return kong.Must(cli, kong.Vars{"scope": ""},
		kong.PostBuild(func(k *kong.Kong) error { nameVariables(k.Model.Node, "SLEDMESH"); return nil }))
}

func parseHook(args []string) *hookOnly {
	var cli hookOnly
	must(hookParser(&cli).Parse(append([]string{"hook"}, args...)))
	return &cli
}

func TestSledhookOverlooksNoVariableThatSledctlReads(t *testing.T) {
	model := hookParser(&hookOnly{}).Model
	flags := slices.Concat(model.Flags[1:], model.Children[0].Children[0].Flags) // the first is --help
	for _, flag := range flags {
		name := strings.Trim(flag.Help[strings.LastIndex(flag.Help, "($"):], "($)")
		t.Setenv(name, "1")
		equal(t, name+"="+relay.ThisProcess().Getenv(name), name+"=1")
	}
	equal(t, len(flags) > 15, true)
}

func TestSledhookObeysTokensRolesLimitsAndRates(t *testing.T) {
	useSledhook(t)
	newHome(t)
	c, n := alone(t)
	n.Log("x")
	admin := strings.TrimSpace(c.ok("token", "create", "--role", "admin"))
	create := func(flags ...string) string {
		return "--token=" + strings.TrimSpace(c.ok(append([]string{"token", "create", "--token", admin}, flags...)...))
	}
	as := func(session string, flags ...string) (out string, byNode bool) {
		byNode = answered(func() {
			out = c.given(strings.Replace(prompt, `"s"`, `"`+session+`"`, 1)).ok(append([]string{"hook", "claude"}, flags...)...)
		})
		return out, byNode
	}
	for session, tc := range map[string]struct {
		flags  []string
		want   string
		byNode bool
	}{
		"none":    {nil, "give a token", false},
		"wrong":   {[]string{"--token=wrong"}, "give a token", false},
		"reader":  {[]string{create("--role=read")}, "write", true},
		"limited": {[]string{create("--role=write", "--sleds=beta"), "--scope=sleds:alpha"}, "beta", true},
	} {
		out, byNode := as(session, tc.flags...)
		has(t, gjson.Get(out, "systemMessage").Str, tc.want)
		lacks(t, out, "alpha x")
		equal(t, byNode, tc.byNode)
	}

	check(os.WriteFile("token", []byte(admin+"\n"), 0o600))
	t.Setenv("SLEDMESH_TOKEN", "of-another-cluster")
	out, byNode := as("file", "--token-file=token")
	has(t, out, "alpha x")
	equal(t, byNode, true)

	// A hook makes three calls, so it must wait for the rate.
	slow, start := create("--role=write", "--rate=2"), time.Now()
	out, byNode = as("slow", slow)
	has(t, out, "alpha x")
	equal(t, byNode && time.Since(start) > 400*time.Millisecond, true)
	equal(t, c.ok("context", "slow", "--token", admin), "")
}

func TestSledctlAnswersWhatTheNodeShouldNot(t *testing.T) {
	useSledhook(t)
	newHome(t)
	c, n := alone(t)
	for name, tc := range map[string]struct {
		input string
		flags []string
	}{
		"large":   {hookInput("UserPromptSubmit", `,"prompt":"`+strings.Repeat("x", 2<<20)+`"`), nil},
		"several": {prompt, []string{"--addr=" + deadAddr + "," + c.addr}},
	} {
		n.Log(name)
		equal(t, answered(func() { has(t, c.told(tc.input, tc.flags...), "alpha "+name) }), false)
	}
	has(t, c.given(prompt).ok("hook", "claude", "--tls"), "systemMessage", "TLS")
	has(t, c.given(`{"session_id":"other","x":{}`).ok("hook", "claude"), "systemMessage", "not the JSON object")
}

func TestSledhookNeedsNoEndOfInput(t *testing.T) {
	useSledhook(t)
	newHome(t)
	c, n := alone(t)
	n.Log("x")
	cmd := c.sledhook("claude")
	stdin := must(cmd.StdinPipe())
	must(io.WriteString(stdin, prompt))
	equal(t, answered(func() { has(t, string(must(cmd.Output())), "alpha x") }), true)

	cmd = c.sledhook("claude", "--time-limit=200ms")
	must(cmd.StdinPipe())
	lacks(t, string(must(cmd.Output())), "additionalContext")
}

func TestTheNodeAnswersInACheckoutUntilItsBranchChanges(t *testing.T) {
	useSledhook(t)
	homeWithCheckout(t)
	c, _ := alone(t)
	for _, branch := range []string{"one", "two"} {
		check(exec.Command("git", "checkout", "-qb", branch).Run())
		input := hookInput("UserPromptSubmit", "")
		equal(t, answered(func() { c.told(input) }), false)
		equal(t, c.agentField("branch"), branch)
		nodetest.Eventually(t, "the node answers", func() bool { return answered(func() { c.told(input) }) })
		equal(t, c.agentField("[repository,branch]"), `["example.com/acme/web","`+branch+`"]`)
	}
}

func withHook(t *testing.T, serve api.Hook) (ctl, *nodetest.Node) {
	n := nodetest.New(t).Alone("alpha", func(config *node.Config) { config.API.Hook = serve })
	return on(t, n), n
}

func TestSledctlAnswersIfTheNodeHasNoHookOrOneThatPanics(t *testing.T) {
	useSledhook(t)
	for _, serve := range []api.Hook{nil, func(context.Context, []byte, io.Writer, grpc.ClientConnInterface) error { panic("a bug") }} {
		newHome(t)
		c, n := withHook(t, serve)
		n.Log("x")
		has(t, c.told(prompt), "alpha x")
	}
}

func TestSledctlAnswersWhileTheNodeRunsAllTheHooksThatItMay(t *testing.T) {
	useSledhook(t)
	newHome(t)
	c, n := alone(t)
	for range 100 {
		conn := must(socket.Dial(c.addr))
		defer conn.Close()
		check(conn.Open(socket.Hook, ""))
	}
	n.Log("x")
	equal(t, answered(func() { has(t, c.told(prompt), "alpha x") }), false)
}

// slowToReportWork is a node whose home for presence is far away.
type slowToReportWork struct {
	grpc.ClientConnInterface
	reported *atomic.Int64
}

func (c slowToReportWork) Invoke(ctx context.Context, method string, req, reply any, _ ...grpc.CallOption) error {
	if r, ok := req.(*pb.ReportPresenceRequest); ok && r.GetState() == pb.AgentState_AGENT_STATE_WORKING {
		time.Sleep(300 * time.Millisecond)
		defer c.reported.Add(1)
	}
	return c.ClientConnInterface.Invoke(ctx, method, req, reply)
}

func TestTheEndOfATurnIsNotOvertakenByWhatItsPromptLeftToTheNode(t *testing.T) {
	useSledhook(t)
	newHome(t)
	var reported atomic.Int64
	c, n := withHook(t, func(ctx context.Context, request []byte, stdout io.Writer, conn grpc.ClientConnInterface) error {
		return hook.Serve(ctx, request, stdout, slowToReportWork{conn, &reported})
	})
	n.Log("x")
	has(t, c.told(startup), "your name")
	n.Log("y")
	has(t, c.told(prompt), "alpha y")
	c.given(hookInput("Stop", "")).ok("hook", "claude")
	nodetest.Eventually(t, "the prompt is reported", func() bool { return reported.Load() == 1 })
	equal(t, c.agentField("state"), "AGENT_STATE_IDLE")
}

func TestAHookThatIsStuckOnAFileHoldsUpNeitherItsSessionNorTheNode(t *testing.T) {
	if testing.Short() {
		t.Skip("the node takes three seconds to stop")
	}
	useSledhook(t)
	newHome(t)
	c, n := withHook(t, hook.Serve)
	c.told(startup)
	file := must(filepath.Glob(filepath.Join(hook.StateDir(), "session-*.json")))[0]
	check(os.Remove(file))
	check(syscall.Mkfifo(file, 0o600))
	n.Log("x")
	stuck := c.sledhook("claude", "--time-limit=1s")
	stuck.Stdin = strings.NewReader(prompt)
	check(stuck.Start())
	fifo := must(os.OpenFile(file, os.O_WRONLY, 0)) // This returns once the node reads.
	defer fifo.Close()
	check(stuck.Wait())
	check(os.Remove(file))
	has(t, c.told(prompt), "alpha x")
	n.Stop()
}

func TestInstallWritesSledhookIfItIsBesideSledctlAndEitherKindReplacesTheOther(t *testing.T) {
	sledctl, sledhook := filepath.Join(programs(), "sledctl"), filepath.Join(programs(), "sledhook")
	for _, a := range agent.All {
		t.Run(a.Name, func(t *testing.T) {
			if testing.Short() && a.Name != agent.Opencode {
				t.Skip("under the race detector, each of its many processes is slow to start")
			}
			newHome(t)
			c, _ := alone(t)
			beside := func(args ...string) string {
				cmd := exec.Command(sledctl, append(args, "--addr", c.addr)...)
				cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
				return string(must(cmd.Output()))
			}
			text := func() string { return string(must(os.ReadFile(must(a.UserHookFile())))) }
			c.ok("hook", "install", a.Name, "--wake")
			plain := text()
			lacks(t, plain, sledhook)

			beside("hook", "install", a.Name, "--wake")
			equal(t, strings.Count(text(), sledhook), strings.Count(plain, must(os.Executable())))
			lacks(t, text(), must(os.Executable()), sledctl)
			has(t, c.ok("doctor"), "have not run yet")

			c.ok("hook", "install", a.Name, "--wake")
			equal(t, text(), plain)
			equal(t, answered(func() { has(t, beside("setup", "--yes", a.Name), "its hook gave it back") }), true)
			has(t, text(), sledhook, "--wake")
			has(t, c.ok("hook", "uninstall", a.Name), "Removed")
			has(t, c.ok("hook", "uninstall", a.Name), "no hooks")
		})
	}
}

func TestAProjectsHookNamesSledhookWithoutAPathAndDoctorMissesEitherProgram(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	newHome(t)
	c, _ := alone(t)
	onPath := func(program string) string { return filepath.Join(os.Getenv("PATH"), program) }
	install := func() string {
		check(exec.Command("sledctl", "hook", "install", "claude", "--level=project").Run())
		return string(must(os.ReadFile(".claude/settings.json")))
	}
	check(os.Symlink(filepath.Join(programs(), "sledctl"), onPath("sledctl")))
	has(t, install(), `"sledctl hook claude `)
	check(os.Symlink(filepath.Join(programs(), "sledhook"), onPath("sledhook")))
	has(t, install(), `"sledhook claude `)
	for _, program := range []string{"sledctl", "sledhook"} {
		check(os.Remove(onPath(program)))
		has(t, c.try("doctor").out, "runs "+program+", which is not there")
	}
}
