package node_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/internal/mesh/replicate"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/disktest"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// tight is a cluster whose first home, a, has a small disk.
type tight struct {
	*enginetest.Cluster
	a, b, c *enginetest.Member
	disk    *disktest.Disk
	// fill fills the disk, and waits until the store has had time to notice.
	fill func()
}

// withTightDisk runs test for each way in which a disk can be full.
func withTightDisk(t *testing.T, test func(*testing.T, tight)) {
	for name, free := range map[string]int64{"below the limit": 15 << 20, "no byte left": 0} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
				disk := disktest.New(256 << 20)
				a := c.Add("a", func(config *node.EngineConfig) { config.FS, config.MinFree = disk, 16<<20 })
				w := tight{Cluster: c, a: a, b: c.Add("b"), c: c.Add("c"), disk: disk}
				w.fill = func() {
					disk.Fill(free)
					time.Sleep(2 * time.Second)
				}
				c.Settle()
				test(t, w)
			})
		})
	}
}

func toldExactly(t *testing.T, m *enginetest.Member, session string, want ...string) {
	t.Helper()
	resp := must(m.Sessions.Context(t.Context(), &ask{Session: session, Strict: true}))(t)
	if got := enginetest.Stories(resp.GetEvents()); !slices.Equal(got, want) || resp.GetMayRepeat() {
		t.Fatalf("%s told %s of %q (may repeat: %v), want %q", m.Name, session, got, resp.GetMayRepeat(), want)
	}
}

func stateOf(t *testing.T, m *enginetest.Member, key entity.Key) entity.State {
	t.Helper()
	return must(m.Store.Peek(key))(t)
}

func statusOf(of, on *enginetest.Member) replicate.PeerStatus {
	m, _ := on.Roster.View().Named(of.Name)
	return on.Peers.Status(m)
}

func wantFull(t *testing.T, what string, err error) {
	t.Helper()
	if !fault.Is(err, fault.DiskFull) || !strings.Contains(err.Error(), `the disk of "a" is full`) {
		t.Errorf("%s: got %v, want a full disk", what, err)
	}
}

func TestAFullNodeAsksForNoSessionAndGivesItsOwnAwayDurably(t *testing.T) {
	withTightDisk(t, func(t *testing.T, w tight) {
		w.b.Log("one")
		w.Settle()
		toldExactly(t, w.a, "at-a", "one")
		toldExactly(t, w.b, "at-b", "one")
		w.b.Log("two")
		w.Settle()
		w.fill()

		for _, session := range []string{"at-a", "at-b", "new"} {
			_, err := w.a.Sessions.Context(t.Context(), &ask{Session: session})
			wantFull(t, session, err)
		}
		_, err := w.a.Sessions.Update(t.Context(), &pb.UpdateSessionRequest{Session: "at-b"})
		wantFull(t, "an update", err)
		if home := stateOf(t, w.b, entity.SessionKey("at-b")).Home; home != "b" {
			t.Fatalf("the home has moved to %s", home)
		}
		toldExactly(t, w.c, "at-a", "two")
		toldExactly(t, w.c, "at-b", "two")
		toldExactly(t, w.c, "new", "one", "two")
		toldExactly(t, w.b, "new")

		afterPowerCut := w.disk.CrashClone(vfs.CrashCloneCfg{})
		w.a.Stop()
		w.Cut("a")
		w.a.Config.FS = afterPowerCut
		must(0, w.a.Start())(t)
		for _, session := range []string{"at-a", "new"} {
			if home := stateOf(t, w.a, entity.SessionKey(session)).Home; home != "c" {
				t.Errorf("after a power cut the home of %s is %q", session, home)
			}
		}
	})
}

func TestEveryMemberKnowsOfAFullDiskUntilThereIsRoom(t *testing.T) {
	withTightDisk(t, func(t *testing.T, w tight) {
		w.fill()
		w.b.Log("missed")
		toldExactly(t, w.b, "s", "missed")
		w.Settle()
		for _, m := range []*enginetest.Member{w.b, w.c} {
			if there, back := statusOf(w.a, m), statusOf(m, w.a); !there.DiskFull || !there.Up || there.Problem+back.Problem != "" {
				t.Errorf("%s sees %+v, and is seen as %+v", m.Name, there, back)
			}
		}
		batch := []*pb.Event{{Story: "x"}}
		_, err := w.b.Events.Append(t.Context(), &pb.AppendEventsRequest{Sled: "a", Events: batch})
		wantFull(t, "an append for a", err)
		must(w.a.Events.Append(t.Context(), &pb.AppendEventsRequest{Sled: "b", Copies: 2, Events: batch}))(t)
		_, err = w.b.Events.Append(t.Context(), &pb.AppendEventsRequest{Copies: 3, Events: batch})
		if err == nil || !strings.Contains(err.Error(), "the disk is full on a") {
			t.Errorf("three copies: %v", err)
		}

		w.disk.Clear()
		time.Sleep(3 * time.Second)
		if statusOf(w.a, w.b).DiskFull || w.a.Notices() != nil || w.a.Store.Digest() != w.b.Store.Digest() {
			t.Errorf("b sees %+v, and a has the notices %q", statusOf(w.a, w.b), w.a.Notices())
		}
		toldExactly(t, w.a, "s", "x", "x")
	})
}

