package web

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// A refresh reads at most workPages pages of agents, and as many of claims.
	workPages    = 32
	workPageSize = 1000
	// mailAge is how far back the dashboard looks for mail.
	mailAge = 7 * 24 * time.Hour

	shownAgents = 200
	shownClaims = 200
	shownMail   = 50
)

// listPanel is the start of a list.
type listPanel struct {
	Items []message `json:"items"`
	// Count is the length of the whole list. With More, the list is longer by an unknown number.
	Count int  `json:"count"`
	More  bool `json:"more"`
}

func firstOf[M proto.Message](list []M, most int) listPanel {
	return listPanel{Items: messages(list[:min(len(list), most)]), Count: len(list)}
}

// storied is an event, a claim or a brief.
type storied interface {
	GetProject() string
	GetStory() string
}

func printedName(s storied) string { return model.PrintedName(s.GetProject(), s.GetStory()) }

// wholeSeconds is for the times that a node works out anew for each call. They differ a little each
// time, which would change their panel at every refresh.
func wholeSeconds(t *timestamppb.Timestamp) *timestamppb.Timestamp {
	return &timestamppb.Timestamp{Seconds: t.GetSeconds()}
}

// claims returns the contested claims, then the lapsed ones, and then those that hold. Each kind has its newest first.
func (a *api) claims(ctx context.Context, req *pb.ListClaimsRequest) (claims []*pb.Claim, _ error) {
	req.IncludeEnded, req.PageSize = true, workPageSize
	for range workPages {
		page, err := a.work.ListClaims(ctx, req)
		if err != nil {
			return nil, err
		}
		claims = append(claims, page.GetClaims()...)
		req.PageToken = page.GetNextPageToken()
		if req.GetPageToken() == "" {
			break
		}
	}
	for _, c := range claims {
		c.ExpireTime = wholeSeconds(c.GetExpireTime())
	}
	place := map[pb.ClaimState]int{pb.ClaimState_CLAIM_STATE_LAPSED: 1, pb.ClaimState_CLAIM_STATE_HELD: 2}
	slices.SortStableFunc(claims, func(a, b *pb.Claim) int {
		newestFirst := b.GetCreateTime().AsTime().Compare(a.GetCreateTime().AsTime())
		return cmp.Or(place[a.GetState()]-place[b.GetState()], newestFirst)
	})
	return claims, nil
}

// agents returns the working agents, then the idle ones, and then those that have gone, the last to go first.
func (a *api) agents(ctx context.Context) (agents []*pb.Agent, _ error) {
	req := &pb.ListAgentsRequest{PageSize: workPageSize}
	for range workPages {
		page, err := a.work.ListAgents(ctx, req)
		if err != nil {
			return nil, err
		}
		agents = append(agents, page.GetAgents()...)
		req.PageToken = page.GetNextPageToken()
		if req.GetPageToken() == "" {
			break
		}
	}
	for _, agent := range agents {
		agent.ReportTime = wholeSeconds(agent.GetReportTime())
		slices.Sort(agent.GetClaims())
	}
	slices.SortStableFunc(agents, func(a, b *pb.Agent) int {
		if a.GetState() == pb.AgentState_AGENT_STATE_GONE && b.GetState() == a.GetState() {
			return cmp.Compare(b.GetReportTime().GetSeconds(), a.GetReportTime().GetSeconds())
		}
		return cmp.Compare(a.GetState(), b.GetState())
	})
	return agents, nil
}

func (a *api) undeliveredMail(ctx context.Context, now time.Time, most int32) (listPanel, error) {
	since := timestamppb.New(now.Add(-mailAge))
	return a.mail(ctx, &pb.ListMailRequest{Undelivered: true, Since: since, PageSize: most})
}

func (a *api) mail(ctx context.Context, req *pb.ListMailRequest) (listPanel, error) {
	page, err := a.work.ListMail(ctx, req)
	mail := page.GetMail()
	return listPanel{Items: messages(mail), Count: len(mail), More: page.GetNextPageToken() != ""}, err
}

// agentsView is the agents, the claims and the mail.
type agentsView struct{ *api }

func (v agentsView) refresh(ctx context.Context, _ []*pb.Sled) (panels, error) {
	agents, agentsErr := v.agents(ctx)
	claims, claimsErr := v.claims(ctx, &pb.ListClaimsRequest{})
	waiting, waitingErr := v.undeliveredMail(ctx, time.Now(), shownMail)
	latest, latestErr := v.mail(ctx, &pb.ListMailRequest{PageSize: shownMail})
	return panels{
		"agents": firstOf(agents, shownAgents), "claims": firstOf(claims, shownClaims),
		"undelivered": waiting, "mail": latest,
	}, cmp.Or(agentsErr, claimsErr, waitingErr, latestErr)
}
