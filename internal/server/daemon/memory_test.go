package daemon

import "testing"

const mib = 1 << 20

func TestTheMemoryLimitRespectsTheCgroup(t *testing.T) {
	for _, c := range []struct{ flag, cgroup, machine, want uint64 }{
		{0, 0, 16384, 8192},
		{0, 1024, 16384, 1024},
		{0, 12000, 16384, 12000},
		{0, 32768, 16384, 8192}, // a limit above the machine's memory limits nothing
		{512, 1024, 16384, 512},
		{2048, 1024, 16384, 1024},
		{2048, 0, 1024, 2048},
		{0, 100, 16384, 192},
		{100, 0, 16384, 0},
	} {
		got, err := chooseMemory(c.flag*mib, c.cgroup*mib, c.machine*mib)
		if uint64(got) != c.want*mib || (err != nil) != (c.want == 0) {
			t.Errorf("%+v: got %d MiB, %v", c, got/mib, err)
		}
	}
}
