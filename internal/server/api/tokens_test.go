package api_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func ping(t *testing.T, n *nodetest.Node, token string) error {
	return failure(n.ClusterClient.GetNode(as(t, token), &pb.GetNodeRequest{}))
}

func drain[T any](recv func() (T, error)) func() error {
	return func() (err error) {
		for err == nil {
			_, err = recv()
		}
		return err
	}
}

// goOn opens one of each kind of call that lasts. Each result waits for one to end.
func goOn(t *testing.T, n *nodetest.Node, token, metricsToken string) (ends []func() error) {
	ctx := as(t, token)
	events, sleds := sure(n.EventClient.WatchEvents(ctx, &pb.WatchEventsRequest{})), sure(n.ClusterClient.WatchSleds(ctx, &pb.WatchSledsRequest{}))
	appends, waited := sure(n.EventClient.StreamAppendEvents(ctx)), make(chan error, 1)
	go func() {
		waited <- failure(n.SessionClient.AssemblePromptContext(ctx, &pb.AssemblePromptContextRequest{Session: "s", Wait: durationpb.New(5 * time.Minute)}))
	}()
	overHTTP := begin(t.Context(), n, "GET /v1/events:watch", token, "")
	t.Cleanup(func() { overHTTP.Body.Close() })
	wantMetric(t, n, metricsToken, "sledmesh_streams 5")
	return []func() error{drain(events.Recv), drain(sleds.Recv), drain(appends.Recv), func() error {
		if text := string(sure(io.ReadAll(overHTTP.Body))); !strings.Contains(strings.ReplaceAll(text, " ", ""), `"code":16`) {
			t.Errorf("the HTTP stream ended with %s", text)
		}
		return <-waited
	}}
}

func TestTheFirstTokenClosesEveryMembersAPI(t *testing.T) {
	c := nodetest.New(t, "alpha", "beta")
	alpha, beta := c.Node("alpha"), c.Node("beta")
	wantCode(t, failure(alpha.ClusterClient.CreateToken(t.Context(), &pb.CreateTokenRequest{Role: writeRole})), codes.FailedPrecondition, "--role admin")
	ends := goOn(t, beta, "", "")

	made := sure(alpha.ClusterClient.CreateToken(t.Context(), &pb.CreateTokenRequest{Role: adminRole}))
	for _, end := range ends {
		wantCode(t, end(), codes.Unauthenticated, "needs a token")
	}
	wantCode(t, ping(t, beta, ""), codes.Unauthenticated, "needs a token")
	wantCode(t, ping(t, beta, alpha.Invite()), codes.Unauthenticated, "this is an invite")
	wantCode(t, ping(t, beta, made.GetSecret()), codes.OK, "")
	if code, _ := fetch(t, beta, "GET /v1/node", made.GetSecret(), "", "Host", "sleds.example", "Origin", "https://pages.example"); code != http.StatusOK {
		t.Errorf("with a token, another host name got %d", code)
	}

	// Nor does it open again.
	sure(beta.ClusterClient.RevokeToken(as(t, made.GetSecret()), &pb.RevokeTokenRequest{Id: made.GetInfo().GetId()}))
	beta.Stop()
	beta.Start()
	wantCode(t, ping(t, beta, ""), codes.Unauthenticated, "needs a token")
	wantCode(t, ping(t, beta, made.GetSecret()), codes.Unauthenticated, "or was revoked")
}

func TestARevocationReachesEveryMemberAndEndsOpenCalls(t *testing.T) {
	c := nodetest.New(t, "alpha", "beta", "gamma")
	alpha, beta, gamma := c.Node("alpha"), c.Node("beta"), c.Node("gamma")
	admin := mint(alpha, adminRole)
	token := sure(alpha.ClusterClient.CreateToken(as(t, admin), &pb.CreateTokenRequest{Name: "ci", Role: writeRole})).GetSecret()
	c.Converge()
	onBeta, onGamma := goOn(t, beta, token, admin), goOn(t, gamma, token, admin)
	others := sure(beta.EventClient.WatchEvents(as(t, admin), &pb.WatchEventsRequest{}))
	sure(others.Recv())

	c.Cut("gamma")
	if resp := sure(alpha.ClusterClient.RevokeToken(as(t, admin), &pb.RevokeTokenRequest{Id: "ci"})); !slices.Contains(resp.GetUnreached(), "gamma") {
		t.Errorf("unreached: %v", resp.GetUnreached())
	}
	wantCode(t, ping(t, alpha, token), codes.Unauthenticated, "revoked")
	c.Heal()
	for _, end := range slices.Concat(onBeta, onGamma) {
		wantCode(t, end(), codes.Unauthenticated, "the token was revoked")
	}
	beta.Log("later")
	for len(sure(others.Recv()).GetEvents()) == 0 {
		t.Log("another token's watch has only news of coverage so far")
	}
}

func TestASledThatJoinsTakesTheClustersTokensAndNeverOpens(t *testing.T) {
	c := nodetest.New(t, "alpha")
	alpha, beta := c.Node("alpha"), c.Alone("beta")
	own, invite := mint(beta, adminRole), alpha.Invite()
	wantCode(t, beta.Join(t.Context(), invite), codes.FailedPrecondition, "token create --role admin")
	clusters := mint(alpha, adminRole)
	wantCode(t, beta.Join(t.Context(), invite), codes.OK, "")
	c.Converge()
	for _, n := range []*nodetest.Node{alpha, beta} {
		wantCode(t, ping(t, n, own), codes.Unauthenticated, "")
		wantCode(t, ping(t, n, clusters), codes.OK, "")
	}
}

func TestABadTokenRequestChangesNothing(t *testing.T) {
	n := nodetest.New(t).Alone("alpha")
	ctx := as(t, sure(access.Create(n.Roster, &pb.CreateTokenRequest{Name: "ops", Role: adminRole}, n.Now())).GetSecret())
	for words, req := range map[string]*pb.CreateTokenRequest{
		"role: must be":         {},
		"role: must be TOKEN":   {Role: 4},
		"cannot limit an admin": {Role: adminRole, Sleds: []string{"a"}},
		"is not a sled name":    {Role: readRole, Sleds: []string{"a", ""}},
		"the limit is 32":       {Role: readRole, Sleds: slices.Repeat([]string{"a"}, 33)},
		"the limit is 64":       {Role: readRole, Name: strings.Repeat("n", 65)},
	} {
		wantCode(t, failure(n.ClusterClient.CreateToken(ctx, req)), codes.InvalidArgument, words)
	}
	wantCode(t, failure(n.ClusterClient.CreateToken(ctx, &pb.CreateTokenRequest{Name: " ops", Role: readRole})), codes.AlreadyExists, `"ops"`)
	wantCode(t, failure(n.ClusterClient.RevokeToken(ctx, &pb.RevokeTokenRequest{Id: " "})), codes.InvalidArgument, "is empty")
	wantCode(t, failure(n.ClusterClient.RevokeToken(ctx, &pb.RevokeTokenRequest{Id: "other"})), codes.NotFound, "token list")
	if tokens := access.List(n.Roster.View()); len(tokens) != 1 {
		t.Errorf("the tokens are %v", tokens)
	}
}
