package compact

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// notes is what the built-in summariser carries from one compaction to the next, so that it never
// has to summarise its own summary. It is stored. Every list is oldest first, and bounded.
type notes struct {
	Earlier      string       `json:"earlier,omitempty"`
	Requests     []request    `json:"requests,omitempty"`
	Dropped      int          `json:"dropped,omitempty"`
	Instructions []string     `json:"instructions,omitempty"`
	Files        []tally      `json:"files,omitempty"`
	Tools        []tally      `json:"tools,omitempty"`
	Errors       []string     `json:"errors,omitempty"`
	Events       []string     `json:"events,omitempty"`
	Steps        []string     `json:"steps,omitempty"`
	Said         string       `json:"said,omitempty"`
	Result       string       `json:"result,omitempty"`
	Constraints  []constraint `json:"constraints,omitempty"`
	// Values is nil in the notes of the first release.
	Values *ledger `json:"values,omitempty"`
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
	maxRequests     = 40
	maxTallies      = 60
	maxLines        = 10
	maxEarlierBytes = 24_000
)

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
	return n.encode()
}

func (n *notes) encode() json.RawMessage {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false) // escaping could make the notes six times as long
	_ = encoder.Encode(n)        // strings and numbers cannot fail
	return bytes.TrimSpace(buffer.Bytes())
}

// besideGap matches the words on both sides of a gap, which the first release could cut in two.
var besideGap = regexp.MustCompile(`\S* \[\.\.\.\] \S*`)

// readNotes decodes stored notes. Where the first release stored none, or none on values, it reads
// what it can from the summary that went with them.
func readNotes(stored json.RawMessage, previous string) *notes {
	n := &notes{}
	if json.Unmarshal(stored, n) != nil {
		n = &notes{Earlier: clip(previous, maxEarlierBytes)}
	}
	if n.Values == nil {
		n.Values = &ledger{}
		n.Values.read(0, "earlier summary", besideGap.ReplaceAllString(clip(previous, maxReadBytes), "\n"), byAssistant)
		for _, r := range n.Requests {
			n.addConstraints(r.Text)
		}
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
	text := message.Plain(e.Body.Parts)
	n.addConstraints(text)
	n.Values.read(e.Number, "user", text, byUser)
	n.Requests = append(n.Requests, request{Number: e.Number, Text: oneLine(text, 1200)})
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
		n.Earlier = clip(strings.TrimSpace(n.Earlier+"\n"+text), maxEarlierBytes)
		n.Values.read(e.Number, "earlier summary", text, byAssistant)
	case e.Provenance == transcript.FromSystem:
		n.Values.read(e.Number, "system", text, byUser)
		n.Instructions = appendRecent(n.Instructions, oneLine(text, 1200))
	case e.Provenance == transcript.FromReminder:
		for event := range strings.Lines(text) {
			if !strings.HasSuffix(strings.TrimSpace(event), "system-reminder>") {
				n.Events = appendRecent(n.Events, EventLine(event))
			}
		}
	case e.Provenance == transcript.FromScaffolding:
		n.Values.read(e.Number, "application", text, byTool)
	}
	for p, id := range e.Parts() {
		if p.Kind == message.Result && id == "" {
			n.Values.read(e.Number, "result of an unknown call", message.Plain(p.Content), byTool)
		}
	}
}

// EventLine returns an event's line as a summary has it.
func EventLine(line string) string { return oneLine(line, 200) }

// answer is the result of a call, and the number of its message.
type answer struct {
	*message.Part
	number uint64
}

func (n *notes) addAssistantTurn(t transcript.Turn) {
	results := map[string]answer{}
	for _, e := range t.Results {
		for p, id := range e.Uncut().Parts() {
			results[id] = answer{p, e.Number}
		}
	}
	for _, e := range t.Messages {
		if e.Body.Has(message.Text) {
			text := message.Plain(e.Body.Parts)
			n.Said = oneLine(text, 1600)
			n.Values.read(e.Number, "assistant", text, byAssistant)
		}
		for p, id := range e.Parts() {
			if p.Kind == message.Call {
				n.addCall(e.Number, p, results[id])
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

// addCall takes notes from a tool call in message number. The result has no Part if the call was interrupted.
func (n *notes) addCall(number uint64, call *message.Part, result answer) {
	name := oneLine(call.Name, 64)
	arguments := call.Arguments()
	n.Tools = addToTally(n.Tools, name, "")
	step := oneLine(arguments, 160)
	if args := gjson.Parse(arguments); args.IsObject() {
		var brief []string
		args.ForEach(func(key, value gjson.Result) bool {
			if pathKey.MatchString(key.Str) && value.Str != "" {
				n.Files = addToTally(n.Files, oneLine(value.Str, maxValueBytes), name)
			}
			if text := value.String(); len(text) <= 100 && value.Type != gjson.JSON || pathKey.MatchString(key.Str) {
				brief = append(brief, key.Str+"="+text)
			} else if len(brief) == 0 {
				brief = append(brief, key.Str+"="+oneLine(text, 100))
			}
			return len(brief) < 6
		})
		step = oneLine(strings.Join(brief, ", "), 220)
	}
	step = name + "(" + step + ")"
	facts := newReader(max(number, result.number), step)
	facts.read(arguments, byCall)
	if result.Part == nil {
		facts.Name += ", interrupted"
		n.Steps = appendRecent(n.Steps, step+" -> interrupted")
	} else {
		text := message.Plain(result.Content)
		facts.read(text, byTool)
		if n.addResult(step, text, result.IsError) {
			facts.Name += ", with an error"
		}
	}
	n.Values.add(facts.source)
}

// addResult takes notes from a call's result, and reports whether it tells of an error.
func (n *notes) addResult(step, text string, isError bool) bool {
	n.Result = clip(text, 2400)
	n.Steps = appendRecent(n.Steps, step+" -> "+cmp.Or(oneLine(text, 140), "(no output)"))
	problem := failure.FindString(clip(text, 4000))
	if isError {
		problem = cmp.Or(problem, text, "(no output)")
	}
	if problem != "" {
		n.Errors = appendRecent(n.Errors, oneLine(step, 120)+": "+oneLine(problem, 240))
	}
	return problem != ""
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
