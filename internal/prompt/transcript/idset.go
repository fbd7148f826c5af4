package transcript

import (
	"hash/maphash"
	"slices"
)

var seed = maphash.MakeSeed()

// hashOf stands for a text of any length. It differs between processes, so it is never stored.
func hashOf(text string) uint64 { return maphash.String(seed, text) }

const (
	// maxIDs is how many ids an idSet remembers at least. Ids need to be unique only within a
	// request, and no request has room for that many calls.
	maxIDs = 1 << 20
	// longestRun bounds the work of adding an id.
	longestRun = 1 << 15
)

// idSet is a set of call ids that takes 8 bytes for each, and is cheap to copy. It is a list of
// sorted runs of hashes, oldest first. A run is never changed, so copies share their runs.
type idSet struct {
	runs [][]uint64
	size int
}

// fork returns a copy that can be added to.
func (s idSet) fork() idSet { return idSet{slices.Clone(s.runs), s.size} }

func (s *idSet) has(hash uint64) bool {
	return slices.ContainsFunc(s.runs, func(run []uint64) bool {
		_, found := slices.BinarySearch(run, hash)
		return found
	})
}

// add adds the ids that are not empty, and returns how many those are.
func (s *idSet) add(ids []string) int {
	var run []uint64
	for _, id := range ids {
		if id != "" {
			run = append(run, hashOf(id))
		}
	}
	added := len(run)
	if added == 0 {
		return 0
	}
	slices.Sort(run)
	// Merging runs of similar length keeps the number of short runs logarithmic.
	last := len(s.runs) - 1
	for ; last >= 0 && len(s.runs[last]) < min(2*len(run), longestRun); last-- {
		run = merge(s.runs[last], run)
	}
	s.runs = append(slices.Delete(s.runs, last+1, len(s.runs)), run)
	s.size += added
	for s.size-len(s.runs[0]) >= maxIDs {
		s.size -= len(s.runs[0])
		s.runs = slices.Delete(s.runs, 0, 1)
	}
	return added
}

func merge(a, b []uint64) []uint64 {
	out := make([]uint64, 0, len(a)+len(b))
	for len(a) > 0 && len(b) > 0 {
		if b[0] < a[0] {
			a, b = b, a
		}
		out = append(out, a[0])
		a = a[1:]
	}
	return append(append(out, a...), b...)
}
