package compact

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Extractive is the name of the built-in summariser.
const Extractive = "extractive"

// notes is what the built-in summariser carries from one compaction to the next, so that it never
// has to summarise its own summary. It is stored. Every list is oldest first, and bounded.
type notes struct {
	Earlier      string    `json:"earlier,omitempty"`
	Requests     []request `json:"requests,omitempty"`
	Dropped      int       `json:"dropped,omitempty"`
	Instructions []string  `json:"instructions,omitempty"`
	Files        []tally   `json:"files,omitempty"`
	Tools        []tally   `json:"tools,omitempty"`
	Errors       []string  `json:"errors,omitempty"`
	Events       []string  `json:"events,omitempty"`
	Steps        []string  `json:"steps,omitempty"`
	Said         string    `json:"said,omitempty"`
	Result       string    `json:"result,omitempty"`
}

type request struct {
	Number uint64 `json:"number"`
	Text   string `json:"text"`
	Answer string `json:"answer,omitempty"`
}

type tally struct {
	Name  string   `json:"name"`
	Count int      `json:"count"`
	By    []string `json:"by,omitempty"`
}

const (
	maxRequests = 40
	maxTallies  = 60
	maxLines    = 10
)

// Extract writes the built-in summary: excerpts chosen by rule, in at most p.Tokens tokens.
func Extract(p *Plan) Summary {
	var n notes
	if json.Unmarshal(p.Notes, &n) != nil { // another summariser wrote the previous one, if any
		n = notes{Earlier: clip(p.Previous, 12_000)}
	}
	if p.Carried != nil {
		n.request(p.Carried)
	}
	for _, t := range transcript.Turns(p.Entries) {
		if t.Messages[0].Body.Role == message.Assistant {
			n.assistant(t)
		} else {
			n.other(t.Messages[0])
		}
		for _, e := range t.Results {
			n.other(e)
		}
	}
	text := ""
	for detail := 1.0; ; detail *= 0.8 {
		if text = n.write(p, detail); tokens.Count(text) <= p.Tokens || detail < 0.03 {
			break
		}
	}
	memory, _ := json.Marshal(n) // strings and numbers cannot fail
	return Summary{Text: tokens.Cut(text, p.Tokens, func(int) string { return " [...] " }), Summarizer: Extractive, Notes: memory}
}

func (n *notes) request(e *transcript.Entry) {
	if slices.ContainsFunc(n.Requests, func(r request) bool { return r.Number == e.Number }) {
		return
	}
	if n.Requests = append(n.Requests, request{Number: e.Number, Text: line(message.Plain(e.Body.Parts), 1200)}); len(n.Requests) > maxRequests {
		n.Requests = slices.Delete(n.Requests, 1, 2) // the first request sets the scene, and stays
		n.Dropped++
	}
}

func (n *notes) other(e *transcript.Entry) {
	text := message.Plain(e.Body.Parts)
	switch {
	case e.IsRequest():
		n.request(e)
	case e.Provenance == transcript.FromSummary:
		n.Earlier = clip(strings.TrimSpace(n.Earlier+"\n"+text), 12_000)
	case e.Provenance == transcript.FromSystem:
		n.Instructions = push(n.Instructions, line(text, 1200))
	case e.Provenance == transcript.FromReminder:
		for event := range strings.Lines(text) {
			if !strings.HasSuffix(strings.TrimSpace(event), "system-reminder>") {
				n.Events = push(n.Events, line(event, 200))
			}
		}
	}
}

func (n *notes) assistant(t transcript.Turn) {
	results := map[string]*message.Part{}
	for _, e := range t.Results {
		for p, id := range e.Parts() {
			results[id] = p
		}
	}
	for _, e := range t.Messages {
		if e.Body.Has(message.Text) {
			n.Said = line(message.Plain(e.Body.Parts), 1600)
		}
		for p, id := range e.Parts() {
			if p.Kind == message.Call {
				n.call(p, results[id])
			}
		}
	}
	if last := len(n.Requests) - 1; t.Final() && last >= 0 && n.Requests[last].Answer == "" {
		n.Requests[last].Answer = line(n.Said, 400)
	}
}

var (
	pathKey = regexp.MustCompile(`(?i)^(path|file|(file|notebook|target)_?(path|name|file))$`)
	// failure matches a line that reports an error, and not source code that mentions one.
	failure = regexp.MustCompile(`(?m)^(?:(?:Error|ERROR|error|fatal|FATAL|panic)(?:\[\w+\])?:|FAIL(?:ED)?\b|--- FAIL|npm ERR!|` +
		`[\w.]+(?:Error|Exception):|\S+: (?:fatal )?error\b).*`)
)

