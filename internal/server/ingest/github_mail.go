package ingest

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// MailBranch sends text to the agents on a repository's branch, once for each key.
type MailBranch func(ctx context.Context, repository, branch, key, text string) error

var repositoryName = regexp.MustCompile(`^[\w.-]+/[\w.-]+$`)

// mailingFailure returns a, which then also mails the agents on the branch if the delivery is of a failed run.
//
// That mail can wake an agent, so it has nothing that the sender of a pull request could choose,
// not even the workflow's name. The branch and the host are in it only if they are the agent's own.
func (a Append) mailingFailure(p *payload, mail MailBranch) Append {
	return func(ctx context.Context, req *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error) {
		resp, err := a(ctx, req)
		e, run := req.GetEvents()[0], &p.Run
		page, pageErr := url.Parse(run.URL)
		if err != nil || e.GetLabel() != workflowFailed || run.Branch == "" || pageErr != nil ||
			!repositoryName.MatchString(p.Repository.FullName) {
			return resp, err
		}
		host := cmp.Or(page.Hostname(), "github.com")
		text := fmt.Sprintf("A workflow run failed on your branch %q: https://%s/%s/actions/runs/%d",
			run.Branch, host, p.Repository.FullName, run.ID)
		repository := host + "/" + cmp.Or(run.Head.FullName, p.Repository.FullName)
		return resp, mail(ctx, repository, run.Branch, e.GetIdempotencyKey(), text)
	}
}
