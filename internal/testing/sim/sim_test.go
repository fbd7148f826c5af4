package sim

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var (
	seeds     = flag.Int("seeds", 0, "how many seeds to run (default 300; 20 with -short)")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	nodeLogs  = flag.Bool("logs", false, "put the nodes' logs in a failure's history")
)

func TestPromisesHoldUnderFaults(t *testing.T) {
	n := *seeds
	if n == 0 {
		if n = 300; testing.Short() {
			n = 20
		}
	}
	seen, broken, failures := map[string]int{}, map[string]int{}, 0
	var healing []time.Duration
	for seed := *firstSeed; seed < *firstSeed+uint64(n); seed++ {
		var result Result
		synctest.Test(t, func(*testing.T) { result = Run(seed, *nodeLogs) })
		for what, times := range result.Seen {
			seen[what] += times
		}
		healing = append(healing, result.Healing)
		if len(result.Violations) == 0 {
			continue
		}
		report, checks := "", map[string]bool{}
		for _, v := range result.Violations {
			if !checks[v.Check] {
				checks[v.Check] = true
				broken[v.Check]++
				report += fmt.Sprintf("\nseed %d breaks %s: %s", seed, v.Check, v.Detail)
			}
		}
		report += fmt.Sprintf("\nagain: go test ./internal/testing/sim -run Promises -count 20 -failfast -seeds 1 -seed %d -logs\n%s", seed, result.Schedule)
		if failures++; failures <= 3 {
			report += result.Trace
		}
		t.Error(report)
	}
	slices.Sort(healing)
	t.Logf("%d of %d seeds failed %v; healing took %v at the median and %v at most", failures, n, broken, healing[n/2], healing[n-1])
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%7d %s", seen[what], what)
	}
	if n < 300 {
		return
	}
	// A simulation that has stopped reaching the hard cases would pass for ever.
	rare := []string{"a write failed", "may_repeat, by marks", "may_repeat, by cursor", "events held back or on their way"}
	for _, f := range faults {
		rare = append(rare, f.name)
	}
	for _, what := range rare {
		if seen[what] == 0 {
			t.Errorf("no seed reached %q", what)
		}
	}
}