func (n *notes) call(call, result *message.Part) {
	name, arguments := line(call.Name, 64), call.Arguments()
	n.Tools = count(n.Tools, name, "")
	step := line(arguments, 160)
	if args := gjson.Parse(arguments); args.IsObject() {
		var brief []string
		args.ForEach(func(key, value gjson.Result) bool {
			if pathKey.MatchString(key.Str) && value.Str != "" {
				n.Files = count(n.Files, line(value.Str, 200), name)
			}
			brief = append(brief, key.Str+"="+line(value.String(), 100))
			return len(brief) < 6
		})
		step = line(strings.Join(brief, ", "), 220)
	}
	step = name + "(" + step + ")"
	if result == nil {
		n.Steps = push(n.Steps, step+" -> interrupted")
		return
	}
	text := message.Plain(result.Content)
	n.Result = clip(text, 2400)
	n.Steps = push(n.Steps, step+" -> "+cmp.Or(line(text, 140), "(no output)"))
	problem := failure.FindString(clip(text, 4000))
	if result.IsError {
		problem = cmp.Or(problem, text, "(no output)")
	}
	if problem != "" {
		n.Errors = push(n.Errors, line(step, 120)+": "+line(problem, 240))
	}
}

// count moves name to the end of the list, and counts it.
func count(list []tally, name, by string) []tally {
	t := tally{Name: name}
	if i := slices.IndexFunc(list, func(t tally) bool { return t.Name == name }); i >= 0 {
		t = list[i]
		list = slices.Delete(list, i, i+1)
	}
	if t.Count++; by != "" && len(t.By) < 4 && !slices.Contains(t.By, by) {
		t.By = append(t.By, by)
	}
	return append(last(list, maxTallies-1), t)
}

func push(list []string, s string) []string {
	return append(last(slices.DeleteFunc(list, func(old string) bool { return old == s }), maxLines-1), s)
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

// clip keeps the start and the end of text, in about limit bytes.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return tokens.Head(text, limit*3/4) + " [...] " + tokens.Tail(text, limit/4)
}

// line clips text to one line, so that it cannot pass for a heading or an item of the summary.
func line(text string, limit int) string {
	return clip(strings.Join(strings.Fields(clip(text, 4*limit)), " "), limit)
}

// write lays the notes out. detail, from 1 down, shortens both the lists and their items.
func (n *notes) write(p *Plan, detail float64) string {
	scaled := func(full, least int) int { return max(int(float64(full)*detail), least) }
	var b strings.Builder
	fmt.Fprintf(&b, "Excerpts of messages 1 to %d, picked by fixed rules. No model wrote this, and much is left out: "+
		"look again at anything that you need exactly.\n", p.Through)
	section := func(title string, items []string) {
		if items = slices.DeleteFunc(slices.Clone(items), func(s string) bool { return s == "" }); len(items) > 0 {
			b.WriteString("\n## " + title + "\n- " + strings.Join(items, "\n- ") + "\n")
		}
	}
	section("From an earlier summary", []string{line(n.Earlier, scaled(12_000, 200))})
	section("System instructions given along the way", last(n.Instructions, scaled(maxLines, 2)))

	requests := slices.DeleteFunc(slices.Clone(n.Requests), func(r request) bool { return p.Task != nil && r.Number == p.Task.Number })
	var items []string
	for i, r := range requests {
		if hidden := len(requests) - 1 - scaled(maxRequests, 2); i > 0 && i <= hidden {
			continue
		} else if gone := max(hidden, 0) + n.Dropped; len(items) == 1 && gone > 0 {
			items = append(items, fmt.Sprintf("(%d more requests)", gone))
		}
		item := clip(r.Text, scaled(1200, 120))
		if r.Answer != "" {
			item += "\n  Answered: " + clip(r.Answer, scaled(400, 60))
		}
		items = append(items, item)
	}
	section("Earlier requests from the user, oldest first", items)

	items = nil
	for _, f := range last(n.Files, scaled(maxTallies, 5)) {
		items = append(items, f.Name+" ("+strings.Join(f.By, ", ")+")")
	}
	section("Files touched, latest last", items)
	items = nil
	for _, t := range last(n.Tools, scaled(maxTallies, 8)) {
		items = append(items, fmt.Sprintf("%s x%d", t.Name, t.Count))
	}
	section("Tools called", []string{strings.Join(items, ", ")})
	section("Errors seen, which may since have been fixed", last(n.Errors, scaled(maxLines, 2)))
	section("Latest pipeline events", last(n.Events, scaled(maxLines, 1)))
	section("Latest steps", last(n.Steps, scaled(maxLines, 2)))
	section("The last tool result", []string{line(n.Result, scaled(2400, 160))})
	section("The assistant's last words", []string{clip(n.Said, scaled(1600, 200))})
	return strings.TrimSuffix(b.String(), "\n")
}
