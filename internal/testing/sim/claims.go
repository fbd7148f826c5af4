package sim

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// ClaimNext takes stories from waitingStage, and may move them to takenStage.
	waitingStage, takenStage = "backlog", "coding"
	repository               = "example.com/repo"
	// A short claim lapses in a simulation unless it is renewed. A long one never may, however the clocks jump.
	shortTTL, longTTL = time.Second, time.Hour
	// spreadTime is long enough, in the calm, for a change to reach every member.
	spreadTime = beat / 5
)

// globFiles is the globs that callers claim, each with the files that it matches.
var globFiles = map[string][]string{
	"src/**": {"src/a.go", "src/b.go"}, "src/a.go": {"src/a.go"}, "src/b*": {"src/b.go"}, "docs/*": {"docs/c.md"},
}

// claimTTL is the time to live of the i-th session's claims.
func (p *plan) claimTTL(i int) time.Duration {
	if (p.seed+uint64(i))%3 == 0 {
		return shortTTL
	}
	return longTTL
}

// claimVerb is a kind of call about claims.
type claimVerb string

const (
	verbClaim   claimVerb = "claim"
	verbNext    claimVerb = "next"
	verbRenew   claimVerb = "renew"   // a report of presence
	verbRelease claimVerb = "release" // of a story, or of all
	verbLeave   claimVerb = "leave"   // a report that the agent is gone, which releases all
)

// claimCall is one call about claims. A session makes one at a time.
type claimCall struct {
	outcome
	verb    claimVerb
	session string
	ttl     time.Duration
	// story and paths are what the request names.
	story  string
	paths  []string
	strict bool
	// ClaimNext has these.
	toStage, requestID string

	newMember bool
	// began and ended are by the true clock, which no fault moves.
	began, ended time.Time
	// granted is the reply's claim, even if the reply never left the node.
	granted *pb.Claim
}

func (c *claimCall) String() string {
	text := fmt.Sprintf("%s of %q %v by %s, for %v", c.verb, c.story, c.paths, c.session, c.ttl)
	if c.strict {
		text += " strict"
	}
	if c.granted != nil {
		text += ": " + describeClaim(c.granted)
	}
	return fmt.Sprintf("%s %v", text, c.outcome)
}

func describeClaim(c *pb.Claim) string {
	return fmt.Sprintf("{%.4s %s %q %v fence %d provisional %v %v}",
		c.GetId(), c.GetSession(), c.GetStory(), c.GetPaths(), c.GetFence(), c.GetProvisional(), c.GetState())
}

// work makes a session's next call about claims.
func (w *world) work(rng *rand.Rand, session string, ttl time.Duration) {
	call := claimCall{session: session, ttl: ttl, strict: chance(rng, 15)}
	story := fmt.Sprint(rng.IntN(stories))
	paths := []string{oneOf(rng, slices.Sorted(maps.Keys(globFiles))...)}
	switch choice := rng.IntN(100); {
	case choice < 20:
		call.verb, call.story = verbClaim, story
	case choice < 32:
		call.verb, call.paths = verbClaim, paths
	case choice < 52:
		call.verb, call.story, call.paths = verbClaim, story, paths
	case choice < 62:
		call.verb, call.toStage, call.requestID = verbNext, oneOf(rng, "", takenStage), fmt.Sprint("n", rng.Uint64())
	case choice < 77:
		call.verb = verbRenew
	case choice < 87:
		call.verb, call.story = verbRelease, story
	default:
		call.verb = oneOf(rng, verbRelease, verbLeave)
	}
	for range maxTries {
		if w.tryClaimCall(w.anyNode(rng), call).workedOrRefused() && !chance(rng, lostReplyPercent) {
			return
		}
		time.Sleep(spreadTime) // a caller takes a moment to notice that no reply is coming
	}
}

// workedOrRefused reports whether the call got an answer that a retry would not change.
func (c *claimCall) workedOrRefused() bool {
	return c.answered() || status.Code(c.err) == codes.AlreadyExists || status.Code(c.err) == codes.NotFound
}

