package web

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// A column shows its latest stories: minCards, or up to maxCards for a viewer who asks.
	minCards = 25
	maxCards = 400
	// maxColumns bounds the board, since stages are free text. The troubled and the fullest are shown.
	maxColumns = 24
)

// usualStages gives the order of the columns for common stage names. Any other stage goes at the "*", or
// last if it is a finished one. The troubled stages come first, where no scrolling is needed to see them.
var usualStages = strings.Fields("blocked failed new triage backlog todo ready queued planning design coding doing " +
	"in_progress * running review testing qa staging passed merged deployed released done closed")

// board sorts stories into columns, and keeps only those that it may show.
type board struct {
	cards   int
	columns map[string]*column
}

type column struct {
	stage  string
	cards  int
	count  int
	latest []*pb.Event
	// from counts the stages that its stories came from.
	from map[string]int
}

func newBoard(cards int) *board { return &board{cards: cards, columns: map[string]*column{}} }

func newColumn(stage string, cards int) *column {
	return &column{stage: stage, cards: cards, from: map[string]int{"": 0}}
}

func (b *board) add(story *pb.Event) {
	stage := story.GetToStage()
	if b.columns[stage] == nil {
		b.columns[stage] = newColumn(stage, b.cards)
	}
	b.columns[stage].add(story)
}

func (c *column) add(story *pb.Event) {
	c.count++
	if proto.Equal(story.GetTime(), story.GetStageTime()) { // a later note does not say where the story came from
		c.from[story.GetFromStage()]++
	}
	c.latest = append(c.latest, story)
	if len(c.latest) == 2*c.cards {
		c.trim()
	}
}

// trim keeps the column's most recent stories, newest first.
func (c *column) trim() {
	slices.SortStableFunc(c.latest, func(a, b *pb.Event) int {
		return b.GetTime().AsTime().Compare(a.GetTime().AsTime())
	})
	c.latest = c.latest[:min(len(c.latest), c.cards)]
}

// depth estimates how far along the pipeline c is. It counts the steps back to the start, following
// at each column the stage that most of its stories came from.
func (b *board) depth(c *column) int {
	var path []*column
	for ; c != nil && !slices.Contains(path, c) && len(path) < maxColumns; c = b.columns[c.source()] {
		path = append(path, c)
	}
	return len(path)
}

// source returns the stage that most of the column's stories came from.
func (c *column) source() string {
	return slices.MaxFunc(slices.Sorted(maps.Keys(c.from)), func(a, b string) int { return c.from[a] - c.from[b] })
}

func usualPlace(stage string) int {
	name := strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(stage))
	if i := slices.Index(usualStages, name); i >= 0 {
		return i
	}
	if model.Finished(stage) {
		return len(usualStages)
	}
	return slices.Index(usualStages, "*")
}

type boardPanel struct {
	Stories int           `json:"stories"`
	Columns []columnPanel `json:"columns"`
	// HiddenStages counts the columns that are left out.
	HiddenStages int  `json:"hidden_stages"`
	CanGrow      bool `json:"can_grow"`
}

type columnPanel struct {
	Stage string    `json:"stage"`
	Count int       `json:"count"`
	Cards []message `json:"cards"`

	place, depth int
}

func (c *column) panel() columnPanel {
	c.trim()
	for _, e := range c.latest {
		e.Note = fmt.Sprintf("%.160s", e.GetNote()) // more than a card has room for
	}
	return columnPanel{Stage: c.stage, Count: c.count, Cards: messages(c.latest), place: usualPlace(c.stage)}
}

// byImportance puts the troubled columns first, and then the fullest.
func byImportance(a, b *column) int {
	switch {
	case troubled(a.stage) == troubled(b.stage):
		return cmp.Or(b.count-a.count, cmp.Compare(a.stage, b.stage))
	case troubled(a.stage):
		return -1
	default:
		return 1
	}
}

func (b *board) panel() boardPanel {
	p := boardPanel{
		Columns: []columnPanel{}, HiddenStages: max(0, len(b.columns)-maxColumns), CanGrow: b.cards < maxCards,
	}
	for _, c := range slices.SortedFunc(maps.Values(b.columns), byImportance) {
		p.Stories += c.count
		if len(p.Columns) < maxColumns {
			shown := c.panel()
			shown.depth = b.depth(c)
			p.Columns = append(p.Columns, shown)
		}
	}
	slices.SortFunc(p.Columns, func(a, b columnPanel) int {
		return cmp.Or(a.place-b.place, a.depth-b.depth, cmp.Compare(a.Stage, b.Stage))
	})
	return p
}
