// Command bench measures sledmesh beside Redis Streams and NATS JetStream, with
// every acknowledgement on disk. It starts each server itself, on loopback, and
// reads back all that it writes. It runs on Linux, from its own directory.
// docs/performance.md describes the rows.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// config is what a run measures, and how large.
type config struct {
	rows, peers []string
	bin, dir    string
	profiles    string
	rounds      int
	round       time.Duration
	// shrink divides every count of events, sessions and changes.
	shrink int
	// nodes is the size of the large cluster.
	nodes int
	// sleds is how many outbound-only sleds the fleet has.
	sleds int
	log   io.Writer
}

type row struct {
	name    string
	measure func(*lab) ([]figure, error)
}

// rateRows are those that -quick runs.
var rateRows = []row{
	{"append-64", func(l *lab) ([]figure, error) { return l.appendRow(64, 1, "2 x") }},
	{"append-batch", func(l *lab) ([]figure, error) { return l.appendRow(1, 256, "2 x") }},
	{"append-1", func(l *lab) ([]figure, error) { return l.appendRow(1, 1, "1 x") }},
	{"context-64", func(l *lab) ([]figure, error) { return l.contextRow(64, "1.5 x") }},
	{"context-1", func(l *lab) ([]figure, error) { return l.contextRow(1, "1 x") }},
}

var rows = slices.Concat(rateRows, overTCP(rateRows), []row{
	{"plain-append", (*lab).plainAppendRow},
	{"plain-context", (*lab).plainContextRow},
	{"replicated", (*lab).replicatedRow},
	{"spread", (*lab).spreadRow},
	{"catch-up", (*lab).catchUpRow},
	{"scale", (*lab).scaleRow},
	{"selective", (*lab).selectiveRow},
	{"search", (*lab).searchRow},
	{"waiters", (*lab).waitersRow},
	{"busy", (*lab).busyRow},
	{"claim", (*lab).claimRow},
	{"mail", (*lab).mailRow},
	{"transcript", (*lab).transcriptRow},
	{"hook", (*lab).hookRow},
	{"proxy", (*lab).proxyRow},
	{"churn", (*lab).churnRow},
	{"bounded-events", (*lab).boundedEventsRow},
	{"bounded-sessions", (*lab).boundedSessionsRow},
	{"pass", (*lab).passRow},
	{"redact", (*lab).redactRow},
	{"idle", (*lab).idleRow},
	{"fleet", (*lab).fleetRow},
	{"greedy", (*lab).greedyRow},
})

func rowNames() (names []string) {
	for _, r := range rows {
		names = append(names, r.name)
	}
	return names
}

func main() {
	serveIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out, log io.Writer) error {
	c, asJSON, err := parse(args, log)
	if err != nil {
		return err
	}
	if c.bin == "" {
		c.bin = filepath.Join("..", "bin")
		fmt.Fprintln(log, "building the programs")
		build := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", "bin/", "./cmd/...")
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build the servers (run this from bench/): %w\n%s", err, output)
		}
	}
	var figures []figure
	for _, r := range rows {
		if !slices.Contains(c.rows, r.name) {
			continue
		}
		measured, err := c.inLab(ctx, r)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		for _, f := range measured {
			f.Name = strings.TrimSpace(r.name + " " + f.Name)
			fmt.Fprintln(log, f.line())
			figures = append(figures, f)
		}
	}
	if asJSON {
		return writeJSON(out, figures)
	}
	return writeTable(out, figures)
}

func parse(args []string, log io.Writer) (c config, asJSON bool, err error) {
	c.log = log
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(log)
	quick := flags.Bool("quick", false, "run only the first five rows")
	only := flags.String("rows", "", "run only these rows, of "+strings.Join(rowNames(), ","))
	peers := flags.String("peers", "redis,jetstream", "the peers to measure")
	flags.BoolVar(&asJSON, "json", false, "print JSON, not a table")
	flags.StringVar(&c.bin, "bin", "", "the directory that holds the programs (default: build them)")
	flags.StringVar(&c.dir, "dir", filepath.Join("..", "bin"),
		"where the servers keep data: a directory on the disk to measure")
	flags.StringVar(&c.profiles, "profile", "",
		"write processor profiles of the rows that are rates into this directory")
	flags.IntVar(&c.rounds, "rounds", 5, "rounds for each contender, after one to warm up")
	flags.DurationVar(&c.round, "round", time.Second, "the length of a round")
	flags.IntVar(&c.shrink, "shrink", 1, "divide the counts of events, sessions and changes by this")
	flags.IntVar(&c.nodes, "nodes", 16, "the size of the large cluster")
	flags.IntVar(&c.sleds, "sleds", 200, "the outbound-only sleds of the fleet")
	if err := flags.Parse(args); err != nil {
		return c, false, err
	}
	c.rows, c.peers = rowNames(), list(*peers)
	if *quick {
		c.rows = c.rows[:len(rateRows)]
	}
	if *only != "" {
		c.rows = list(*only)
	}
	if flags.NArg() > 0 {
		return c, false, fmt.Errorf("unexpected argument %q: name rows with -rows", flags.Arg(0))
	}
	if c.rounds < 1 || c.round <= 0 || c.shrink < 1 || min(c.nodes, c.sleds) < 2 {
		return c, false, errors.New("-rounds, -round and -shrink must be above 0, and -nodes and -sleds above 1")
	}
	return c, asJSON, errors.Join(
		known("-rows", c.rows, rowNames()),
		known("-peers", c.peers, []string{"redis", "jetstream"}))
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

func known(flag string, names, all []string) error {
	for _, name := range names {
		if !slices.Contains(all, name) {
			return fmt.Errorf("%s: there is no %q (known: %s)", flag, name, strings.Join(all, ", "))
		}
	}
	return nil
}

// count returns n divided by -shrink, and at least 1.
func (c *config) count(n int) int { return max(n/c.shrink, 1) }
