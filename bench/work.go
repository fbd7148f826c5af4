package main

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// claimRow compares a claim at its home with a context call that has news. Both are unary calls, made in turn.
func (l *lab) claimRow() ([]figure, error) {
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return nil, err
	}
	calls := l.count(2000)
	if err := l.sledmesh(n).load(0, 20*calls); err != nil {
		return nil, err
	}
	var figures []figure
	held := 0
	for _, others := range []int{l.count(20), l.count(1000)} {
		for ; held < others; held++ {
			req := &pb.CreateClaimRequest{Session: "other", Story: fmt.Sprint("held-", held)}
			if _, err := n.Work().CreateClaim(l.ctx, req); err != nil {
				return nil, err
			}
		}
		claims, contexts, err := l.timeClaims(n, calls)
		if err != nil {
			return nil, err
		}
		figures = append(figures, figure{
			Name: fmt.Sprintf("beside %d held", others), Ours: claims.median() / contexts.median(), Unit: "x",
			goal: "1.5 x", detail: fmt.Sprintf("a claim %v µs, a context call %v µs", claims, contexts),
		})
	}
	return figures, nil
}

func (l *lab) timeClaims(n *node, calls int) (claims, contexts samples, err error) {
	for i := range calls {
		start := time.Now()
		_, claimErr := n.Work().CreateClaim(l.ctx, &pb.CreateClaimRequest{Session: "s", Story: fmt.Sprint("new-", i)})
		claimed := time.Now()
		news, contextErr := n.Sessions().AssemblePromptContext(l.ctx, &pb.AssemblePromptContextRequest{
			Session: "s", MaxEvents: 10,
		})
		claims = append(claims, 1000*milliseconds(claimed.Sub(start)))
		contexts = append(contexts, 1000*milliseconds(time.Since(claimed)))
		released, err := n.Work().ReleaseClaims(l.ctx, &pb.ReleaseClaimsRequest{Session: "s"})
		if err := errors.Join(claimErr, contextErr, err); err != nil {
			return nil, nil, err
		}
		if len(news.GetEvents()) != 10 || len(released.GetClaims()) != 1 {
			return nil, nil, fmt.Errorf("call %d got %d events, and released %v", i, len(news.GetEvents()), released)
		}
	}
	return claims, contexts, nil
}

// mailRow measures from the start of SendMail on one sled until a waiting call on another has returned the mail.
func (l *lab) mailRow() ([]figure, error) {
	nodes, err := l.cluster(3)
	if err != nil {
		return nil, err
	}
	from, to := nodes[0], nodes[1]
	_, err = to.Sessions().AssemblePromptContext(l.ctx, &pb.AssemblePromptContextRequest{Session: "s"})
	if err != nil {
		return nil, err
	}
	var delays samples
	for i := range l.count(2000) + 1 {
		text, sent := fmt.Sprint("message ", i), make(chan error, 1)
		var start time.Time
		time.AfterFunc(5*time.Millisecond, func() { // by then the call below waits
			start = time.Now()
			_, err := from.SendMail(l.ctx, &pb.SendMailRequest{Session: "sender", To: "s", Text: text})
			sent <- err
		})
		resp, err := to.Sessions().AssemblePromptContext(l.ctx, &pb.AssemblePromptContextRequest{
			Session: "s", Wait: durationpb.New(time.Minute),
		})
		end := time.Now()
		if err := errors.Join(err, <-sent); err != nil {
			return nil, err
		}
		if got := resp.GetEvents(); len(got) != 1 || got[0].GetNote() != text {
			return nil, fmt.Errorf("got %v; want %q", got, text)
		}
		delays = append(delays, milliseconds(end.Sub(start)))
	}
	delays = delays[1:] // the first message starts the feature
	return []figure{{
		Name: "p99", Ours: delays.quantile(0.99), Unit: "ms", goal: "10 ms", detail: fmt.Sprintf("%v ms", delays),
	}}, nil
}
