package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/e2e/harness"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// startOnSmallDisk starts alpha on a disk of its own.
func startOnSmallDisk(t *testing.T, mib int) (*harness.Node, *harness.Disk) {
	harness.Require(t, "SLEDMESH_TEST_NAMESPACES")
	t.Parallel()
	disk := harness.NewDisk(t, mib)
	return harness.Start(t, harness.Options{
		Name: "alpha", Port: harness.FreePort(t), Dir: disk.DataDir(), Namespace: disk.Namespace, Args: []string{"--min-free-mib", "8"},
	}), disk
}

func TestADiskWithNoByteLeftHarmsNoOtherMemberAndIsLeftByDeleting(t *testing.T) {
	alpha, disk := startOnSmallDisk(t, 256)
	beta := harness.Start(t, harness.Options{Name: "beta", Join: alpha.Invite()})
	appendStories(t, alpha, "one")
	isToldOf(t, alpha, "at-alpha", "one")
	noise := make([]byte, 3<<20)
	for i := range 16 {
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(noise)
		add := alpha.Sledctl("messages", "append", fmt.Sprint("large", i%2), "-", "--format", "anthropic")
		add.Stdin = fmt.Sprintf(`{"role":"user","content":[{"type":"image","source":{"type":"base64","media_type":"image/png","data":%q}}]}`,
			base64.StdEncoding.EncodeToString(noise))
		add.Must(t)
	}
	harness.Converge(t, alpha, beta)
	isToldOf(t, beta, "at-beta", "one")

	disk.Fill()
	_, err := dialDirect(t, alpha).AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "at-beta"})
	if status.Code(err) != codes.ResourceExhausted {
		t.Fatalf("a call to the full node got %v", err)
	}
	appendStories(t, beta, "two")
	isToldOf(t, beta, "at-alpha", "two")
	isToldOf(t, beta, "at-beta", "two")
	isToldOf(t, beta, "new", "one", "two")
	for _, n := range []*harness.Node{alpha, beta} {
		comesToList(t, n, "alpha", "full", (*pb.Sled).GetDiskFull)
		if r := n.Sledctl("doctor").Run(); r.Status != 1 || !strings.Contains(r.Stdout, "free some space on alpha") {
			t.Errorf("doctor on %s: %d %s", n.Name, r.Status, r.Stdout)
		}
	}
	if metricAt(t, alpha.HTTP, "sledmesh_disk_full") != 1 || metricAt(t, beta.HTTP, `sledmesh_peer_disk_full{peer="alpha"}`) != 1 {
		t.Error("the metrics do not show it")
	}

	alpha.Ctl("session", "delete", "large0")
	beta.Ctl("session", "delete", "large1")
	harness.Eventually(t, "the 64 MiB of transcripts to be freed", func() error {
		kib, err := strconv.Atoi(strings.TrimSpace(disk.Shell(`du -ck data/db/*.sst 2>/dev/null | tail -n 1 | cut -f 1`)))
		if err == nil && kib > 1024 {
			return fmt.Errorf("the tables take %d KiB", kib)
		}
		return err
	})
	comesToList(t, beta, "alpha", "having room", func(s *pb.Sled) bool { return !s.GetDiskFull() })
	comesToHold(t, []string{"one", "two"}, alpha)
	appendStories(t, alpha, "three")
	isToldOf(t, alpha, "new", "three")
	if errors := strings.Count(alpha.Logs()+beta.Logs(), `"level":"ERROR"`); errors > 3 {
		t.Errorf("the nodes logged %d errors", errors)
	}
}

func TestAStartOnAFullDiskEndsWithOneLine(t *testing.T) {
	alpha, disk := startOnSmallDisk(t, 128)
	stories := numbered("e", 1, 500)
	appendStories(t, alpha, stories...)
	for _, stop := range []func(){func() { alpha.Kill() }, func() { alpha.Stop() }} {
		disk.Fill()
		stop()
		disk.Fill()
		if r := alpha.Command().Run(); r.Status != 1 || strings.Count(r.Stderr, "\n") != 1 || !strings.Contains(r.Stderr, "is full") {
			t.Fatalf("status %d: %s", r.Status, r.Stderr)
		}
		disk.Shell("rm -r data/reserve") // as that line advises
		alpha.Start()
		comesToHold(t, stories, alpha)
		disk.Clear()
		comesToList(t, alpha, "alpha", "having room", func(s *pb.Sled) bool { return !s.GetDiskFull() })
	}
}

func TestSIGHUPLeavesANodeRunning(t *testing.T) {
	t.Parallel()
	alpha := harness.Start(t, harness.Options{Name: "alpha"})
	alpha.Signal(syscall.SIGHUP)
	appendStories(t, alpha, "after")
	alpha.Stop()
}
