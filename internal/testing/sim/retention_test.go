package sim

import (
	"slices"
	"testing"
	"testing/synctest"
)

const defaultRetentionSeeds = 100

func TestRetentionKeepsItsPromisesUnderFaults(t *testing.T) {
	runSeeds(t, RunRetention, defaultRetentionSeeds, []string{
		"a reader was told of expired events", "mail was told after its age", "a session expired",
		"a story's event outlived its age", "something that was due had to stay", "a member missed a redaction",
		"a secret was looked for", "a cursor stood for forgotten sleds", "restore", "adopt", "partition", "crash",
	})
}

func TestTheCheckerFailsWithoutEachRuleOfRetention(t *testing.T) {
	if testing.Short() {
		t.Skip("it searches hundreds of seeds, which takes many minutes under the race detector")
	}
	for without, check := range map[rule]string{
		countsExpired: checkCounted, keepsOnlyCopy: checkOnlyCopy, takesFloors: checkConverges,
		takesStories: checkOutlives, takesMail: checkOutlives, redactsOnWake: checkRedacted,
	} {
		t.Run(string(without), func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(defaultRetentionSeeds) {
				var result Result
				synctest.Test(t, func(*testing.T) { result = runRetention(seed, false, without) })
				if slices.ContainsFunc(result.Violations, func(v Violation) bool { return v.Check == check }) {
					t.Logf("seed %d breaks %s", seed, check)
					return
				}
			}
			t.Errorf("no seed breaks %s", check)
		})
	}
}
