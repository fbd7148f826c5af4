package main

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestMain(m *testing.M) {
	serveIfAsked()
	os.Exit(m.Run())
}

// runTiny runs the real servers for a moment. Under -short it leaves out
// JetStream, whose server takes a minute to compile.
func runTiny(t *testing.T, args ...string) []byte {
	t.Helper()
	args = append(args, "-dir", t.TempDir(), "-rounds", "1", "-round", "20ms", "-shrink", "1000", "-nodes", "4", "-sleds", "3")
	if testing.Short() {
		args = append(args, "-peers", "redis")
	}
	var out bytes.Buffer
	if err := run(t.Context(), args, &out, t.Output()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestQuickPrintsFiveRatiosAsJSON(t *testing.T) {
	var list []map[string]any
	if err := json.Unmarshal(runTiny(t, "-quick", "-json"), &list); err != nil {
		t.Fatal(err)
	}
	var names []any
	for _, f := range list {
		if keys := slices.Sorted(maps.Keys(f)); !slices.Equal(keys, []string{"name", "ours", "peer", "ratio"}) {
			t.Fatalf("a row has the fields %v", keys)
		}
		names = append(names, f["name"])
		if f["ratio"] != f["ours"].(float64)/f["peer"].(float64) {
			t.Errorf("the ratio is not ours over the peer's: %v", f)
		}
	}
	if want := []any{"append-64", "append-batch", "append-1", "context-64", "context-1"}; !slices.Equal(names, want) {
		t.Errorf("got the rows %v, want %v", names, want)
	}
}

func TestEveryOtherRowIsMeasured(t *testing.T) {
	names := rowNames()[len(rateRows):]
	table := string(runTiny(t, "-rows", strings.Join(names, ",")))
	for _, name := range names {
		if !strings.Contains(table, "\n| "+name+" ") {
			t.Errorf("no row %s in:\n%s", name, table)
		}
	}
}

func TestAServerThatLosesRepeatsOrChangesAnEventFailsTheRow(t *testing.T) {
	for name, spoil := range map[string]func([]string) []string{
		"none":    slices.Clone[[]string],
		"loses":   func(log []string) []string { return log[1:] },
		"repeats": func(log []string) []string { return append(log, log[0]) },
		"changes": func(log []string) []string { return append(log[1:], strings.ToUpper(log[0])) },
	} {
		var log []string
		s := system{
			append: func(first, _ int) error {
				log = append(log, payloads[first%poolSize])
				return nil
			},
			readBack: func() (read tally, _ error) {
				for _, payload := range spoil(log) {
					read.add(payload)
				}
				return read, nil
			},
		}
		l := &lab{config: &config{round: time.Millisecond}}
		if _, _, err := l.runRound(s.appending(1, 1), 0, 1); (err == nil) != (name == "none") {
			t.Errorf("fault %q: got %v", name, err)
		}
	}
}

func TestABlockMustHoldTheNextTenEvents(t *testing.T) {
	text := "<system-reminder>\n"
	for _, e := range eventsFrom(poolSize-3, perRead) {
		text += "story: " + e.GetNote() + "\n"
	}
	block := &pb.AssemblePromptContextResponse{Text: text + "</system-reminder>\n"}
	if err := checkBlock(poolSize-3, block, nil); err != nil {
		t.Error(err)
	}
	if checkBlock(poolSize-2, block, nil) == nil || checkBlock(0, &pb.AssemblePromptContextResponse{}, nil) == nil {
		t.Error("a wrong block passed")
	}
}

func TestEventsAreTwoHundredBytesAndAllDifferent(t *testing.T) {
	if slices.ContainsFunc(payloads, func(p string) bool { return len(p) != 200 }) {
		t.Error("an event is not 200 bytes long")
	}
	if n := len(slices.Compact(slices.Sorted(slices.Values(payloads)))); n != poolSize {
		t.Errorf("%d of %d events differ", n, poolSize)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-rows append-46": `no "append-46"`, "-peers kafka": `no "kafka"`, "-rounds 0": "-rounds", "spread": `"spread"`,
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}
