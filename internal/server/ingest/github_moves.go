package ingest

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// gitHubMoves turns each type of delivery into an event, or into nil if its action moves nothing.
var gitHubMoves = map[string]func(*payload) (*pb.Event, error){
	"pull_request":        pullRequestMove,
	"pull_request_review": reviewMove,
	"issues":              issueMove,
	"workflow_run":        workflowMove,
}

// payload holds the fields of a delivery that are used.
type payload struct {
	Action           string
	Repository       repository
	Sender, Assignee struct{ Login string }
	PullRequest      ticket `json:"pull_request"`
	Issue            ticket
	Review           struct {
		State       string
		URL         string    `json:"html_url"`
		SubmittedAt time.Time `json:"submitted_at"`
	}
	Workflow struct{ Name string }
	Run      struct {
		ID                     uint64
		Name, Path, Conclusion string
		Title                  string     `json:"display_title"`
		Branch                 string     `json:"head_branch"`
		URL                    string     `json:"html_url"`
		UpdatedAt              time.Time  `json:"updated_at"`
		Head                   repository `json:"head_repository"`
		// An array, because JSON then drops the items that do not fit, and a body cannot make it grow.
		PullRequests [100]runPullRequest `json:"pull_requests"`
	} `json:"workflow_run"`
}

type repository struct {
	ID       uint64
	FullName string `json:"full_name"`
}

// runPullRequest is a pull request as a workflow run lists it.
type runPullRequest struct {
	Number uint64
	Base   struct{ Repo repository }
}

// ticket is a pull request or an issue.
type ticket struct {
	Number        uint64
	Title, State  string
	Draft, Merged bool
	Reason        string    `json:"state_reason"`
	URL           string    `json:"html_url"`
	UpdatedAt     time.Time `json:"updated_at"`
	MergedAt      time.Time `json:"merged_at"`
}

// stage returns a pull request's stage. A review's payload has merged_at but not merged.
func (t *ticket) stage() string {
	switch {
	case t.Merged || !t.MergedAt.IsZero():
		return "done"
	case t.State == "closed":
		return "closed"
	case t.Draft:
		return "coding"
	}
	return "review"
}

// move is the stages and label of an event. from is empty unless the action implies it.
type move struct{ from, to, label string }

// event returns the event for a move, or nil for the zero move.
func (m move) event(story string, at time.Time, title, who, link string) *pb.Event {
	if m == (move{}) {
		return nil
	}
	if who != "" {
		who = "(@" + who + ")"
	}
	note := strings.Join(slices.DeleteFunc([]string{title, who, link}, func(s string) bool { return s == "" }), " ")
	e := &pb.Event{Story: story, FromStage: m.from, ToStage: m.to, Label: m.label, Note: truncate(note, model.MaxNote)}
	if !at.IsZero() {
		e.Time = timestamppb.New(at)
	}
	return e
}

func pullRequestStory(number uint64) string { return fmt.Sprintf("pr-%d", number) }

func pullRequestMove(p *payload) (*pb.Event, error) {
	pr := &p.PullRequest
	if pr.Number == 0 {
		return nil, missing("pull_request.number")
	}
	stage := pr.stage()
	stageWhileOpen := (&ticket{Draft: pr.Draft}).stage()
	closeLabel := "Closed"
	if stage == "done" {
		closeLabel = "Merged"
	}
	return map[string]move{
		"opened":             {"", stage, "Opened"},
		"reopened":           {"closed", stage, "Reopened"},
		"ready_for_review":   {"coding", stage, "ReadyForReview"},
		"converted_to_draft": {"review", stage, "ConvertedToDraft"},
		"synchronize":        {"", stage, "Pushed"},
		"closed":             {stageWhileOpen, stage, closeLabel},
	}[p.Action].event(pullRequestStory(pr.Number), pr.UpdatedAt, pr.Title, p.Sender.Login, pr.URL), nil
}

func reviewMove(p *payload) (*pb.Event, error) {
	pr := &p.PullRequest
	if pr.Number == 0 {
		return nil, missing("pull_request.number")
	}
	if p.Review.State == "" {
		return nil, missing("review.state")
	}
	m := move{to: pr.stage()}
	at := p.Review.SubmittedAt
	switch state := strings.ToLower(p.Review.State); {
	case p.Action == "dismissed":
		m.label = "ReviewDismissed"
		at = pr.UpdatedAt
	case p.Action != "submitted":
		return nil, nil
	case state == "approved":
		m.label = "Approved"
	case state == "changes_requested":
		m.label = "ChangesRequested"
		if m.to == "review" {
			m.from, m.to = "review", "coding"
		}
	default:
		m.label = "Commented"
	}
	return m.event(pullRequestStory(pr.Number), at, pr.Title, p.Sender.Login, p.Review.URL), nil
}

func issueMove(p *payload) (*pb.Event, error) {
	issue := &p.Issue
	if issue.Number == 0 {
		return nil, missing("issue.number")
	}
	closedStage := "done"
	if issue.Reason == "not_planned" || issue.Reason == "duplicate" {
		closedStage = "closed"
	}
	who := p.Sender.Login
	if p.Action == "assigned" {
		if issue.State == "closed" {
			return nil, nil
		}
		who = p.Assignee.Login
	}
	return map[string]move{
		"opened":   {"", "backlog", "Opened"},
		"reopened": {"", "backlog", "Reopened"},
		"assigned": {"", "coding", "Assigned"},
		"closed":   {"", closedStage, "Closed"},
	}[p.Action].event(fmt.Sprintf("issue-%d", issue.Number), issue.UpdatedAt, issue.Title, who, issue.URL), nil
}

const workflowFailed = "WorkflowFailed"

// workflowMove gives each workflow of a pull request or branch its own story:
// a run that ends after the merge must not take the pull request out of done.
func workflowMove(p *payload) (*pb.Event, error) {
	run := &p.Run
	if run.ID == 0 {
		return nil, missing("workflow_run.id")
	}
	var m move
	switch {
	case p.Action == "in_progress":
		m = move{"", "running", "WorkflowStarted"}
	case p.Action != "completed":
	case run.Conclusion == "success":
		m = move{"running", "passed", "WorkflowPassed"}
	case slices.Contains([]string{"failure", "timed_out", "startup_failure"}, run.Conclusion):
		m = move{"running", "failed", workflowFailed}
	case run.Conclusion == "action_required":
		m = move{"", "blocked", "WorkflowBlocked"}
	default:
		m = move{"", "closed", "WorkflowStopped"}
	}
	story := path.Join(runSubject(p), cmp.Or(p.Workflow.Name, run.Name, run.Path, "workflow"))
	return m.event(story, run.UpdatedAt, run.Title, p.Sender.Login, run.URL), nil
}

// runSubject names what a workflow ran on: a pull request, or else a branch.
func runSubject(p *payload) string {
	run := &p.Run
	// GitHub lists every open pull request whose head matches the run. That includes
	// those made to other repositories, whose numbers mean nothing in this one.
	for _, pr := range run.PullRequests {
		if pr.Number != 0 && pr.Base.Repo.ID == p.Repository.ID {
			return pullRequestStory(pr.Number)
		}
	}
	// A fork's branch may have the same name as one of this repository's. Git allows
	// no colon in a branch's name, so the prefix keeps the two apart.
	if head := run.Head.FullName; head != "" && head != p.Repository.FullName {
		owner, _, _ := strings.Cut(head, "/")
		return owner + ":" + run.Branch
	}
	return run.Branch
}
