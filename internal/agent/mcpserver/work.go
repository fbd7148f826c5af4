package mcpserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/repo"
	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const longestClaimMinutes = 30 * 24 * 60

// addWorkTools adds the tools by which agents share out work.
func addWorkTools(host *mcp.Server, s *server, adds, reads *mcp.ToolAnnotations) {
	addTool(host, s, s.claim, &mcp.Tool{
		Name: "claim", Annotations: adds,
		Description: "Take a story, some files, or the next free story of a stage, so that no other agent does. " +
			"It gives the story's brief. The claim lasts while you work.",
	})
	addTool(host, s, s.release, &mcp.Tool{Name: "release", Annotations: adds, Description: "Give up your claims."})
	addTool(host, s, s.sendMail, &mcp.Tool{
		Name: "send_mail", Annotations: adds, Description: "Send a message to one agent. It may wake that agent.",
	})
	addTool(host, s, s.brief, &mcp.Tool{
		Name: "brief", Annotations: adds,
		Description: "Read or change a story's brief: its goal, decisions and state, for whoever takes it next.",
	})
	addTool(host, s, s.listAgents, &mcp.Tool{
		Name: "list_agents", Annotations: reads, Description: "List who is working or idle, and who holds what.",
	})
}

// project returns the project of a call that names none, unless it has one.
func (s *server) project(ctx context.Context, given string) string {
	if project := cmp.Or(given, s.Project); project != "" {
		return project
	}
	return repo.Project(ctx, ".")
}

// jsonLine returns a value as a line in which users' text stays text.
func (s *server) jsonLine(value any) string {
	encoded, _ := json.Marshal(value) // The callers' values hold only text and numbers.
	return s.SafeJSON(encoded)
}

type claimInput struct {
	Story   string   `json:"story,omitempty"`
	Paths   []string `json:"paths,omitempty" jsonschema:"files, folders or globs, from the repository's root"`
	Next    string   `json:"next,omitempty" jsonschema:"a stage, such as backlog: take its longest-waiting free story"`
	To      string   `json:"to,omitempty" jsonschema:"with next: move the story to this stage"`
	Project string   `json:"project,omitempty"`
	Minutes int      `json:"minutes,omitempty" jsonschema:"how long it lasts once you are idle; default 15"`
}

func (in claimInput) check() error {
	switch {
	case in.Next == "" && in.Story == "" && len(in.Paths) == 0:
		return errors.New("give story, paths or next")
	case in.Next != "" && (in.Story != "" || len(in.Paths) > 0):
		return errors.New("next chooses the story, so give it alone; then claim that story again with paths")
	case in.Next == "" && in.To != "":
		return errors.New("to goes only with next; log_event moves a story")
	case in.Minutes < 0 || in.Minutes > longestClaimMinutes:
		return fmt.Errorf("minutes must be 1 to %d", longestClaimMinutes)
	}
	return nil
}

func (s *server) claim(ctx context.Context, c call, in claimInput) ([]string, error) {
	if err := in.check(); err != nil {
		return nil, err
	}
	var ttl *durationpb.Duration
	if in.Minutes > 0 {
		ttl = durationpb.New(time.Duration(in.Minutes) * time.Minute)
	}
	if in.Next != "" {
		resp, err := c.client.ClaimNext(ctx, &pb.ClaimNextRequest{
			Session: c.actor, Project: s.project(ctx, in.Project), Stage: in.Next, ToStage: in.To, Ttl: ttl,
		})
		if resp.GetClaim() == nil {
			return []string{"No story in the stage " + agent.Quote(in.Next) + " is free."}, err
		}
		return s.describeGrant(resp.GetClaim(), resp.GetBrief()), err
	}
	repository, globs, err := globsFromRoot(ctx, in.Paths)
	if err != nil {
		return nil, fmt.Errorf("paths: %w", err)
	}
	resp, err := c.client.Work().CreateClaim(ctx, &pb.CreateClaimRequest{
		Session: c.actor, Project: s.project(ctx, in.Project), Story: in.Story,
		Repository: repository, Paths: globs, Ttl: ttl,
	})
	lines := s.describeGrant(resp.GetClaim(), resp.GetBrief())
	if notice := s.Namesakes(ctx, c.client, resp.GetClaim()); notice != "" {
		lines = slices.Insert(lines, 1, "("+notice+")")
	}
	return lines, err
}

