package compat

import (
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestAnOldMemberWorksBesideAFullOneAndPassesADismissalOn(t *testing.T) {
	baseline(t)
	t.Parallel()
	alpha := start(t, today(t), "alpha", nil)
	beta := startOld(t, "beta", alpha)
	startOld(t, "gamma", alpha).Stop()
	gamma := start(t, today(t), "gamma", beta)
	alpha.Ctl("dismiss", "gamma")
	harness.Converge(t, alpha, beta, gamma)

	alpha.Args = []string{"--min-free-mib", "4000000000"}
	alpha.Restart()
	harness.Converge(t, alpha, beta, gamma)
	beta.Ctl("log", "42_login", "--to", "coding")
	harness.Eventually(t, "the full first home to give a new session to the old member", func() error {
		r := beta.Sledctl("context", "new", "--strict").Run()
		if r.Err == nil && !strings.Contains(r.Stdout, "42_login") {
			t.Fatalf("it was told %q", r.Stdout)
		}
		return r.Err
	})
	if notices := gamma.Sledctl("sleds").Run().Stderr; strings.Contains(notices, "earlier key") {
		t.Errorf("gamma has the notices %q", notices)
	}

	alpha.Args = nil
	restartAs(t, alpha, baseline(t))
	harness.Converge(t, alpha, beta, gamma)
}