// tryClaimCall makes one attempt, and adds it to the history.
func (w *world) tryClaimCall(m *machine, call claimCall) *claimCall {
	call.began, call.newMember = time.Now(), w.isNewMember(m)
	call.outcome = w.callMember(m, longTimeout, func(ctx context.Context, p *process) (err error) {
		call.granted, err = call.send(ctx, p)
		return err
	})
	call.ended = time.Now()
	w.locked(func() { w.history.claimCalls = append(w.history.claimCalls, &call) })
	switch {
	case call.granted.GetProvisional():
		w.count("a claim was provisional")
	case call.granted != nil && call.verb == verbNext:
		w.count("ClaimNext gave a story")
	case call.granted != nil:
		w.count("a claim was granted")
	case status.Code(call.err) == codes.AlreadyExists:
		w.count("a claim was refused")
	}
	w.logf("%v on %v", &call, m)
	return &call
}

func (c *claimCall) send(ctx context.Context, p *process) (*pb.Claim, error) {
	switch c.verb {
	case verbClaim:
		resp, err := p.Work.Claim(ctx, &pb.CreateClaimRequest{
			Session: c.session, Story: c.story, Repository: repository, Paths: c.paths,
			Ttl: durationpb.New(c.ttl), Strict: c.strict,
		})
		return resp.GetClaim(), err
	case verbNext:
		resp, err := p.Work.Next(ctx, &pb.ClaimNextRequest{
			Session: c.session, Stage: waitingStage, ToStage: c.toStage, RequestId: c.requestID,
			Ttl: durationpb.New(c.ttl), Strict: c.strict,
		})
		return resp.GetClaim(), err
	case verbRelease:
		_, err := p.Work.Release(ctx, &pb.ReleaseClaimsRequest{Session: c.session, Story: c.story})
		return nil, err
	}
	state := pb.AgentState_AGENT_STATE_WORKING
	if c.verb == verbLeave {
		state = pb.AgentState_AGENT_STATE_GONE
	}
	_, err := p.Work.Report(ctx, &pb.ReportPresenceRequest{Session: c.session, State: state})
	return nil, err
}

// settledClaims is the claims that all members listed at a tick, the ended ones too.
type settledClaims struct {
	tick   int
	at     time.Time
	claims []*pb.Claim
}

// settleClaims waits, while nobody calls, until the members agree on the claims. It records them.
func (w *world) settleClaims() bool {
	if !w.plan.claims {
		return true
	}
	var claims []*pb.Claim
	problem := until(healLimit, func() (problem string) {
		claims, problem = w.agreedClaims()
		return problem
	})
	if problem != "" {
		w.locked(func() { w.fail(checkConverges, "after %v, %s", healLimit, problem) })
		return false
	}
	for _, c := range claims {
		w.logf("   settled: %s", describeClaim(c))
		if c.GetState() == pb.ClaimState_CLAIM_STATE_CONTESTED {
			w.count("a claim was contested")
		} else if c.GetState() == pb.ClaimState_CLAIM_STATE_LAPSED {
			w.count("a claim lapsed")
		}
	}
	w.locked(func() {
		w.history.settled = append(w.history.settled, settledClaims{w.history.tick(), time.Now(), claims})
	})
	return w.mustConverge()
}

// agreedClaims returns the claims if all members list the same, and their homes have nothing left to decide.
func (w *world) agreedClaims() (first []*pb.Claim, problem string) {
	members := w.members()
	for i, m := range members {
		resp, err := m.process.Work.ListClaims(context.Background(), &pb.ListClaimsRequest{IncludeEnded: true})
		if err != nil {
			return nil, fmt.Sprintf("%v cannot list the claims: %v", m, err)
		}
		for _, c := range resp.GetClaims() {
			left := c.GetExpireTime().AsTime().Sub(m.process.Now())
			if isHeld(c) && (c.GetProvisional() || left <= shortTTL) {
				return nil, fmt.Sprintf("%v still lists %s, for %v", m, describeClaim(c), left)
			}
			c.ExpireTime, c.Agent = nil, "" // each node has its own clock, and its own news of agents
		}
		if i == 0 {
			first = resp.GetClaims()
		} else if !slices.EqualFunc(first, resp.GetClaims(), func(a, b *pb.Claim) bool { return proto.Equal(a, b) }) {
			return nil, fmt.Sprintf("%v lists the claims %v, and %v lists %v", members[0], first, m, resp.GetClaims())
		}
	}
	return first, ""
}

func isHeld(c *pb.Claim) bool { return c.GetState() == pb.ClaimState_CLAIM_STATE_HELD }
