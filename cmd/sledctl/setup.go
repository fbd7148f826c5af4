package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/doctor"
	"github.com/sledmesh/sledmesh/internal/agent/setup"
	"github.com/sledmesh/sledmesh/internal/platform/secret"
)

// serviceStartTime is how long setup waits for the service that it has started.
const serviceStartTime = 30 * time.Second

type setupCmd struct {
	Agents    []string `arg:"" optional:"" name:"agent" help:"Any of ${agents}. Default: those that are found."`
	Yes       bool     `short:"y" help:"Answer yes to every question."`
	Undo      bool     `help:"Take out what setup added. The sled's data stays."`
	NoService bool     `help:"Do not offer to run sledd as a user service."`
}

func (*setupCmd) Help() string {
	return "It shows what it would change, and asks first. It ends by logging one event, on the story " +
		setup.ProofStory + ", and reading it through each agent's hook. " +
		"--addr, --tls, --tls-ca and --token-file are written into the settings. " +
		"A --token is saved in a file that only you can read."
}

func (c *setupCmd) Run(ctx context.Context, a *app) error {
	agents, err := c.chosenAgents()
	if err != nil {
		return err
	}
	d := &dialog{app: a, yes: c.Yes, answers: bufio.NewReader(a.stdin)}
	if file, ok := a.stdin.(*os.File); ok {
		d.typed = isTerminal(file)
	}
	if a.JSON { // Standard output is for the result alone.
		d.app = &app{globals: a.globals, stdout: a.stderr, stderr: a.stderr}
	}
	var report doctor.Report
	if c.Undo {
		report, err = c.undo(ctx, d, agents)
	} else {
		report, err = c.install(ctx, a, d, agents)
	}
	if err != nil {
		return err
	}
	if err := a.printReport(report); err != nil || !report.Failed() {
		return err
	}
	return exitStatus(1)
}

func (c *setupCmd) chosenAgents() ([]agent.Agent, error) {
	for _, name := range c.Agents {
		if _, known := agent.Named(name); !known {
			return nil, fmt.Errorf("%q is not an agent (known: %s)", name, agent.Names())
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(agent.All), func(a agent.Agent) bool {
		return !slices.Contains(c.Agents, a.Name) && (len(c.Agents) > 0 || !a.Present())
	})
	if len(chosen) == 0 && !c.Undo {
		return nil, fmt.Errorf(`found no coding agent on this machine; install one (%s), `+
			`or name it, as in "sledctl setup claude"`, agent.Names())
	}
	return chosen, nil
}

func (c *setupCmd) install(ctx context.Context, a *app, d *dialog, agents []agent.Agent) (doctor.Report, error) {
	command, err := a.ownCommand(false)
	if err != nil {
		return nil, err
	}
	var token string
	if a.TokenFile == "" {
		token = strings.TrimSpace(a.Token)
	}
	plan, err := setup.Install(agents, command, token)
	if err != nil {
		return nil, fmt.Errorf("%w; nothing was changed", err)
	}
	var service setup.Plan
	useThisNode := a.Addr != "" || !setup.UseAnotherNode(agents)
	if useThisNode {
		service, err = c.checkNode(ctx, a, d, command.Program)
	}
	if err != nil {
		return nil, err
	}
	plan = slices.Concat(service, plan)
	if err := d.confirm(ctx, plan, "The agents' settings are up to date."); err != nil {
		return nil, err
	}
	report := plan.Apply(ctx)
	serviceFailed := slices.ContainsFunc(report, func(f doctor.Finding) bool { return f.Check == "service" })
	if service.HasChanges() && !serviceFailed {
		report = append(report, awaitService(ctx, a)...)
	}
	if useThisNode && a.node == nil {
		report.Add(doctor.Fail, "event", `start a node with "sledd", and run this command again`,
			"no event can get through, because no node answers")
		return report, nil
	}
	proofs, err := setup.Prove(ctx, agents)
	return append(report, proofs...), err
}

// checkNode looks for the node. If this machine has none, it offers a service, and returns the plan for that.
func (c *setupCmd) checkNode(ctx context.Context, a *app, d *dialog, program string) (setup.Plan, error) {
	err := a.connect(ctx)
	if err == nil {
		return nil, d.say("The node %s answers.", a.node.GetName())
	}
	if _, unreachable := errors.AsType[*connectError](err); !unreachable || a.Addr != "" {
		return nil, fmt.Errorf("%w; nothing was changed", err)
	}
	const startIt = `The hooks do nothing until you start one with "sledd".`
	if c.NoService {
		return nil, d.say("No node answers on this machine. %s", startIt)
	}
	service, err := setup.Service(ctx, program)
	if err != nil {
		return nil, d.say("No node answers on this machine, and %v. %s", err, startIt)
	}
	if wanted, err := d.ask(ctx, "No node answers on this machine. Run sledd as a user service?"); !wanted {
		return nil, err
	}
	return service, nil
}

func awaitService(ctx context.Context, a *app) (report doctor.Report) {
	ctx, cancel := context.WithTimeout(ctx, serviceStartTime)
	defer cancel()
	for a.connect(ctx) != nil {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			report.Add(doctor.Fail, "service", `read "journalctl --user -u sledd"`,
				"sledd was started, and does not answer")
			return report
		}
	}
	report.Add(doctor.OK, "service", "", "the sled %s is running", a.node.GetName())
	return report
}

