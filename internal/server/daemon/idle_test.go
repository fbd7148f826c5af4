package daemon

import "testing"

func TestGarbageIsReleasedOnceAfterWorkAndNeverDuringIt(t *testing.T) {
	var meter garbageMeter
	var allocated uint64
	for i, look := range []struct {
		more, live uint64
		want       bool
	}{
		{50 * mib, 4 * mib, false},
		{50 * mib, 4 * mib, false},
		{1000, 4 * mib, true},
		{1000, 4 * mib, false},
		{10 * mib, 400 * mib, false},
		{1000, 400 * mib, false}, // too little for so costly a collection
		{1000, 4 * mib, true},
	} {
		allocated += look.more
		if got := meter.due(allocated, look.live); got != look.want {
			t.Errorf("look %d: due is %v", i, got)
		}
	}
}
