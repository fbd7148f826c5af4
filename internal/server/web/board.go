package web

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// A column shows its latest stories: minCards, or up to maxCards for a viewer who asks.
	minCards = 25
	maxCards = 400
	// maxColumns bounds the board, since stages are free text. The fullest are shown.
	maxColumns = 24
)

// usualStages gives the order of the columns for common stage names. Any other stage goes at the "*".
var usualStages = strings.Fields("new triage backlog todo ready queued planning design coding doing in_progress " +
	"* running review testing qa staging blocked failed passed merged deployed released done closed cancelled")

// board sorts stories into columns, and keeps only those that it may show.
type board struct {
	cards   int
	columns map[string]*column
}

type column struct {
	stage  string
	count  int
	latest []*pb.Event
	// from counts the stages that its stories came from.
	from map[string]int
}

func newBoard(cards int) *board { return &board{cards: cards, columns: map[string]*column{}} }

func (b *board) add(stories []*pb.Event) {
	for _, e := range stories {
		c := b.columns[e.GetToStage()]
		if c == nil {
			c = &column{stage: e.GetToStage(), from: map[string]int{}}
			b.columns[c.stage] = c
		}
		c.count++
		c.from[e.GetFromStage()]++
		c.latest = append(c.latest, e)
		if len(c.latest) == 2*b.cards {
			c.trim(b.cards)
		}
	}
}

// trim keeps the column's most recent stories, newest first.
func (c *column) trim(cards int) {
	slices.SortStableFunc(c.latest, func(a, b *pb.Event) int {
		return b.GetTime().AsTime().Compare(a.GetTime().AsTime())
	})
	c.latest = c.latest[:min(len(c.latest), cards)]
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

func (b *board) panel() boardPanel {
	p := boardPanel{
		Columns: []columnPanel{}, HiddenStages: max(0, len(b.columns)-maxColumns), CanGrow: b.cards < maxCards,
	}
	fullestFirst := func(a, b *column) int { return cmp.Or(b.count-a.count, cmp.Compare(a.stage, b.stage)) }
	for _, c := range slices.SortedFunc(maps.Values(b.columns), fullestFirst) {
		p.Stories += c.count
		if len(p.Columns) == maxColumns {
			continue
		}
		c.trim(b.cards)
		for _, e := range c.latest {
			e.Note = fmt.Sprintf("%.160s", e.GetNote()) // more than a card has room for
		}
		p.Columns = append(p.Columns, columnPanel{
			Stage: c.stage, Count: c.count, Cards: messages(c.latest), place: usualPlace(c.stage), depth: b.depth(c),
		})
	}
	slices.SortFunc(p.Columns, func(a, b columnPanel) int {
		return cmp.Or(a.place-b.place, a.depth-b.depth, cmp.Compare(a.Stage, b.Stage))
	})
	return p
}
