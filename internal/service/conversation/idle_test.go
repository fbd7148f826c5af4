package conversation

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

func TestIdleSessionIsDroppedFromMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(Options{})
		go s.Run(t.Context().Done())
		s.windows.Put("idle", transcript.Cached{Window: &transcript.Window{}}, time.Now())
		time.Sleep(idleTime / 2)
		s.windows.Put("busy", transcript.Cached{Window: &transcript.Window{}}, time.Now())
		time.Sleep(idleTime * 3 / 4)
		if s.windows.Get("idle", false).Window != nil || s.windows.Get("busy", false).Window == nil {
			t.Error("want the idle session dropped, and the busy one kept")
		}
	})
}
