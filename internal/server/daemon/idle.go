package daemon

/*
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
static void trim(void) { malloc_trim(0); }
#else
static void trim(void) {}
#endif
*/
import "C"

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// A node is idle if it allocates less than idleBytes in idlePeriod.
	idlePeriod = 5 * time.Second
	idleBytes  = 512 << 10
	// leastGarbage is the least that is worth a collection.
	leastGarbage = 1 << 20
)

// garbageMeter decides when a node should give its garbage back to the system.
type garbageMeter struct {
	// These are the bytes that had been allocated at the last look, and at the last release.
	atLook, atRelease uint64
}

// due is called once in each idlePeriod. A collection costs as much as the live heap, so it must free a part of that.
func (m *garbageMeter) due(allocated, live uint64) bool {
	idle := allocated-m.atLook < idleBytes
	m.atLook = allocated
	if !idle || allocated-m.atRelease < max(leastGarbage, live/4) {
		return false
	}
	m.atRelease = allocated
	return true
}

// releaseWhileIdle gives back the memory that a spell of work has left unused, until stop is closed. Go
// would keep twice the live heap, and glibc all that Automerge has ever had.
func releaseWhileIdle(stop <-chan struct{}) {
	var meter garbageMeter
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	for {
		select {
		case <-stop:
			return
		case <-time.After(idlePeriod):
		}
		metrics.Read(samples)
		if meter.due(samples[0].Value.Uint64(), samples[1].Value.Uint64()) {
			runtime.GC() // pools, and the finalizers that free Automerge's documents, need two collections
			debug.FreeOSMemory()
			C.trim()
		}
	}
}
