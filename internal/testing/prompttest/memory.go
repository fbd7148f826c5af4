package prompttest

import (
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
)

// Allocated returns how many bytes the process allocated while f ran, whether or not they were kept.
func Allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// Shape is a text that can be made any size: Start, then Unit many times, then End. Each "#" in Unit
// becomes the number of the repeat.
type Shape struct{ Start, Unit, End string }

// Text returns the shape at about the given size.
func (s Shape) Text(size int) string {
	var text strings.Builder
	text.WriteString(s.Start)
	for i := 0; s.Unit != "" && text.Len() < size; i++ {
		text.WriteString(strings.ReplaceAll(s.Unit, "#", strconv.Itoa(i)))
	}
	return text.String() + s.End
}

// FuzzShapes fuzzes parsers with shapes of up to 256 KiB, so that it meets long, wide and deep
// inputs. It fails if one allocates more than factor times the input's size.
func FuzzShapes(f *testing.F, seeds []Shape, factor int, parsers ...func(t *testing.T, text string)) {
	const largest = 256 << 10
	for _, s := range seeds {
		f.Add(s.Start, s.Unit, s.End, uint32(100))
		f.Add(s.Start, s.Unit, s.End, uint32(largest-1))
	}
	f.Fuzz(func(t *testing.T, start, unit, end string, size uint32) {
		text := Shape{start, unit, end}.Text(int(size % largest))
		for _, parse := range parsers {
			alloctest.Bound(t, len(text), factor, func() { parse(t, text) })
		}
	})
}