func (c *setupCmd) undo(ctx context.Context, d *dialog, agents []agent.Agent) (doctor.Report, error) {
	everything := len(c.Agents) == 0
	plan := setup.Uninstall(agents)
	if everything {
		plan = setup.UninstallAll()
	}
	if err := d.confirm(ctx, plan, "There is nothing to take out."); err != nil {
		return nil, err
	}
	report := plan.Apply(ctx)
	if everything {
		setup.Tidy()
	}
	if plan.HasChanges() && !report.Failed() {
		report.Add(doctor.OK, "undo", "", "taken out; restart any agent that is running")
	}
	return report, nil
}

// dialog talks with the person.
type dialog struct {
	*app
	answers *bufio.Reader
	// yes answers every question.
	yes bool
	// typed says that answers come from a terminal, which shows them and ends the line.
	typed bool
}

// confirm shows the changes of a plan, and returns an error unless the person agrees to them.
func (d *dialog) confirm(ctx context.Context, plan setup.Plan, ifEmpty string) error {
	if len(plan) == 0 {
		return d.say("%s", ifEmpty)
	}
	var rows [][]string
	for _, s := range plan {
		subject := strings.TrimSpace(s.Agent + " " + s.Subject)
		if s.Refusal != nil {
			rows = append(rows, []string{subject, "no change: " + s.Refusal.Error()})
		} else {
			rows = append(rows, []string{subject, s.Path}, []string{" ", "  " + secret.Hide(s.Action)})
		}
	}
	if err := errors.Join(d.say("The plan:"), d.table(rows...)); err != nil || !plan.HasChanges() {
		return err
	}
	agreed, err := d.ask(ctx, "Make these changes?")
	if err == nil && !agreed {
		err = errors.New("nothing was changed")
	}
	return err
}

// ask returns the answer to a question. An empty line means no.
func (d *dialog) ask(ctx context.Context, question string) (bool, error) {
	if d.yes {
		return true, d.say("%s yes", question)
	}
	for {
		fmt.Fprint(d.stdout, question, " [y/N] ")
		line, err := d.readLine(ctx)
		if err != nil || !d.typed {
			fmt.Fprintln(d.stdout)
		}
		if err != nil {
			return false, err
		}
		switch strings.ToLower(strings.TrimSpace(line)) {
		case "y", "yes":
			return true, nil
		case "", "n", "no":
			return false, nil
		}
	}
}

// readLine returns early on Ctrl-C. The process then exits, which ends the read.
func (d *dialog) readLine(ctx context.Context) (string, error) {
	lines := make(chan string, 1)
	go func() {
		line, _ := d.answers.ReadString('\n')
		lines <- line
	}()
	select {
	case <-ctx.Done():
		return "", errors.New("interrupted; nothing was changed")
	case line := <-lines:
		if line == "" {
			return "", errors.New("no answer came, so nothing was changed; in a script, give --yes")
		}
		return line, nil
	}
}
