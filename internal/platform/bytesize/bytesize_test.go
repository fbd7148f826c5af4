package bytesize

import "testing"

const mib = 1 << 20

func TestASizeIsReadAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]Size{
		"1GiB": 1024 * mib, "1g": 1024 * mib, "1 GB": 1024 * mib, "1Gi": 1024 * mib, " 1.5G\r": 1536 * mib,
		"512m": 512 * mib, "524288KiB": 512 * mib, "536870912": 512 * mib,
		"512": 0, "0": 0, "-1G": 0, "1,5G": 0, "lots": 0, "50%": 0, "1e9": 0, "9999999T": 0,
	} {
		var got Size
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}

func TestASizeIsPrintedInItsLargestUnit(t *testing.T) {
	for size, want := range map[Size]string{0: "0 B", 1023: "1023 B", 1536 * mib: "1.5 GiB", 1 << 50: "1024 TiB"} {
		if got := size.String(); got != want {
			t.Errorf("%d: got %q, want %q", uint64(size), got, want)
		}
	}
}
