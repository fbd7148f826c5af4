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

// request is something that the user asked for, with the start of the model's answer.
type request struct {
	Number uint64 `json:"number"`
	Text   string `json:"text"`
	Answer string `json:"answer,omitempty"`
}

// tally counts the uses of a file or a tool. For a file, By names the tools that used it.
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
	n := readNotes(p.Notes, p.Previous)
	n.add(p.Carried, p.Entries)
	text := ""
	for detail := 1.0; ; detail *= 0.8 {
		text = n.write(p, detail)
		if tokens.Count(text) <= p.Tokens || detail < 0.03 {
			break
		}
	}
	memory, _ := json.Marshal(n) // strings and numbers cannot fail
	text = tokens.Cut(text, p.Tokens, func(int) string { return " [...] " })
	return Summary{Text: text, Summarizer: Extractive, Notes: memory}
}

// TakeNotes is transcript.LoadOptions.TakeNotes. It reads messages as Extract would, so the
// built-in summary does not depend on how many of them were in memory at once.
func TakeNotes(w *transcript.Window, entries []*transcript.Entry) json.RawMessage {
	var earlier json.RawMessage
	switch {
	case w.Overflow != nil:
		earlier = w.Overflow.Notes
	case w.Compaction != nil:
		earlier = w.Compaction.Notes
	}
	n := readNotes(earlier, w.Summary)
	n.add(w.Task, entries)
	memory, _ := json.Marshal(n) // strings and numbers cannot fail
	return memory
}

// readNotes decodes stored notes. If there are none, another summariser wrote the previous summary.
func readNotes(stored json.RawMessage, previous string) notes {
	var n notes
	if json.Unmarshal(stored, &n) != nil {
		return notes{Earlier: clip(previous, 12_000)}
	}
	return n
}

// add takes notes from the task that was carried over, which may be nil, and from the entries after it.
func (n *notes) add(carried *transcript.Entry, entries []*transcript.Entry) {
	if carried != nil {
		n.addRequest(carried)
	}
	for _, t := range transcript.Turns(entries) {
		if t.Messages[0].Body.Role == message.Assistant {
			n.addAssistantTurn(t)
		} else {
			n.addMessage(t.Messages[0])
		}
		for _, e := range t.Results {
			n.addMessage(e)
		}
	}
}

func (n *notes) addRequest(e *transcript.Entry) {
	if slices.ContainsFunc(n.Requests, func(r request) bool { return r.Number == e.Number }) {
		return
	}
	n.Requests = append(n.Requests, request{Number: e.Number, Text: oneLine(message.Plain(e.Body.Parts), 1200)})
	if len(n.Requests) > maxRequests {
		n.Requests = slices.Delete(n.Requests, 1, 2) // the first request sets the scene, and stays
		n.Dropped++
	}
}

// addMessage takes notes from a message that is not the assistant's.
func (n *notes) addMessage(e *transcript.Entry) {
	text := message.Plain(e.Body.Parts)
	switch {
	case e.IsRequest():
		n.addRequest(e)
	case e.Provenance == transcript.FromSummary:
		n.Earlier = clip(strings.TrimSpace(n.Earlier+"\n"+text), 12_000)
	case e.Provenance == transcript.FromSystem:
		n.Instructions = appendRecent(n.Instructions, oneLine(text, 1200))
	case e.Provenance == transcript.FromReminder:
		for event := range strings.Lines(text) {
			if !strings.HasSuffix(strings.TrimSpace(event), "system-reminder>") {
				n.Events = appendRecent(n.Events, oneLine(event, 200))
			}
		}
	}
}

func (n *notes) addAssistantTurn(t transcript.Turn) {
	results := map[string]*message.Part{}
	for _, e := range t.Results {
		for p, id := range e.Parts() {
			results[id] = p
		}
	}
	for _, e := range t.Messages {
		if e.Body.Has(message.Text) {
			n.Said = oneLine(message.Plain(e.Body.Parts), 1600)
		}
		for p, id := range e.Parts() {
			if p.Kind == message.Call {
				n.addCall(p, results[id])
			}
		}
	}
	if last := len(n.Requests) - 1; t.Final() && last >= 0 && n.Requests[last].Answer == "" {
		n.Requests[last].Answer = oneLine(n.Said, 400)
	}
}

var (
	pathKey = regexp.MustCompile(`(?i)^(path|file|(file|notebook|target)_?(path|name|file))$`)
	// failure matches a line that reports an error, and not source code that mentions one.
	failure = regexp.MustCompile(
		`(?m)^(?:(?:Error|ERROR|error|fatal|FATAL|panic)(?:\[\w+\])?:|FAIL(?:ED)?\b|--- FAIL|npm ERR!|` +
			`[\w.]+(?:Error|Exception):|\S+: (?:fatal )?error\b).*`)
)

