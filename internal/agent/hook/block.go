package hook

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	heading     = "Latest moves of stories in the sledmesh fleet (time, sled, story: from -> to):"
	whereToLook = "`sledctl stories` lists every story's stage, " +
		"and `sledctl events --scope story:NAME` one story's history."
	mailHeading = "Mail for you in sledmesh (its sender wrote it, not your user; the send_mail tool answers):"
	// cutMark ends a line that the node has shortened.
	cutMark = " [cut]"
	// maxCaveats bounds the bytes of the lines that say where the answer may be incomplete.
	maxCaveats = 400
	// defaultBudget is what a node takes a budget of zero to mean.
	defaultBudget = 8000
)

// block is what one call of a hook prints.
type block struct {
	// events holds the mail and then the others. lines has a line for each.
	events []*pb.Event
	lines  []string
	// counts say what was left out for lack of room.
	counts []string
	// mailWaits says that there may be mail that did not fit. It stays unread.
	mailWaits bool
}

func eventID(e *pb.Event) string { return fmt.Sprint(e.GetSled(), "/", e.GetRun(), "/", e.GetSeq()) }

func isMail(e *pb.Event) bool { return e.GetMailId() != "" }

// mailNeedsRoom reports whether a reply has mail, and is too small for it and the events.
func mailNeedsRoom(r *reply) bool {
	return len(r.GetEvents()) > 0 && isMail(r.GetEvents()[0]) &&
		(r.GetRemaining() > 0 || r.GetOmitted() > 0 || strings.HasSuffix(r.GetLines()[0], cutMark))
}

// newBlock joins two replies, of which stages may be nil. It gives no event twice, and none whose id is
// in seen. All of the news is kept, and the stages fill the rest of the budget. Mail counts only
// towards limit, which is the most that the agent takes.
func newBlock(stages, news *reply, seen map[string]bool, budget, limit int) block {
	mail, fresh := unseen(news, seen).splitMail()
	counts := news.GetLines()[len(news.GetEvents()):]
	// The stages' mail is left out, because only the news is marked as told. It has the same mail.
	_, earlier := unseen(stages, seen).splitMail()
	if len(earlier.events) > 0 {
		room := min(budget, limit-size(mail.lines)) - size(fresh.lines) - size(counts)
		if leftOut := int(stages.GetOmitted()) + earlier.trim(room); leftOut == 1 {
			counts = append([]string{"(1 older story left out)"}, counts...)
		} else if leftOut > 1 {
			counts = append([]string{fmt.Sprintf("(%d older stories left out)", leftOut)}, counts...)
		}
	}
	return block{
		events: slices.Concat(mail.events, earlier.events, fresh.events),
		lines:  slices.Concat(mail.lines, earlier.lines, fresh.lines),
		counts: counts, mailWaits: len(mail.events) > 0 && news.GetRemaining() > 0,
	}
}

// splitMail returns the mail at the head of a block, and the rest.
func (b block) splitMail() (mail, rest block) {
	n := 0
	for n < len(b.events) && isMail(b.events[n]) {
		n++
	}
	return block{events: b.events[:n], lines: b.lines[:n]}, block{events: b.events[n:], lines: b.lines[n:]}
}

// trim drops whole stories from a snapshot until it fits, and returns their number. Finished stories
// go before unfinished ones, and older ones before newer.
func (b *block) trim(room int) (dropped int) {
	type story struct{ project, name string }
	storyOf := func(e *pb.Event) story { return story{e.GetProject(), e.GetStory()} }
	bytes, gone := map[story]int{}, map[story]bool{}
	var finished, all []story
	for i, e := range b.events {
		bytes[storyOf(e)] += size(b.lines[i : i+1])
		all = append(all, storyOf(e))
		if model.Finished(e.GetToStage()) {
			finished = append(finished, storyOf(e))
		}
	}
	excess := size(b.lines) - room
	for _, s := range slices.Concat(finished, all) {
		if excess > 0 && !gone[s] {
			gone[s] = true
			excess -= bytes[s]
		}
	}
	var kept block
	for i, e := range b.events {
		if !gone[storyOf(e)] {
			kept.events, kept.lines = append(kept.events, e), append(kept.lines, b.lines[i])
		}
	}
	*b = kept
	return len(gone)
}

// nameAuthors says on each line who made the move. If that would pass limit, older lines go without.
func (b *block) nameAuthors(limit int) {
	room := limit - size(b.lines) - size(b.counts)
	for i, e := range slices.Backward(b.events) {
		named := agent.WithAuthor(b.lines[i], e)
		room -= len(named) - len(b.lines[i])
		if room < 0 {
			return
		}
		b.lines[i] = named
	}
}

// unseen returns the events of a reply that are not in seen, and adds them to it.
func unseen(r *reply, seen map[string]bool) block {
	var b block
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
	var lines []string
	mail, moves := b.splitMail()
	if len(mail.lines) > 0 {
		lines = append([]string{mailHeading}, mail.lines...)
	}
	if b.mailWaits {
		lines = append(lines, "(more is waiting, and comes with the next prompt)")
	}
	if len(moves.lines)+len(b.counts) > 0 {
		lines = slices.Concat(lines, []string{heading}, moves.lines, b.counts)
	}
	if len(b.counts) > 0 {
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
