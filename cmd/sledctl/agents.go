package main

import (
	"context"
	"strconv"
	"strings"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type agentsCmd struct{}

func (c *agentsCmd) Run(ctx context.Context, a *app) error {
	return listing[*pb.ListAgentsResponse, *pb.Agent]{
		fetch: func(ctx context.Context, size int32, token string) (*pb.ListAgentsResponse, error) {
			return a.client.Work().ListAgents(ctx, &pb.ListAgentsRequest{PageSize: size, PageToken: token})
		},
		items:  (*pb.ListAgentsResponse).GetAgents,
		header: []string{"NAME", "TOOL", "SLED", "REPOSITORY", "BRANCH", "STATE", "MAIL", "CLAIMS"},
		row: func(m *pb.Agent) []string {
			return []string{
				m.GetName(), m.GetTool(), m.GetSled(), m.GetRepository(), m.GetBranch(),
				strings.ToLower(strings.TrimPrefix(m.GetState().String(), "AGENT_STATE_")),
				strconv.Itoa(int(m.GetWaitingMail())), strings.Join(m.GetClaims(), ", "),
			}
		},
		empty: `no agent has reported; connect yours with "sledctl setup"`,
	}.print(ctx, a)
}
