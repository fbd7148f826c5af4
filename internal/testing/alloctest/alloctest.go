// Package alloctest checks that a parser allocates no more than a multiple of its input.
package alloctest

import (
	"runtime"
	"testing"
)

// slack allows for error messages, buffers of a fixed size, and tables that are built on first use.
const slack = 256 << 10

// Bound runs parse, and fails the test if it allocates more than factor bytes for each of size
// bytes of input. Garbage counts too. The runtime's figure includes other goroutines, so a run that
// is over the bound is repeated before it fails.
func Bound(t testing.TB, size, factor int, parse func()) {
	t.Helper()
	var before, after runtime.MemStats
	for range 3 {
		runtime.ReadMemStats(&before)
		parse()
		runtime.ReadMemStats(&after)
		if after.TotalAlloc-before.TotalAlloc <= uint64(size*factor+slack) {
			return
		}
	}
	t.Fatalf("%d bytes of input took %d; the bound is %d times the input",
		size, after.TotalAlloc-before.TotalAlloc, factor)
}