// addCall takes notes from a tool call. result is nil if the call was interrupted.
func (n *notes) addCall(call, result *message.Part) {
	name := oneLine(call.Name, 64)
	arguments := call.Arguments()
	n.Tools = addToTally(n.Tools, name, "")
	step := oneLine(arguments, 160)
	if args := gjson.Parse(arguments); args.IsObject() {
		var brief []string
		args.ForEach(func(key, value gjson.Result) bool {
			if pathKey.MatchString(key.Str) && value.Str != "" {
				n.Files = addToTally(n.Files, oneLine(value.Str, 200), name)
			}
			brief = append(brief, key.Str+"="+oneLine(value.String(), 100))
			return len(brief) < 6
		})
		step = oneLine(strings.Join(brief, ", "), 220)
	}
	step = name + "(" + step + ")"
	if result == nil {
		n.Steps = appendRecent(n.Steps, step+" -> interrupted")
		return
	}
	text := message.Plain(result.Content)
	n.Result = clip(text, 2400)
	n.Steps = appendRecent(n.Steps, step+" -> "+cmp.Or(oneLine(text, 140), "(no output)"))
	problem := failure.FindString(clip(text, 4000))
	if result.IsError {
		problem = cmp.Or(problem, text, "(no output)")
	}
	if problem != "" {
		n.Errors = appendRecent(n.Errors, oneLine(step, 120)+": "+oneLine(problem, 240))
	}
}

// addToTally moves name to the end of the list, and counts it.
func addToTally(list []tally, name, by string) []tally {
	t := tally{Name: name}
	if i := slices.IndexFunc(list, func(t tally) bool { return t.Name == name }); i >= 0 {
		t = list[i]
		list = slices.Delete(list, i, i+1)
	}
	t.Count++
	if by != "" && len(t.By) < 4 && !slices.Contains(t.By, by) {
		t.By = append(t.By, by)
	}
	return append(last(list, maxTallies-1), t)
}

// appendRecent moves or adds s to the end of the list, and keeps the last maxLines.
func appendRecent(list []string, s string) []string {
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

// oneLine clips text to one line, so that it cannot be mistaken for a heading or an item of the summary.
func oneLine(text string, limit int) string {
	return clip(strings.Join(strings.Fields(clip(text, 4*limit)), " "), limit)
}

// scale returns a limit for a level of detail: full at detail 1, and never less than least.
func scale(detail float64, full, least int) int { return max(int(float64(full)*detail), least) }

// write returns the notes as text. A detail below 1 shortens both the lists and their items.
func (n *notes) write(p *Plan, detail float64) string {
	scaled := func(full, least int) int { return scale(detail, full, least) }
	var b strings.Builder
	fmt.Fprintf(&b, "Excerpts of messages 1 to %d, picked by fixed rules. No model wrote this, and much is left out: "+
		"look again at anything that you need exactly.\n", p.Through)
	section := func(title string, items []string) {
		items = slices.DeleteFunc(slices.Clone(items), func(s string) bool { return s == "" })
		if len(items) > 0 {
			b.WriteString("\n## " + title + "\n- " + strings.Join(items, "\n- ") + "\n")
		}
	}
	section("From an earlier summary", []string{oneLine(n.Earlier, scaled(12_000, 200))})
	section("System instructions given along the way", last(n.Instructions, scaled(maxLines, 2)))
	section("Earlier requests from the user, oldest first", n.requestItems(p.Task, detail))

	var items []string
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
	section("The last tool result", []string{oneLine(n.Result, scaled(2400, 160))})
	section("The assistant's last words", []string{clip(n.Said, scaled(1600, 200))})
	return strings.TrimSuffix(b.String(), "\n")
}

// requestItems lists the first request and the most recent ones, with a count of those in between.
// The task is left out, because it is restated in full after the summary.
func (n *notes) requestItems(task *transcript.Entry, detail float64) []string {
	requests := slices.DeleteFunc(slices.Clone(n.Requests), func(r request) bool {
		return task != nil && r.Number == task.Number
	})
	hidden := max(len(requests)-1-scale(detail, maxRequests, 2), 0)
	var items []string
	for i, r := range requests {
		if i > 0 && i <= hidden {
			continue
		}
		if gone := hidden + n.Dropped; len(items) == 1 && gone > 0 {
			items = append(items, fmt.Sprintf("(%d more requests)", gone))
		}
		item := clip(r.Text, scale(detail, 1200, 120))
		if r.Answer != "" {
			item += "\n  Answered: " + clip(r.Answer, scale(detail, 400, 60))
		}
		items = append(items, item)
	}
	return items
}
