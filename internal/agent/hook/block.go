package hook

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	heading     = "Latest moves of stories in the sledmesh fleet (time, sled, story: from -> to):"
	whereToLook = "`sledctl stories` lists every story's stage, " +
		"and `sledctl events --scope story:NAME` one story's history."
	// maxCaveats bounds the bytes of the lines that say where the answer may be incomplete.
	maxCaveats = 500
	// defaultBudget is what a node takes a budget of zero to mean.
	defaultBudget = 8000
)

// block is what one call of a hook prints.
type block struct {
	lines  []string
	events []*pb.Event
	// folded says that something was left out for lack of room.
	folded bool
}

func eventID(e *pb.Event) string { return fmt.Sprint(e.GetSled(), "/", e.GetRun(), "/", e.GetSeq()) }

// newBlock joins two replies, of which stages may be nil. It gives no event twice, and none whose
// id is in seen. The news has the first claim on the budget, and the latest stages fill the rest.
func newBlock(stages, news *reply, seen map[string]bool, budget int) block {
	b := unseen(news, seen)
	b.lines = append(b.lines, news.GetLines()[len(news.GetEvents()):]...) // the count of what was left out
	earlier := unseen(stages, seen)
	if len(earlier.events) == 0 {
		return b
	}

	leftOut := int(stages.GetOmitted())
	room := budget - size(b.lines)
	for len(earlier.events) > 0 && size(earlier.lines) > room {
		earlier.lines = earlier.lines[1:]
		earlier.events = earlier.events[1:]
		leftOut++
	}
	if leftOut == 1 {
		earlier.lines = append(earlier.lines, "(1 older story left out)")
	} else if leftOut > 1 {
		earlier.lines = append(earlier.lines, fmt.Sprintf("(%d older stories left out)", leftOut))
	}
	return block{
		lines:  slices.Concat(earlier.lines, b.lines),
		events: slices.Concat(earlier.events, b.events),
		folded: b.folded || leftOut > 0,
	}
}

// unseen returns the events of a reply that are not in seen, and adds them to it.
func unseen(r *reply, seen map[string]bool) block {
	b := block{folded: r.GetOmitted() > 0}
	for i, e := range r.GetEvents() {
		if id := eventID(e); !seen[id] {
			seen[id] = true
			b.events = append(b.events, e)
			b.lines = append(b.lines, r.GetLines()[i])
		}
	}
	return b
}

func size(lines []string) (bytes int) {
	for _, line := range lines {
		bytes += len(line) + len("\n")
	}
	return bytes
}

// text states the events as facts, not as instructions. The agent adds its own wrapper.
func (b block) text(caveats []string) string {
	lines := append([]string{heading}, b.lines...)
	if b.folded {
		lines = append(lines, whereToLook)
	}
	room := maxCaveats
	for _, caveat := range caveats {
		room -= len(caveat) + len("()\n")
		if room < 0 {
			lines = append(lines, "(`sledctl sleds` lists more sleds that are not up to date)")
			break
		}
		lines = append(lines, "("+caveat+")")
	}
	return strings.Join(lines, "\n")
}
