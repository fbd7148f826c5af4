package hook

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/agent/repo"
	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// pathsPerCheck is the most that CheckPaths takes.
	pathsPerCheck = 1000
	// maxNamedFiles is how many claimed files a warning names.
	maxNamedFiles = 3

	refusedAdvice = "The edit was refused. Work on something else, or ask the holder with send_mail."
	warnedAdvice  = "The edit was not stopped. Agree further edits with the holder, by send_mail."
)

// guard answers a tool call. If that edits files that another agent holds, it warns or refuses.
// After any failure, the edit goes ahead.
func (c Call) guard(ctx context.Context, in input, out *output) {
	files := c.guardedFiles(in)
	if len(files) == 0 {
		c.onlyReport(ctx, in)
		return
	}
	v, err := c.visit(ctx, in)
	if err != nil {
		return
	}
	report := v.startReport(ctx, in.state(c.Agent))
	switch held := v.heldByOthers(ctx, files); {
	case len(held) == 0:
	case in.Event == c.Agent.Events.BeforeTool && c.Deny:
		out.refuse(in, describeHeld(held)+refusedAdvice)
	default:
		_ = out.tell(in, describeHeld(held)+warnedAdvice)
	}
	<-report.done
}

// guardedFiles returns the files that a call must check for claims.
func (c Call) guardedFiles(in input) []string {
	events := c.Agent.Events
	// Some agents take a warning only after the edit.
	if in.Event == events.AfterEdit || in.Event == events.BeforeTool && (c.Deny || events.AfterEdit == "") {
		return in.editedFiles(c.Agent)
	}
	return nil
}

// patchHeader matches the lines of an apply_patch call that name a file.
var patchHeader = regexp.MustCompile(`(?m)^[ \t]*\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)$`)

// editedFiles returns the absolute paths of the files that a tool call changes.
func (in input) editedFiles(a agent.Agent) (files []string) {
	arguments := gjson.ParseBytes(in.ToolInput)
	// Copilot CLI has one tool that both shows and edits.
	if !slices.Contains(a.EditTools, in.Tool) || arguments.Get("command").Str == "view" {
		return nil
	}
	for _, name := range []string{"file_path", "notebook_path", "filePath", "path"} {
		if file := arguments.Get(name).Str; file != "" {
			files = append(files, file)
		}
	}
	patch := cmp.Or(arguments.Str,
		arguments.Get("patchText").Str, arguments.Get("input").Str, arguments.Get("command").Str)
	for _, header := range patchHeader.FindAllStringSubmatch(patch, -1) {
		files = append(files, strings.TrimSpace(header[1]))
	}
	for i, file := range files {
		if !filepath.IsAbs(file) {
			files[i] = filepath.Join(in.Dir, file)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(files)))
}

// heldByOthers returns the files that are held by a session outside this conversation.
func (v *visit) heldByOthers(ctx context.Context, files []string) (held []*pb.HeldPath) {
	for repository, all := range v.byRepository(ctx, files) {
		for paths := range slices.Chunk(all, pathsPerCheck) {
			resp, _ := v.client.Work().CheckPaths(ctx, &pb.CheckPathsRequest{
				Session: v.in.Conversation, Repository: repository, Paths: paths,
			})
			held = append(held, resp.GetHeld()...)
		}
	}
	return slices.DeleteFunc(held, func(h *pb.HeldPath) bool {
		return agent.Conversation(h.GetClaim().GetSession()) == v.in.Conversation
	})
}

// byRepository returns the files' paths within their repositories, which need not be the one that the agent is in.
func (v *visit) byRepository(ctx context.Context, files []string) map[string][]string {
	paths := map[string][]string{}
	own, _ := v.checkout()
	checkouts := map[string]repo.Repo{own.Root: own}
	for _, file := range files {
		top := repo.Top(file)
		if top == "" {
			continue
		}
		if _, known := checkouts[top]; !known {
			checkouts[top], _ = v.findCheckout(ctx, top)
		}
		if path, err := checkouts[top].Path(top, file); err == nil {
			paths[checkouts[top].Name] = append(paths[checkouts[top].Name], path)
		}
	}
	return paths
}

// describeHeld says who holds some files and why, in lines that each end in a line break.
func describeHeld(held []*pb.HeldPath) string {
	var text strings.Builder
	for _, h := range held[:min(len(held), maxNamedFiles)] {
		c := h.GetClaim()
		fmt.Fprintf(&text, "In sledmesh, %s is claimed by %s", agent.Quote(h.GetPath()),
			agent.Word(cmp.Or(c.GetAgent(), c.GetSession())))
		if c.GetStory() != "" {
			text.WriteString(" for the story " + agent.Quote(model.PrintedName(c.GetProject(), c.GetStory())))
		}
		fmt.Fprintf(&text, " (as %s, until %s).\n", agent.Quote(strings.Join(c.GetPaths(), ", ")),
			c.GetExpireTime().AsTime().Format(time.RFC3339))
	}
	if more := len(held) - maxNamedFiles; more > 0 {
		fmt.Fprintf(&text, "(and %d more of this edit's files)\n", more)
	}
	return text.String()
}
