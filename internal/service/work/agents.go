package work

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/presence"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	defaultAgentTTL = time.Hour
	longestAgentTTL = 24 * time.Hour
	// maxAgentClaims bounds Agent.Claims.
	maxAgentClaims = 16
)

type agent = presence.Agent

// Report answers ReportPresence.
func (s *Service) Report(ctx context.Context, req *pb.ReportPresenceRequest) (*pb.ReportPresenceResponse, error) {
	id := presence.Identity{
		Session: req.GetSession(), Name: req.GetName(), Tool: req.GetTool(),
		Repository: req.GetRepository(), Branch: req.GetBranch(),
	}
	ttl, err := checkTTL(req.GetTtl(), defaultAgentTTL, longestAgentTTL)
	if _, known := pb.AgentState_name[int32(req.GetState())]; !known || req.GetState() == 0 {
		err = fault.Invalid("state", "must be working, idle or gone")
	}
	if err := cmp.Or(id.Check(), err, s.checkSled(ctx), s.checkSession(ctx, id.Session)); err != nil {
		return nil, err
	}
	a := s.opts.Agents.Report(id, req.GetState(), ttl)
	// A hook waits only briefly, and its claims must not depend on that. Over a bad link, each table of
	// claims can take seconds to arrive.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if req.GetState() == pb.AgentState_AGENT_STATE_GONE {
		_, err = s.Release(ctx, &pb.ReleaseClaimsRequest{Session: id.Session})
	} else {
		err = s.renew(ctx, id.Session)
	}
	return &pb.ReportPresenceResponse{Agent: s.agentToProto(a)}, err
}

func (s *Service) agentToProto(a *agent) *pb.Agent {
	return &pb.Agent{
		Name: a.Name, Session: a.Session, Tool: a.Tool, Sled: a.Sled, Repository: a.Repository, Branch: a.Branch,
		State: a.State(), ReportTime: timestamppb.New(s.opts.Now().Add(-time.Since(a.Reported))),
	}
}

// ListAgents answers ListAgents.
func (s *Service) ListAgents(ctx context.Context, req *pb.ListAgentsRequest) (*pb.ListAgentsResponse, error) {
	agents := map[string]*agent{}
	for _, a := range s.opts.Agents.All() {
		if grant.LimitOf(ctx).Has(a.Sled) {
			agents[a.Name+" "+a.Session] = a
		}
	}
	stories, globs := map[string][]string{}, map[string][]string{} // by session
	s.eachClaim(ctx, func(e *entry, state pb.ClaimState) {
		switch id := e.GetSession(); {
		case state != pb.ClaimState_CLAIM_STATE_HELD:
		case e.globs == nil:
			stories[id] = append(stories[id], e.name)
		default:
			globs[id] = append(globs[id], e.GetPaths()...)
		}
	})
	var mailErr error
	page, next, err := pageOf(ctx, req, agents, func(a *agent) *pb.Agent {
		m := s.agentToProto(a)
		slices.Sort(stories[a.Session])
		slices.Sort(globs[a.Session])
		m.Claims = slices.Concat(stories[a.Session], globs[a.Session])
		m.Claims = m.Claims[:min(len(m.Claims), maxAgentClaims)]
		waiting, err := s.countMail(ctx, a.Session)
		m.WaitingMail, mailErr = waiting, cmp.Or(mailErr, err)
		return m
	})
	coverage, coverageErr := s.coverage(ctx)
	resp := &pb.ListAgentsResponse{Agents: page, NextPageToken: next, Coverage: coverage}
	return resp, cmp.Or(err, mailErr, coverageErr)
}

// countMail returns how many messages wait for a session.
func (s *Service) countMail(ctx context.Context, session string) (uint32, error) {
	var ever feed.Backlog
	if s.opts.Roster.View().Self.OutboundOnly() { // it would have to ask a hub for most sessions
		if err := s.opts.Events.AddMail(ctx, &ever, session, nil); err != nil || ever.Count == 0 {
			return 0, err
		}
	}
	st, err := s.opts.Store.Peek(entity.SessionKey(session))
	if err != nil {
		return 0, err
	}
	var unread feed.Backlog
	err = s.opts.Events.AddMail(ctx, &unread, session, st.Marks)
	return uint32(unread.Count), err
}
