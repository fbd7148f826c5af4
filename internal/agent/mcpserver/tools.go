package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/wire/eventfile"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	defaultItems = 50
	maxItems     = 500
	maxListBytes = 32 << 10
	pageSize     = 5000
	// historyTail is how far back a history reads. The events before that are not counted.
	historyTail = 1000
)

type logEventInput struct {
	Story   string `json:"story" jsonschema:"the story's id, such as 42_login"`
	From    string `json:"from,omitempty" jsonschema:"the stage that it left"`
	To      string `json:"to,omitempty" jsonschema:"the stage that it reached, such as qa or done; default: it stays"`
	Event   string `json:"event,omitempty" jsonschema:"a short label for what moved it, such as TestsPassed"`
	Project string `json:"project,omitempty" jsonschema:"the story's project"`
	Note    string `json:"note,omitempty" jsonschema:"what the other agents should know; at most 4096 bytes"`
	ID      string `json:"id,omitempty" jsonschema:"an idempotency key: logging it again adds nothing"`
}

func (s *server) logEvent(ctx context.Context, c call, in logEventInput) ([]string, error) {
	where, err := s.Log(ctx, c.client, &pb.Event{
		Story: in.Story, FromStage: in.From, ToStage: in.To, Label: in.Event, Note: in.Note,
		IdempotencyKey: in.ID, Project: cmp.Or(in.Project, s.Project), Session: c.session,
	})
	return []string{escapeTags.Replace(where)}, err
}

type newContextInput struct {
	Digest bool `json:"digest,omitempty" jsonschema:"fold a long backlog into one reply, instead of paging through it"`
}

func (s *server) newContext(ctx context.Context, c call, in newContextInput) ([]string, error) {
	// A new handle reads from the cluster's marks, which a hook also moves if --session names the hook's session.
	resp, err := c.client.Session(s.reader).Next(ctx, &pb.AssemblePromptContextRequest{
		Start: pb.Start_START_SNAPSHOT, Scope: s.Scope, Digest: in.Digest,
	})
	if err != nil {
		return nil, err
	}
	// The node leaves out only the events of the session that reads, and the caller's may be another.
	leaveOutOwn := s.hasRead.Swap(true) && c.session != s.reader
	var lines []string
	for i, line := range resp.GetLines() {
		if i >= len(resp.GetEvents()) {
			lines = append(lines, line)
		} else if e := resp.GetEvents()[i]; !leaveOutOwn || e.GetSession() != c.session || e.GetMailId() != "" {
			lines = append(lines, agent.WithAuthor(line, e))
		}
	}
	if resp.GetRemaining() > 0 {
		lines = append(lines, fmt.Sprintf("(up to %d more to come: call again)", resp.GetRemaining()))
	} else if len(lines) == 0 {
		lines = []string{"Nothing is new."}
	}
	return append(lines, s.Caveats(resp)...), nil
}

type storyQuery struct {
	Story   string `json:"story,omitempty" jsonschema:"a story's id, or a pattern with * and ?; default: every story"`
	Project string `json:"project,omitempty" jsonschema:"only this project's stories"`
	Limit   int    `json:"limit,omitempty" jsonschema:"how many to return; default 50, at most 500"`
}

// scopeSyntax matches the characters, other than wildcards, that would end or change a value in a scope.
var scopeSyntax = regexp.MustCompile(`[\\,;\s]`)

func (q storyQuery) scope() string {
	text := "all"
	if q.Project != "" {
		text += "; project:" + scopeSyntax.ReplaceAllString(q.Project, `\$0`)
	}
	if q.Story != "" {
		text += "; story:" + scopeSyntax.ReplaceAllString(q.Story, `\$0`)
	}
	return text
}

// page is one reply of a call that lists events.
type page struct {
	events    []*pb.Event
	nextToken string
	caveats   []string
}

// listing is a call that lists events a page at a time.
type listing struct {
	fetch func(token string) (page, error)
	// byTime says that the pages are not in the order of time, so the events must be sorted.
	byTime bool
	// tail, if it is set, is the number of events at which the node may have left older ones out.
	tail int
}

func (s *server) storyStatus(ctx context.Context, c call, q storyQuery) ([]string, error) {
	return s.latest(q.Limit, listing{byTime: true, fetch: func(token string) (page, error) {
		req := &pb.ListStoriesRequest{Scope: q.scope(), PageSize: pageSize, PageToken: token}
		resp, err := c.client.Events().ListStories(ctx, req)
		return page{resp.GetStories(), resp.GetNextPageToken(), s.Caveats(resp)}, err
	}})
}

func (s *server) storyHistory(ctx context.Context, c call, q storyQuery) ([]string, error) {
	var expired uint32
	// An older node ignores the tail, and gives every event.
	return s.latest(q.Limit, listing{tail: historyTail, fetch: func(token string) (page, error) {
		req := &pb.ListEventsRequest{Scope: q.scope(), PageSize: pageSize, PageToken: token, Tail: historyTail}
		resp, err := c.client.Events().ListEvents(ctx, req)
		expired += resp.GetExpired()
		caveats := s.Caveats(resp)
		if expired > 0 {
			caveats = append(caveats, "in the whole log, "+agent.Expired(expired))
		}
		return page{resp.GetEvents(), resp.GetNextPageToken(), caveats}, err
	}})
}

// latest returns the last events of a listing, as lines of JSON. It holds only one page and those events at a time.
func (s *server) latest(limit int, list listing) ([]string, error) {
	if limit < 0 || limit > maxItems {
		return nil, fmt.Errorf("limit must be 1 to %d", maxItems)
	}
	limit = cmp.Or(limit, defaultItems)
	var kept []*pb.Event
	total := 0
	for token := ""; ; {
		p, err := list.fetch(token)
		if err != nil {
			return nil, err
		}
		total += len(p.events)
		kept = append(kept, p.events...)
		if list.byTime {
			slices.SortStableFunc(kept, func(a, b *pb.Event) int {
				return a.GetTime().AsTime().Compare(b.GetTime().AsTime())
			})
		}
		kept = slices.Delete(kept, 0, max(len(kept)-limit, 0))
		if p.nextToken == "" {
			lines, err := s.format(kept, total, total == list.tail)
			return append(lines, p.caveats...), err
		}
		token = p.nextToken
	}
}

// escapeTags keeps text from closing a tag that the agent puts around a result. In JSON, the meaning stays.
var escapeTags = strings.NewReplacer("<", `\u003c`, ">", `\u003e`)

// format returns as many of the last events as fit, after a count of the rest of total.
func (s *server) format(events []*pb.Event, total int, orMore bool) ([]string, error) {
	if total == 0 {
		return []string{"No story matches."}, nil
	}
	var lines []string
	room := maxListBytes
	for _, e := range slices.Backward(events) {
		e.Agent = agent.Author(e)
		// A model has no use for these.
		e.Run = ""
		e.Seq = 0
		e.IdempotencyKey = ""
		e.Session = ""
		encoded, err := eventfile.Marshal(e)
		if err != nil {
			return nil, err
		}
		line := escapeTags.Replace(s.SafeJSON(encoded))
		room -= len(line) + len("\n")
		if room < 0 && len(lines) > 0 {
			break
		}
		lines = append(lines, line)
	}
	if orMore {
		lines = append(lines, fmt.Sprintf("(%d or more older left out)", total-len(lines)))
	} else if total > len(lines) {
		lines = append(lines, fmt.Sprintf("(%d older left out)", total-len(lines)))
	}
	slices.Reverse(lines)
	return lines, nil
}
