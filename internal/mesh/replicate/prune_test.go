package replicate_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	"github.com/sledmesh/sledmesh/internal/wire"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// renameBlock replaces a session's memory block number i-1 with number i, for each i from first to last.
func renameBlock(t *testing.T, m *enginetest.Member, first, last int) {
	t.Helper()
	for i := first; i <= last; i++ {
		_, err := m.Conversations.UpdateMemory(t.Context(), &pb.UpdateMemoryRequest{
			Session: "s", Blocks: []*pb.Block{{Name: fmt.Sprint("block", i), Text: "text"}, {Name: fmt.Sprint("block", i-1)}},
		})
		check(t, err)
	}
}

func deletedNames(t *testing.T, m *enginetest.Member) int {
	t.Helper()
	st, err := m.Store.Peek(entity.SessionKey("s"))
	check(t, err)
	return len(slices.Collect(st.Doc.Deleted()))
}

func TestDeletedBlockNamesStopPilingUpAndDoNotComeBack(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *enginetest.Cluster) {
		a, b := c.Member("a"), c.Member("b")
		renameBlock(t, a, 0, 60)
		wantFormatRaised(t, false, a, b)
		renameBlock(t, a, 61, 70)
		c.Settle()
		b.Stop()
		renameBlock(t, a, 71, 150)
		check(t, b.Start())
		c.Settle()
		for _, m := range []*enginetest.Member{a, b} {
			memory, err := m.Conversations.Memory(&pb.GetMemoryRequest{Session: "s"})
			check(t, err)
			if blocks := memory.GetBlocks(); len(blocks) != 1 || blocks[0].GetName() != "block150" || deletedNames(t, m) != 65 {
				t.Errorf("%s holds %v, and %d deleted names", m.Name, blocks, deletedNames(t, m))
			}
		}
	})
}

func TestNothingIsPrunedBesideAMemberOfTheFirstRelease(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
		a, old := c.Add("a"), c.Add("old", older)
		renameBlock(t, a, 0, 70)
		c.Settle()
		wantFormatRaised(t, false, a, old)
		if n := deletedNames(t, old); n != 70 {
			t.Errorf("%d deleted names; want all 70", n)
		}
	})
}

func TestOldInvitesAndTokensStopPilingUp(t *testing.T) {
	enginetest.Run(t, []string{"a"}, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Member("a")
		open, _, err := a.Roster.Invite(24*time.Hour, 1)
		check(t, err)
		held := func(rounds int) int {
			for i := range rounds {
				_, _, err := a.Roster.Invite(time.Second, 1)
				check(t, err)
				check(t, a.Roster.Edit(func(v *roster.View, edits roster.Edits) error {
					for id := range v.APITokens() {
						edits.DeleteAPIToken(id)
					}
					edits.AddAPIToken(fmt.Sprint(rounds, "-", i), &wire.APIToken{Name: "ci"})
					return nil
				}))
				time.Sleep(2 * time.Second)
			}
			v := a.Roster.View()
			return len(slices.Collect(v.Doc.Deleted())) + len(v.Invites(time.Now()))
		}
		if before, after := held(90), held(30); after != before || !a.Roster.Honours(open) {
			t.Errorf("the roster grew from %d to %d names, or lost an open invite", before, after)
		}
	})
}

func TestAnUpgradeAloneDoesNotRaiseTheFormatHoweverManySledsWereRetired(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
		a := c.Add("a", older)
		retire := func(i int) {
			m := c.Add(fmt.Sprint("runner-", i))
			check(t, a.Peers.Retire(t.Context(), m.Name))
			m.Stop()
		}
		for i := range 64 {
			retire(i)
		}
		a.Stop()
		a.Config.Features = nil
		check(t, a.Start())
		c.Settle()
		wantFormatRaised(t, false, a)
		retire(64)
		c.Settle()
		wantFormatRaised(t, true, a)
	})
}

// meteredFS counts the bytes written to its files.
type meteredFS struct {
	vfs.FS
	written *atomic.Int64
}

type meteredFile struct {
	vfs.File
	written *atomic.Int64
}

func (fs meteredFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, category)
	return meteredFile{f, fs.written}, err
}

func (fs meteredFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.ReuseForWrite(old, name, category)
	return meteredFile{f, fs.written}, err
}

func (f meteredFile) Write(p []byte) (int, error) {
	f.written.Add(int64(len(p)))
	return f.File.Write(p)
}

func TestAContextCallWritesTheMarksOfRetiredSledsOnlyOnce(t *testing.T) {
	enginetest.Run(t, nil, func(t *testing.T, c *enginetest.Cluster) {
		const retired = 66
		var written atomic.Int64
		a := c.Add("a", func(config *node.EngineConfig) { config.FS = meteredFS{config.FS, &written} })
		for i := range retired {
			m := c.Add(fmt.Sprint("runner-", i))
			m.Log("x")
			check(t, a.Peers.Retire(t.Context(), m.Name))
			m.Stop()
		}
		call := func(i int) *pb.AssemblePromptContextResponse {
			resp, err := a.Sessions.Context(t.Context(), &pb.AssemblePromptContextRequest{Session: "s", RequestId: fmt.Sprint(i)})
			check(t, err)
			return resp
		}
		var last *pb.AssemblePromptContextResponse
		for i := range entity.MaxReceipts + 2 {
			a.Log("y")
			written.Store(0)
			last = call(i)
		}
		if n := written.Load(); n == 0 || n > 45*retired { // one mark takes about 19 bytes
			t.Errorf("a call wrote %d bytes", n)
		}

		digest := a.Store.Digest()
		a.Stop()
		check(t, a.Start())
		if again := call(entity.MaxReceipts + 1); again.GetCursor() != last.GetCursor() || a.Store.Digest() != digest {
			t.Errorf("after a restart the reply is %v; want %v", again, last)
		}
	})
}
