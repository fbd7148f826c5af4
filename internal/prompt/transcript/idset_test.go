package transcript

import (
	"strconv"
	"testing"
)

func TestIDSetRemembersTheNewestMillionInBoundedMemory(t *testing.T) {
	const total, batch = maxIDs + 200_000, 100
	var s, early idSet
	for first := 0; first < total; first += batch {
		ids := make([]string, batch)
		for i := range ids {
			ids[i] = strconv.Itoa(first + i)
		}
		s.add(ids)
		if first == 5*batch {
			early = s.fork()
		}
	}
	for i := total - maxIDs; i < total; i += 997 {
		if !s.has(hashOf(strconv.Itoa(i))) {
			t.Fatalf("id %d is forgotten", i)
		}
	}
	if s.size > maxIDs+4*longestRun || len(s.runs) > 64 {
		t.Errorf("it holds %d ids in %d runs", s.size, len(s.runs))
	}
	if !early.has(hashOf("599")) || early.has(hashOf("600")) {
		t.Error("a fork changed with its original")
	}
}
