package sim

import (
	"flag"
	"fmt"
	"maps"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const defaultSeeds = 300

var (
	seeds     = flag.Int("seeds", 0, "how many seeds to run (default 300; 20 with -short)")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	nodeLogs  = flag.Bool("logs", false, "put the nodes' logs in a failure's trace")
)

// rareCases must each occur in defaultSeeds seeds. A simulation that no longer reached them would pass for ever.
var rareCases = []string{
	"a write failed", "may_repeat, by marks", "may_repeat, by cursor", "events held back or on their way",
	"a frame of several appends", "a frame answered several reads", "a call was declined in a frame",
	"a wait ran out", "a wait ended with news", "a client passed over a provisional cursor",
	"may_diverge", "the conversation branched", "messages were sent again",
	"mail was told", "mail was flagged", "a claim was granted", "a claim was provisional", "a claim was refused",
	"ClaimNext gave a story", "a claim was contested", "a claim lapsed", "edits of a brief were merged",
	"the cluster kept the first format", "a new session started while members were down",
	"the first home moved in the calm", "the first home moved in the storm", "force-first-home",
	"a runner left in the calm", "a runner left in the calm again", "a runner left in the storm",
	"a hub passed a hand-over on", "a hub passed an append on", "a hub relayed events",
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	wanted := slices.Clone(rareCases)
	for _, f := range faults {
		wanted = append(wanted, f.name)
	}
	runSeeds(t, Run, defaultSeeds, wanted)
}

// runSeeds runs as many simulations as the flags say. With the usual number or more, each wanted case must occur.
func runSeeds(t *testing.T, run func(seed uint64, verbose bool) Result, usual int, wanted []string) {
	n := *seeds
	if n == 0 && testing.Short() {
		n = 20
	} else if n == 0 {
		n = usual
	}
	// A seed makes much garbage and keeps little, so collecting less often saves time.
	defer debug.SetGCPercent(debug.SetGCPercent(400))

	total := &tally{seen: map[string]int{}, broken: map[string]int{}}
	var started atomic.Int64
	var workers sync.WaitGroup
	for worker := range min(runtime.GOMAXPROCS(0), n) {
		workers.Go(func() {
			t.Run(fmt.Sprint("worker", worker), func(t *testing.T) {
				for i := started.Add(1); i <= int64(n); i = started.Add(1) {
					seed := *firstSeed + uint64(i) - 1
					var result Result
					synctest.Test(t, func(*testing.T) { result = run(seed, *nodeLogs) })
					total.add(t, seed, result)
				}
			})
		})
	}
	workers.Wait()

	slices.Sort(total.healing)
	t.Logf("%d of %d seeds failed %v; healing took %v at the median and %v at most",
		total.failures, n, total.broken, total.healing[n/2], total.healing[n-1])
	for _, what := range slices.Sorted(maps.Keys(total.seen)) {
		t.Logf("%7d %s", total.seen[what], what)
	}
	for _, what := range wanted {
		if n >= usual && total.seen[what] == 0 {
			t.Errorf("no seed reached %q", what)
		}
	}
}

// tally sums the results of many seeds.
type tally struct {
	mu       sync.Mutex
	seen     map[string]int
	broken   map[string]int // how many seeds broke each check
	failures int
	healing  []time.Duration
}

// add counts a result, and fails t if it has violations. Only the first few failures print their traces.
func (s *tally) add(t *testing.T, seed uint64, result Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for what, times := range result.Seen {
		s.seen[what] += times
	}
	s.healing = append(s.healing, result.Healing)
	if len(result.Violations) == 0 {
		return
	}
	report := ""
	reported := map[string]bool{}
	for _, v := range result.Violations {
		if !reported[v.Check] {
			reported[v.Check] = true
			s.broken[v.Check]++
			report += fmt.Sprintf("\nseed %d breaks %s: %s", seed, v.Check, v.Detail)
		}
	}
	const again = "go test ./internal/testing/sim -run %s -count 20 -failfast -logs -seeds 1 -seed"
	report += fmt.Sprintf("\nagain: "+again+" %d\n%s", path.Dir(t.Name()), seed, result.Schedule)
	s.failures++
	if s.failures <= 3 {
		report += result.Trace
	}
	t.Error(report)
}