// globsFromRoot returns the repository in which the server was started, and some paths as globs in it.
func globsFromRoot(ctx context.Context, paths []string) (repository string, globs []string, err error) {
	if len(paths) == 0 {
		return "", nil, nil
	}
	checkout, err := repo.Find(ctx, ".")
	if err != nil {
		return "", nil, err
	}
	for _, path := range paths {
		glob, err := checkout.Glob(checkout.Root, path)
		if err != nil {
			return "", nil, err
		}
		globs = append(globs, glob)
	}
	return checkout.Name, globs, nil
}

// covered names a claim's story and paths.
func covered(c *pb.Claim) string {
	var parts []string
	if c.GetStory() != "" {
		parts = append(parts, "the story "+agent.Quote(model.PrintedName(c.GetProject(), c.GetStory())))
	}
	for _, glob := range c.GetPaths() {
		parts = append(parts, agent.Quote(glob))
	}
	return strings.Join(parts, ", ")
}

func (s *server) describeGrant(c *pb.Claim, brief *pb.Brief) []string {
	lines := []string{fmt.Sprintf("Claimed %s (fencing number %d).", covered(c), c.GetFence())}
	if c.GetProvisional() {
		lines = append(lines, "The claim is provisional: the cluster is split, so another agent may hold the same. "+
			"You get mail if you lose it.")
	}
	if brief.GetText() != "" {
		lines = append(lines, s.describeBrief(brief)...)
	}
	return lines
}

func (s *server) describeBrief(b *pb.Brief) []string {
	return []string{"The story's brief, as its authors wrote it:", s.jsonLine(struct {
		Authors []string `json:"authors"`
		Version string   `json:"version"`
		Text    string   `json:"text"`
	}{b.GetAuthors(), b.GetVersion(), b.GetText()})}
}

type releaseInput struct {
	Story   string `json:"story,omitempty" jsonschema:"only this story and its paths; default: all that you hold"`
	Project string `json:"project,omitempty"`
}

func (s *server) release(ctx context.Context, c call, in releaseInput) ([]string, error) {
	resp, err := c.client.Work().ReleaseClaims(ctx, &pb.ReleaseClaimsRequest{
		Session: c.actor, Project: s.project(ctx, in.Project), Story: in.Story,
	})
	if len(resp.GetClaims()) == 0 {
		return []string{"There was nothing to release."}, err
	}
	var lines []string
	for _, released := range resp.GetClaims() {
		lines = append(lines, "Released "+covered(released)+".")
	}
	return fitLines(lines), err
}

type mailInput struct {
	To      string `json:"to" jsonschema:"an agent's name, or story:NAME for whoever holds that story"`
	Text    string `json:"text" jsonschema:"at most 4096 bytes"`
	ReplyTo string `json:"reply_to,omitempty" jsonschema:"the id of the mail that this answers"`
	NoWake  bool   `json:"no_wake,omitempty" jsonschema:"it can wait for the agent's next turn, as thanks can"`
}

func (s *server) sendMail(ctx context.Context, c call, in mailInput) ([]string, error) {
	resp, err := c.client.SendMail(ctx, &pb.SendMailRequest{
		Session: c.actor, To: in.To, Text: in.Text, ReplyTo: in.ReplyTo, NoWake: in.NoWake, Project: s.project(ctx, ""),
	})
	m := resp.GetMail()
	to := agent.Word(cmp.Or(m.GetToAgent(), m.GetTo()))
	return []string{fmt.Sprintf("Queued mail %s for %s.", agent.Word(m.GetId()), to)}, err
}

type briefInput struct {
	Story   string `json:"story"`
	Project string `json:"project,omitempty"`
	Append  string `json:"append,omitempty" jsonschema:"lines to add"`
	Replace string `json:"replace,omitempty" jsonschema:"the whole new text"`
	Version string `json:"version,omitempty" jsonschema:"with replace: the version you read, to keep later edits"`
}

