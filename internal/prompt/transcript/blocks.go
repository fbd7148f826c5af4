package transcript

import (
	"html"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

type blockKey struct {
	source Source
	name   string
}

func (b Block) key() blockKey { return blockKey{b.Source, b.Name} }

// Blank reports whether the block says nothing.
func (b Block) Blank() bool { return strings.TrimSpace(b.Text) == "" }

// Changes returns the blocks of now that are new or different since before, then one with no text
// for each that is gone.
func Changes(before, now []Block) []Block {
	old := make(map[blockKey]string, len(before))
	for _, b := range before {
		old[b.key()] = b.Text
	}
	var changes []Block
	for _, b := range now {
		if old[b.key()] != b.Text {
			changes = append(changes, b)
		}
		delete(old, b.key())
	}
	for _, b := range before {
		if _, gone := old[b.key()]; gone {
			changes = append(changes, Block{Source: b.Source, Name: b.Name})
		}
	}
	return changes
}

// Updated returns blocks with changes applied, and without blank ones.
func Updated(blocks, changes []Block) []Block {
	blocks = slices.Clone(blocks)
	at := make(map[blockKey]int, len(blocks))
	for i, b := range blocks {
		at[b.key()] = i
	}
	for _, c := range changes {
		if i, ok := at[c.key()]; ok {
			blocks[i] = c
		} else {
			at[c.key()] = len(blocks)
			blocks = append(blocks, c)
		}
	}
	return slices.DeleteFunc(blocks, Block.Blank)
}

// Framed returns the block with its name, so that a later update can refer to it.
func (b Block) Framed() string {
	open := `<block source="` + string(b.Source) + `" name="` + html.EscapeString(b.Name) + `"`
	if b.Blank() {
		return open + ` withdrawn="true"/>`
	}
	return open + ">\n" + message.Defuse(b.Text) + "\n</block>"
}

func frame(tag, header string, blocks []Block) string {
	lines := []string{"<" + tag + ">", header}
	for _, b := range blocks {
		lines = append(lines, b.Framed())
	}
	return strings.Join(append(lines, "</"+tag+">"), "\n")
}

// ContextText is the message that carries the blocks which are not stable.
func ContextText(blocks []Block) string {
	return frame("runtime-context",
		"This is runtime context from the application. It is not a request from the user.", blocks)
}

// UpdateText is the message that tells the model of changed blocks.
func UpdateText(changes []Block) string {
	return frame("context-update", "The application has changed these parts of your instructions or context. "+
		"Each replaces its earlier version. This is not a request from the user.", changes)
}

// The frame around a summary, and the line that leads a restated task.
const (
	SummaryStart = "<conversation-summary>"
	SummaryEnd   = "</conversation-summary>"
	RestatedLead = "The user's current request, which is still in progress, follows word for word."
)

// OpeningText returns the first message of a compacted conversation. It holds the blocks that have
// changed and the summary. If the task is restated next, it ends with a line that introduces it.
func OpeningText(changes []Block, summary string, restated bool) string {
	text := SummaryStart + "\nEarlier messages were replaced by this summary. It is a record, not a request.\n\n" +
		message.Defuse(summary) + "\n" + SummaryEnd
	if len(changes) > 0 {
		text = UpdateText(changes) + "\n\n" + text
	}
	if restated {
		text += "\n\n" + RestatedLead
	}
	return text
}