func TestDeletionsWorkOnAFullNodeAndReachIt(t *testing.T) {
	withTightDisk(t, func(t *testing.T, w tight) {
		var keys []entity.Key
		create := func(name string) {
			must(w.b.Conversations.Append(t.Context(), &pb.AppendMessagesRequest{
				Session: name, Format: "openai-chat", Messages: `{"role":"user","content":"hello"}`,
			}))(t)
			persona := &pb.Persona{Blocks: []*pb.Block{{Name: "b", Text: "text"}}}
			must(w.b.Conversations.UpdatePersona(t.Context(), &pb.UpdatePersonaRequest{Name: name, Persona: persona}))(t)
		}
		remove := func(m *enginetest.Member, name string) {
			must(0, m.Sessions.Delete(t.Context(), name))(t)
			must(m.Conversations.DeletePersona(t.Context(), &pb.DeletePersonaRequest{Name: name}))(t)
			keys = append(keys, entity.SessionKey(name), entity.PersonaKey(name))
		}
		for _, name := range []string{"here", "pushed", "repaired"} {
			create(name)
		}
		w.Settle()
		w.fill()
		for i := range 20 {
			create(fmt.Sprint("unseen", i))
		}
		remove(w.a, "here")
		remove(w.b, "pushed")
		time.Sleep(time.Second)
		if stateOf(t, w.a, entity.SessionKey("pushed")).Exists || stateOf(t, w.b, entity.SessionKey("here")).Exists {
			t.Error("a deletion was not pushed")
		}
		w.Cut("a")
		remove(w.b, "repaired")
		must(0, w.a.Sessions.Delete(t.Context(), "repaired"))(t) // its home cannot be reached
		time.Sleep(time.Second)
		w.SetFilter(nil)
		w.Settle()
		w.Settle()
		for _, key := range keys {
			if stateOf(t, w.a, key).Exists || stateOf(t, w.c, key).Exists {
				t.Errorf("%s is still there", key.Describe())
			}
		}
		if stateOf(t, w.a, entity.SessionKey("unseen0")).Exists {
			t.Error("the full node has stored a new session")
		}
	})
}

func TestAFullMemberCostsTheOthersLittleRepair(t *testing.T) {
	withTightDisk(t, func(t *testing.T, w tight) {
		w.fill()
		w.b.Log("missed")
		toldExactly(t, w.b, "s", "missed")
		w.Settle()
		var comparisons, fetches atomic.Int32
		w.SetFilter(func(_ context.Context, _, _ string, req *wire.ExchangeRequest) error {
			if req.GetCompare() != nil {
				comparisons.Add(1)
			}
			if req.GetFetch() != nil {
				fetches.Add(1)
			}
			return nil
		})
		time.Sleep(time.Minute)
		if comparisons.Load() > 4*4 || fetches.Load() > 0 { // four links, each four times
			t.Errorf("%d comparisons and %d fetches in a minute", comparisons.Load(), fetches.Load())
		}
	})
}

func TestRetiringBesideAFullDiskLosesNothing(t *testing.T) {
	withTightDisk(t, func(t *testing.T, w tight) {
		w.a.Log("from-a")
		w.fill()
		w.c.Log("from-c")
		if err := w.a.Peers.Retire(t.Context(), "c"); err == nil || !strings.Contains(err.Error(), "is full") {
			t.Errorf("a node that cannot copy a member's events retired it: %v", err)
		}
		w.Settle()
		w.c.Stop()
		w.Settle()
		must(0, w.a.Peers.Retire(t.Context(), "c"))(t)
		must(0, w.b.Peers.Retire(t.Context(), "a"))(t)
		if w.a.Roster.View().Self.Active() {
			t.Error("a does not know that it is retired")
		}
		toldExactly(t, w.b, "s", "from-a", "from-c")
	})
}
