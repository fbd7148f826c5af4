package prompt

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Limits on a list of blocks.
const (
	MaxBlocks     = 256
	MaxBlockBytes = 1 << 20
)

// Block is a named piece of text.
type Block struct {
	Name, Text string
}

// Persona is what conversations of one kind share.
type Persona struct {
	Name   string
	Blocks []Block
	// Stable is how many of the blocks are the same in every conversation.
	Stable int
	Tools  []message.Tool
}

// Check refuses a persona that cannot be laid out.
func (p Persona) Check() error {
	if p.Stable < 0 || p.Stable > len(p.Blocks) {
		return fmt.Errorf("stable_blocks is %d, but the persona has %d blocks", p.Stable, len(p.Blocks))
	}
	return CheckBlocks("blocks", p.Blocks)
}

// CheckBlocks refuses blocks that lack distinct names or are over the limits. field names them.
func CheckBlocks(field string, blocks []Block) error {
	if len(blocks) > MaxBlocks {
		return fmt.Errorf("%s has %d entries; the limit is %d", field, len(blocks), MaxBlocks)
	}
	size, seen := 0, map[string]bool{}
	for i, b := range blocks {
		if strings.TrimSpace(b.Name) == "" || len(b.Name) > 128 {
			return fmt.Errorf("%s[%d] needs a name of at most 128 bytes", field, i)
		}
		if seen[b.Name] {
			return fmt.Errorf("%s[%d]: there are two blocks named %q", field, i, b.Name)
		}
		size, seen[b.Name] = size+len(b.Text), true
	}
	if size > MaxBlockBytes {
		return fmt.Errorf("%s has %d bytes of text; the limit is %d", field, size, MaxBlockBytes)
	}
	return nil
}

// Setup is what leads a request, as it stands now.
type Setup struct {
	Persona Persona
	Memory  []Block
	// Context changes the runtime-context blocks that it names; blank text withdraws one.
	Context []Block
	// Refresh lays the head out again, at the cost of the cache, where a change would be appended.
	Refresh bool
}

func (s *Setup) check() error { return CheckBlocks("context", s.Context) }

func from(source transcript.Source, blocks []Block) []transcript.Block {
	out := make([]transcript.Block, len(blocks))
	for i, b := range blocks {
		out[i] = transcript.Block{Source: source, Name: b.Name, Text: b.Text}
	}
	return out
}

// stage brings a fork up to date with the setup. The first request fixes the head; after that a
// changed block is appended as an update. Other tools or another persona need a new head, since no
// message can tell a provider of them.
func (s *Setup) stage(w *transcript.Window, at time.Time) error {
	context := slices.DeleteFunc(slices.Clone(w.Blocks), func(b transcript.Block) bool { return b.Source != transcript.Context })
	if context = transcript.Updated(context, from(transcript.Context, s.Context)); len(context) > MaxBlocks {
		return &InvalidError{fmt.Errorf("the session would have %d context blocks; the limit is %d, and blank text withdraws one", len(context), MaxBlocks)}
	}
	persona := from(transcript.Persona, s.Persona.Blocks)
	head := transcript.Head{
		Persona: s.Persona.Name,
		Blocks:  slices.DeleteFunc(slices.Concat(persona, from(transcript.Memory, s.Memory), context), transcript.Block.Blank),
		Stable:  len(slices.DeleteFunc(persona[:min(s.Persona.Stable, len(persona))], transcript.Block.Blank)),
		Tools:   mergeTools(s.Persona.Tools, w.Tools),
	}
	if old := w.Head; old != nil && old.Persona == head.Persona && slices.Equal(old.Tools, head.Tools) &&
		(!s.Refresh || old.Stable == head.Stable && slices.Equal(old.Blocks, head.Blocks)) {
		changes := transcript.Changes(w.Blocks, head.Blocks)
		if len(changes) == 0 {
			return nil
		}
		return w.Tell(transcript.UpdateText(changes), transcript.Stored{Provenance: transcript.FromUpdate, Blocks: changes}, at)
	}
	told := w.Blocks
	if w.Head != nil {
		head.ThinkingFrom = w.ThinkingBoundary()
	}
	if len(head.Blocks) > 0 {
		head.Tokens = 2*message.Overhead + tokens.Count(transcript.ContextText(head.Blocks))
	}
	for _, t := range head.Tools {
		head.Tokens += 2*message.Overhead + tokens.Count(string(t))
	}
	if err := w.Stage(transcript.Record{Head: &head}); err != nil {
		return err
	}
	// An earlier update that is still in the conversation would override the new head.
	changes := transcript.Changes(told, head.Blocks)
	updated := w.Compaction != nil && len(w.Compaction.Changes) > 0 ||
		slices.ContainsFunc(w.Live, func(e *transcript.Entry) bool { return len(e.Blocks) > 0 })
	if !updated || len(changes) == 0 {
		return nil
	}
	return w.Tell(transcript.UpdateText(changes), transcript.Stored{Provenance: transcript.FromUpdate, Blocks: changes}, at)
}

// mergeTools returns the persona's tools and then the session's, which win where names clash.
func mergeTools(persona, session []message.Tool) []message.Tool {
	if len(persona) == 0 || len(session) == 0 {
		return slices.Concat(persona, session)
	}
	own := map[string]bool{}
	for _, t := range session {
		own[t.Name()] = true
	}
	return append(slices.DeleteFunc(slices.Clone(persona), func(t message.Tool) bool { return own[t.Name()] }), session...)
}
