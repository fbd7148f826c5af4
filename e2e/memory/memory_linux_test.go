// Package memory tests that a real node stays within --max-memory.
package memory

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/testing/greedy"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// numberAfter returns the number that follows a label at the start of a line.
func numberAfter(t *testing.T, text []byte, err error, label string) (n float64) {
	t.Helper()
	_, rest, _ := strings.Cut(string(text), "\n"+label)
	if _, scanErr := fmt.Sscan(rest, &n); err != nil || scanErr != nil {
		t.Fatalf("read %s: %v, %v", label, err, scanErr)
	}
	return n
}

func metric(t *testing.T, n *harness.Node, name string) float64 {
	t.Helper()
	resp, err := http.Get("http://" + n.HTTP + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return numberAfter(t, text, err, name+" ")
}

func peakMiB(t *testing.T, n *harness.Node) float64 {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.Pid()))
	return numberAfter(t, text, err, "VmHWM:") / 1024
}

func TestANodeOutlivesStalledWatchersAndTheWorstRequests(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves gigabytes")
	}
	n := harness.Start(t, harness.Options{Name: "alpha", Args: []string{"--max-memory", "1GiB"}})
	target := greedy.Target{GRPC: n.GRPC, HTTP: n.HTTP}
	requests, err := greedy.WorstRequests(1)
	if err != nil {
		t.Fatal(err)
	}
	ctx, hangUp := context.WithTimeout(t.Context(), 8*time.Minute)
	defer hangUp()
	if err := target.StallWatchers(ctx, 5000); err != nil {
		t.Fatal(err)
	}
	if open := metric(t, n, "sledmesh_streams"); open != 5000 {
		t.Fatalf("%v watchers are open", open)
	}
	t.Logf("with the watchers: %.0f MiB resident, %.0f MiB charged",
		peakMiB(t, n), metric(t, n, "sledmesh_memory_used_bytes")/(1<<20))

	var refusals int
	flooded := make(chan error, 1)
	go func() {
		var err error
		refusals, err = target.Flood(ctx, requests, 20)
		flooded <- err
	}()
	// This caller opens a new connection each time. A retry would be reported on standard error.
	for calls := 0; len(flooded) == 0; calls++ {
		if r := n.Sledctl("--timeout", "2m", "log", fmt.Sprint("story-", calls), "--to", "qa").Run(); r.Err != nil ||
			strings.Contains(r.Stderr, "trying again") {
			t.Fatalf("another caller's call %d: %v: %s", calls, r.Err, r.Stderr)
		}
	}
	if err := <-flooded; err != nil {
		t.Fatal(err)
	}
	peak := peakMiB(t, n)
	t.Logf("after the flood: %.0f MiB resident at the peak, %d refusals, %v connections closed",
		peak, refusals, metric(t, n, "sledmesh_memory_evictions_total"))
	if peak > 1024 || refusals == 0 {
		t.Errorf("the node reached %.0f MiB, and refused %d requests", peak, refusals)
	}

	hangUp()
	harness.Eventually(t, "the memory to be given back", func() error {
		used := metric(t, n, "sledmesh_memory_used_bytes") - metric(t, n, "sledmesh_memory_cached_bytes")
		if used > 256<<10 {
			return fmt.Errorf("%v bytes are in use", used)
		}
		return nil
	})
	n.Stop()
}

func TestARequestThatCanNeverFitNamesTheFlag(t *testing.T) {
	n := harness.Start(t, harness.Options{Name: "alpha", Env: []string{"SLEDMESH_MAX_MEMORY=256m"}})
	if got := metric(t, n, "sledmesh_memory_budget_bytes"); got != 64<<20 {
		t.Errorf("the budget is %v bytes", got)
	}
	if got := metric(t, n, "go_gc_gomemlimit_bytes"); got != 144<<20 {
		t.Errorf("Go's soft limit is %v bytes", got)
	}
	batch := &pb.AppendEventsRequest{}
	for range 5000 {
		batch.Events = append(batch.Events, &pb.Event{Story: "s", Note: strings.Repeat("x", 4096)})
	}
	if _, err := harness.Client(t, n).Append(t.Context(), batch); !strings.Contains(fmt.Sprint(err), "--max-memory") {
		t.Errorf("got %v", err)
	}
}