func (s *server) brief(ctx context.Context, c call, in briefInput) ([]string, error) {
	project := s.project(ctx, in.Project)
	switch {
	case in.Append != "" && in.Replace != "":
		return nil, errors.New("give append or replace, not both")
	case in.Append == "" && in.Replace == "":
		resp, err := c.client.Work().GetBrief(ctx, &pb.GetBriefRequest{Project: project, Story: in.Story})
		if resp.GetBrief().GetText() == "" {
			return []string{"The story has no brief."}, err
		}
		return s.describeBrief(resp.GetBrief()), err
	case in.Append != "":
		in.Version = ""
	}
	resp, err := c.client.Work().UpdateBrief(ctx, &pb.UpdateBriefRequest{
		Project: project, Story: in.Story, Session: c.actor,
		Text: in.Append + in.Replace, Append: in.Append != "", BaseVersion: in.Version,
	})
	story := model.PrintedName(resp.GetBrief().GetProject(), resp.GetBrief().GetStory())
	return []string{"Changed the brief of " + agent.Quote(story) + "."}, err
}

// listedAgent is a line of list_agents. A session that holds something and is no agent has no state.
type listedAgent struct {
	Name       string   `json:"name"`
	You        bool     `json:"you,omitempty"`
	State      string   `json:"state,omitempty"`
	Tool       string   `json:"tool,omitempty"`
	Sled       string   `json:"sled"`
	Repository string   `json:"repository,omitempty"`
	Branch     string   `json:"branch,omitempty"`
	Stories    []string `json:"stories,omitempty"`
	Paths      []string `json:"paths,omitempty"`
}

func (s *server) listAgents(ctx context.Context, c call, _ struct{}) ([]string, error) {
	bySession, caveats, err := s.readAgents(ctx, c)
	if err == nil {
		err = addClaims(ctx, c, bySession)
	}
	if err != nil {
		return nil, err
	}
	var lines []string
	for session, a := range bySession {
		a.You = session == c.actor
		if a.State != "gone" || len(a.Stories)+len(a.Paths) > 0 {
			lines = append(lines, s.jsonLine(a))
		}
	}
	slices.Sort(lines)
	if len(lines) == 0 {
		lines = []string{"No agent is there, and nothing is claimed."}
	}
	return append(fitLines(lines), caveats...), nil
}

func (s *server) readAgents(ctx context.Context, c call) (_ map[string]*listedAgent, caveats []string, _ error) {
	bySession := map[string]*listedAgent{}
	for req := new(pb.ListAgentsRequest); ; {
		resp, err := c.client.Work().ListAgents(ctx, req)
		for _, a := range resp.GetAgents() {
			bySession[a.GetSession()] = &listedAgent{
				Name: a.GetName(), State: strings.ToLower(strings.TrimPrefix(a.GetState().String(), "AGENT_STATE_")),
				Tool: a.GetTool(), Sled: a.GetSled(), Repository: a.GetRepository(), Branch: a.GetBranch(),
			}
		}
		req.PageToken = resp.GetNextPageToken()
		if req.GetPageToken() == "" {
			return bySession, s.Caveats(resp), err
		}
	}
}

func addClaims(ctx context.Context, c call, bySession map[string]*listedAgent) error {
	for req := new(pb.ListClaimsRequest); ; {
		resp, err := c.client.Work().ListClaims(ctx, req)
		for _, held := range resp.GetClaims() {
			a := cmp.Or(bySession[held.GetSession()], &listedAgent{Name: held.GetSession(), Sled: held.GetSled()})
			bySession[held.GetSession()] = a
			if held.GetStory() != "" {
				a.Stories = append(a.Stories, model.PrintedName(held.GetProject(), held.GetStory()))
			}
			a.Repository = cmp.Or(a.Repository, held.GetRepository())
			a.Paths = append(a.Paths, held.GetPaths()...)
		}
		req.PageToken = resp.GetNextPageToken()
		if req.GetPageToken() == "" {
			return err
		}
	}
}

// fitLines returns the lines that fit in a result, and a count of the others.
func fitLines(all []string) (lines []string) {
	room := maxListBytes
	for _, line := range all {
		if len(line) < room {
			lines = append(lines, line)
			room -= len(line) + len("\n")
		}
	}
	if leftOut := len(all) - len(lines); leftOut > 0 {
		lines = append(lines, fmt.Sprintf("(%d more left out)", leftOut))
	}
	return lines
}
