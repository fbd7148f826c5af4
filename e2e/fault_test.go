package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/sledmesh/sledmesh/e2e/harness"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// This file holds what the fault tests share.

func faultCluster(t *testing.T) (gateway, alpha, beta *harness.Node) {
	t.Parallel()
	nodes := harness.Cluster(t, "gateway", "alpha", "beta")
	return nodes[0], nodes[1], nodes[2]
}

// direct is a connection to one start of one node. Unlike the Go client it never retries.
type direct struct {
	pb.EventServiceClient
	pb.SessionServiceClient
	pb.ClusterServiceClient
}

func dialDirect(t testing.TB, n *harness.Node) direct {
	t.Helper()
	conn, err := grpc.NewClient(n.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return direct{pb.NewEventServiceClient(conn), pb.NewSessionServiceClient(conn), pb.NewClusterServiceClient(conn)}
}

// numbered returns prefix+first to prefix+last.
func numbered(prefix string, first, last int) (stories []string) {
	for i := first; i <= last; i++ {
		stories = append(stories, prefix+strconv.Itoa(i))
	}
	return stories
}

func batchOf(stories ...string) *pb.AppendEventsRequest {
	req := &pb.AppendEventsRequest{}
	for _, story := range stories {
		req.Events = append(req.Events, &pb.Event{Story: story})
	}
	return req
}

func appendBatch(t testing.TB, n *harness.Node, req *pb.AppendEventsRequest) {
	t.Helper()
	if _, err := dialDirect(t, n).AppendEvents(t.Context(), req); err != nil {
		t.Fatalf("append on %s: %v", n.Name, err)
	}
}

func appendStories(t testing.TB, n *harness.Node, stories ...string) {
	t.Helper()
	appendBatch(t, n, batchOf(stories...))
}

func storyNames(events []*pb.Event) (stories []string) {
	for _, e := range events {
		stories = append(stories, e.GetStory())
	}
	return stories
}

// differ says how two lists differ, whatever their order.
func differ(got, want []string) error {
	count := map[string]int{}
	for _, s := range got {
		count[s]++
	}
	var missing, extra []string
	for _, s := range want {
		count[s]--
		if count[s] < 0 {
			missing = append(missing, s)
		}
	}
	for s, n := range count {
		extra = append(extra, slices.Repeat([]string{s}, max(n, 0))...)
	}
	if len(missing)+len(extra) == 0 {
		return nil
	}
	return fmt.Errorf("%d are missing, such as %q, and %d are extra or repeated, such as %q", len(missing), missing[:min(len(missing), 5)], len(extra), extra[:min(len(extra), 5)])
}

func heldEvents(t testing.TB, d direct) (events []*pb.Event, err error) {
	for token := ""; ; {
		page, err := d.ListEvents(t.Context(), &pb.ListEventsRequest{PageSize: 10_000, PageToken: token})
		events = append(events, page.GetEvents()...)
		token = page.GetNextPageToken()
		if token == "" {
			return events, err
		}
	}
}

// comesToHold waits until each node holds just these stories' events.
func comesToHold(t testing.TB, want []string, nodes ...*harness.Node) {
	t.Helper()
	for _, n := range nodes {
		d := dialDirect(t, n)
		harness.Eventually(t, n.Name+" to hold the events", func() error {
			events, err := heldEvents(t, d)
			if err != nil {
				return err
			}
			return differ(storyNames(events), want)
		})
	}
}

// isToldOf reads a session to its end, and checks that it gets just these stories. The
// calls are strict, so that a home which is slow on a loaded machine makes none repeat.
func isToldOf(t testing.TB, n *harness.Node, session string, want ...string) {
	t.Helper()
	var got []string
	d := dialDirect(t, n)
	harness.Eventually(t, "the end of "+session, func() error {
		for {
			resp, err := d.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: session, Strict: true, MaxBytes: 256 << 10})
			got = append(got, storyNames(resp.GetEvents())...)
			if err != nil || resp.GetText() == "" {
				return err
			}
		}
	})
	if err := differ(got, want); err != nil {
		t.Fatalf("of what %s told %s, %v", n.Name, session, err)
	}
}

// comesToList waits until a node's list has a sled that passes check.
func comesToList(t testing.TB, n *harness.Node, name, what string, check func(*pb.Sled) bool) {
	t.Helper()
	d := dialDirect(t, n)
	harness.Eventually(t, fmt.Sprintf("%s to list %s as %s", n.Name, name, what), func() error {
		resp, err := d.ListSleds(t.Context(), &pb.ListSledsRequest{})
		if err != nil || slices.ContainsFunc(resp.GetSleds(), func(s *pb.Sled) bool { return s.GetName() == name && check(s) }) {
			return err
		}
		return fmt.Errorf("it lists %v", resp)
	})
}

func withNotice(text string) func(*pb.Sled) bool {
	return func(s *pb.Sled) bool { return strings.Contains(strings.Join(s.GetNotices(), "\n"), text) }
}

func metricAt(t testing.TB, address, name string) float64 {
	t.Helper()
	resp, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		var value float64
		if _, err := fmt.Sscanf(lines.Text(), name+" %g", &value); err == nil {
			return value
		}
	}
	t.Fatalf("no metric %s", name)
	return 0
}

func refusesToStart(t testing.TB, n *harness.Node, why ...string) {
	t.Helper()
	r := n.Command().Run()
	for _, text := range why {
		if r.Status != 1 || !strings.Contains(r.Stderr, text) {
			t.Fatalf("want status 1 and %q; got %d and %s", text, r.Status, r.Stderr)
		}
	}
}
