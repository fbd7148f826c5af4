package sim

import "testing"

func TestTheCheckerNoticesAnHeirThatLacksEvents(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		w.split(1, refused)
		logOne(t, m[1])
		w.locked(func() { w.checkHeir(m[1], "a") })
		wantViolation(t, w, checkDurable)
	})
}

func TestTheCheckerNoticesANewSessionThatDependsOnItsFirstHome(t *testing.T) {
	h := newScript(byMarks)
	r := h.reply(storm, 1, 2, 3)
	r.mustBeExact, r.resp.Provisional = true, true
	if got := h.check(); len(got) != 1 || got[0].Check != checkStartsAlone {
		t.Errorf("got %v", got)
	}
}
