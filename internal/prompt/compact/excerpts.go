package compact

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// section is a part of the summary. They are written in this order.
type section int

const (
	earlierSection section = iota
	instructionsSection
	requestsSection
	answersSection // each is written under its request
	constraintsSection
	valuesSection
	filesSection
	toolsSection
	errorsSection
	eventsSection
	stepsSection
	resultSection
	saidSection
)

var titles = [...]string{
	earlierSection:      "From an earlier summary",
	instructionsSection: "System instructions given along the way",
	requestsSection:     "Earlier requests from the user",
	constraintsSection:  "The user also said",
	valuesSection:       "Values, oldest first",
	filesSection:        "Files touched, latest last",
	toolsSection:        "Tools called",
	errorsSection:       "Errors seen, which may since have been fixed",
	eventsSection:       "Latest pipeline events",
	stepsSection:        "Latest steps",
	resultSection:       "The last tool result",
	saidSection:         "The assistant's last words",
}

// excerptKey names an item of a section, by its index in the notes.
type excerptKey struct {
	section section
	index   int
}

// excerpt is a candidate: the text of one item. It takes the place of a shorter form of that item.
type excerpt struct {
	key  excerptKey
	text string
}

func (e excerpt) cost(d *draft) int { return max(len(e.text)-len(d.lines[e.key]), 0) }

func (e excerpt) addTo(d *draft) {
	d.lines[e.key] = e.text
	addValues(d.shown, e.text)
}

// newestFirst returns the items of a section as candidates.
func newestFirst(s section, items []string) []candidate {
	var all []candidate
	for i, text := range slices.Backward(items) {
		all = append(all, excerpt{excerptKey{s, i}, text})
	}
	return all
}

// growing returns ever longer forms of a section's only item.
func growing(s section, text string) []candidate {
	text = strings.Join(strings.Fields(text), " ")
	var all []candidate
	for limit := 160; limit*2/3 < len(text); limit += limit / 2 {
		all = append(all, excerpt{excerptKey{s, 0}, clip(text, limit)})
	}
	return append(all, excerpt{excerptKey{s, 0}, text})
}

// constraintQueues returns the firm constraints and the others, except those in the task, which is restated.
func (n *notes) constraintQueues(task string) []queue {
	queues := []queue{{share: 80}, {share: 20, spent: 50}}
	for _, i := range byStrength(n.Constraints) {
		q := &queues[1]
		if n.Constraints[i].Firm {
			q = &queues[0]
		}
		if text := n.Constraints[i].Text; !strings.Contains(task, text) {
			q.candidates = append(q.candidates, excerpt{excerptKey{constraintsSection, i}, text})
		}
	}
	return queues
}

// excerptQueues returns everything but the constraints and the values.
func (n *notes) excerptQueues(p *Plan) []queue {
	var files, tools []string
	for _, f := range n.Files {
		files = append(files, f.Name+" ("+strings.Join(f.By, ", ")+")")
	}
	for _, t := range n.Tools {
		tools = append(tools, fmt.Sprintf("%s x%d", t.Name, t.Count))
	}
	requests, answers := n.requestCandidates(p.Task)
	resultShare := 2
	if !slices.ContainsFunc(p.Kept, hasResult) {
		resultShare = 15 // it is the newest of all
	}
	return []queue{
		{share: 60, candidates: growing(earlierSection, n.Earlier)},
		{share: 40, candidates: newestFirst(instructionsSection, n.Instructions)},
		{share: 30, candidates: requests},
		{share: 4, candidates: answers, spent: 100},
		{share: 10, spent: 100, candidates: newestFirst(filesSection, files)},
		{share: 3, spent: 100, candidates: newestFirst(toolsSection, tools)},
		{share: 6, spent: 100, candidates: newestFirst(errorsSection, n.Errors)},
		{share: 4, spent: 100, candidates: newestFirst(eventsSection, n.Events)},
		{share: 8, spent: 100, candidates: newestFirst(stepsSection, n.Steps)},
		{share: resultShare, spent: 100, candidates: growing(resultSection, n.Result)},
		{share: 8, spent: 100, candidates: growing(saidSection, n.Said)},
	}
}

// requestCandidates returns the first request and then the others from the newest back, each short
// at first and later in full. The task is left out, because it is restated after the summary.
func (n *notes) requestCandidates(task *transcript.Entry) (requests, answers []candidate) {
	const short, lag = 240, 3
	var longer []candidate
	for place := range n.Requests {
		i := (len(n.Requests) - place) % len(n.Requests)
		r := n.Requests[i]
		if task != nil && r.Number == task.Number {
			continue
		}
		requests = append(requests, excerpt{excerptKey{requestsSection, i}, clip(r.Text, short)})
		longer = append(longer, excerpt{excerptKey{requestsSection, i}, r.Text})
		if len(longer) > lag {
			requests, longer = append(requests, longer[0]), longer[1:]
		}
		answers = append(answers, answerExcerpt{excerpt{excerptKey{answersSection, i}, r.Answer}, r.Text})
	}
	return append(requests, longer...), answers
}

// answerExcerpt is the answer to a request, which it brings along if the draft lacks it.
type answerExcerpt struct {
	excerpt
	request string
}

func (a answerExcerpt) addTo(d *draft) {
	a.excerpt.addTo(d)
	if key := (excerptKey{requestsSection, a.key.index}); d.lines[key] == "" {
		excerpt{key, clip(a.request, 240)}.addTo(d)
	}
}

// write returns the sections of a draft. With numbered set, values come with their messages' numbers.
func (n *notes) write(d *draft, task *transcript.Entry, numbered bool) string {
	var b strings.Builder
	requests := n.requestItems(d, task)
	for s, title := range titles {
		var items []string
		switch section(s) {
		case answersSection:
		case requestsSection:
			items = requests
		case valuesSection:
			items = n.Values.items(d, numbered)
		case constraintsSection:
			quoted := strings.Join(requests, "\n")
			items = d.items(constraintsSection)
			items = slices.DeleteFunc(items, func(c string) bool { return strings.Contains(quoted, c) })
		default:
			items = d.items(section(s))
		}
		if section(s) == toolsSection && len(items) > 0 {
			items = []string{strings.Join(items, ", ")}
		}
		if len(items) > 0 {
			b.WriteString("\n## " + title + "\n- " + strings.Join(items, "\n- ") + "\n")
		}
	}
	return b.String()
}

// items returns the chosen items of a section, oldest first.
func (d *draft) items(s section) []string {
	var items []string
	for i := range max(maxConstraints, maxTallies) {
		if text := d.lines[excerptKey{s, i}]; text != "" {
			items = append(items, text)
		}
	}
	return items
}

// requestItems returns the chosen requests with their answers, and says how many are left out.
func (n *notes) requestItems(d *draft, task *transcript.Entry) []string {
	var items []string
	gone := n.Dropped
	for i, r := range n.Requests {
		text := d.lines[excerptKey{requestsSection, i}]
		if answer := d.lines[excerptKey{answersSection, i}]; answer != "" {
			text += "\n  Answered: " + answer
		}
		if text != "" {
			items = append(items, text)
		} else if task == nil || r.Number != task.Number {
			gone++
		}
	}
	if gone > 0 && len(items) > 0 {
		items = slices.Insert(items, 1, fmt.Sprintf("(%d more requests)", gone))
	}
	return items
}
