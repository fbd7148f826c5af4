package access_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func FuzzAuthorization(f *testing.F) {
	n := nodetest.New(f).Alone("alpha")
	made, err := access.Create(n.Roster, &pb.CreateTokenRequest{Role: pb.TokenRole_TOKEN_ROLE_ADMIN}, time.Now())
	if err != nil {
		f.Fatal(err)
	}
	gate := access.NewGate(n.Roster)
	f.Add("bearer  ", " ")
	f.Add("Bearer sled1_"+strings.Repeat("A", 60_000), "")
	f.Fuzz(func(t *testing.T, before, after string) {
		for _, header := range []string{before + after, before + made.GetSecret() + after} {
			var err error
			alloctest.Bound(t, len(header), 4, func() { _, err = gate.Admit([]string{header}) })
			words := strings.Fields(header)
			if err == nil && (len(words) != 2 || !strings.EqualFold(words[0], "bearer") || words[1] != made.GetSecret()) {
				t.Fatalf("%q was let in", header)
			}
			if err != nil && strings.Contains(err.Error(), made.GetSecret()) {
				t.Fatalf("the error repeats the secret: %v", err)
			}
		}
	})
}
