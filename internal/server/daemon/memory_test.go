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

func TestASizeIsReadAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]byteSize{
		"1GiB": 1024 * mib, "1g": 1024 * mib, "1 GB": 1024 * mib, "1Gi": 1024 * mib, " 1.5G\r": 1536 * mib,
		"512m": 512 * mib, "524288KiB": 512 * mib, "536870912": 512 * mib,
		"512": 0, "0": 0, "-1G": 0, "1,5G": 0, "lots": 0, "50%": 0, "1e9": 0, "9999999T": 0,
	} {
		var got byteSize
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}
