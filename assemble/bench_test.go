package assemble

import (
	"fmt"
	"testing"

	"github.com/sledmesh/sledmesh/crdt"
)

func BenchmarkFold(b *testing.B) {
	for _, stories := range []int{1, 40, 20_000} {
		log := make([]crdt.Event, 20_000)
		for i := range log {
			log[i] = crdt.Event{
				Sled: "a", Pos: crdt.Pos{Run: 1, Seq: uint64(i + 1)}, UnixNano: int64(i),
				Story: fmt.Sprint(i % stories), To: "qa", Note: "the tests pass",
			}
		}
		b.Run(fmt.Sprintf("stories=%d", stories), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Digest([]Source{from(log...)}, Options{MaxBytes: 4000}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
