package api_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	readRole  = pb.TokenRole_TOKEN_ROLE_READ
	writeRole = pb.TokenRole_TOKEN_ROLE_WRITE
	adminRole = pb.TokenRole_TOKEN_ROLE_ADMIN
)

// sure panics on an error that the test is not about.
func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

// mint makes a token on a node, which the other members learn of in time.
func mint(n *nodetest.Node, role pb.TokenRole, sleds ...string) string {
	return sure(access.Create(n.Roster, &pb.CreateTokenRequest{Role: role, Sleds: sleds}, n.Now())).GetSecret()
}

func as(t *testing.T, token string) context.Context {
	if token == "" {
		return t.Context()
	}
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)
}

func wantCode(t *testing.T, err error, code codes.Code, words string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), words) {
		t.Errorf("got %v; want %v with %q", err, code, words)
	}
}

// begin sends a request, given as "GET /path", with headers as name, value, and so on.
func begin(ctx context.Context, n *nodetest.Node, request, token, body string, headers ...string) *http.Response {
	verb, path, _ := strings.Cut(request, " ")
	req := sure(http.NewRequestWithContext(ctx, verb, "http://"+n.HTTPAddress+path, strings.NewReader(body)))
	req.Close = true
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	for ; len(headers) > 0; headers = headers[2:] {
		req.Header.Set(headers[0], headers[1])
		if headers[0] == "Host" {
			req.Host = headers[1]
		}
	}
	return sure(http.DefaultClient.Do(req))
}

func fetch(t *testing.T, n *nodetest.Node, request, token, body string, headers ...string) (int, string) {
	resp := begin(t.Context(), n, request, token, body, headers...)
	defer resp.Body.Close()
	return resp.StatusCode, string(sure(io.ReadAll(resp.Body)))
}

func wantMetric(t *testing.T, n *nodetest.Node, token, line string) {
	t.Helper()
	nodetest.Eventually(t, "/metrics has "+line, func() bool {
		_, text := fetch(t, n, "GET /metrics", token, "")
		return strings.Contains(text, "\n"+line+"\n")
	})
}
