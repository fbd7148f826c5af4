package ingest_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// post sends a body with headers, given as name and value in turn, and checks the answer.
func post(t *testing.T, n *nodetest.Node, path, body string, wantStatus int, wantText string, headers ...string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+n.HTTPAddress+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	check(t, req, wantStatus, wantText)
}

func check(t *testing.T, req *http.Request, wantStatus int, wantText string) {
	t.Helper()
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if text, err := io.ReadAll(resp.Body); err != nil || resp.StatusCode != wantStatus || !strings.Contains(string(text), wantText) {
		t.Errorf("got %d %s (%v), want %d with %q", resp.StatusCode, text, err, wantStatus, wantText)
	}
}

// wantNew checks the lines that a session is told next, less the times of those that do not begin with one.
func wantNew(t *testing.T, n *nodetest.Node, want ...string) {
	t.Helper()
	resp, err := n.SessionClient.AssemblePromptContext(t.Context(), &pb.AssemblePromptContextRequest{Session: "reader", MaxBytes: 100_000})
	if err != nil {
		t.Fatal(err)
	}
	got := resp.GetLines()
	for i := range min(len(got), len(want)) {
		if !strings.HasPrefix(want[i], "20") {
			_, got[i], _ = strings.Cut(got[i], " ")
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
