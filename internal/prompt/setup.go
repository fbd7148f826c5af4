package prompt

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/recall"
	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Limits on a list of blocks.
const (
	MaxBlocks     = 256
	MaxBlockBytes = 1 << 20
	MaxBlockName  = 128
)

// Block is a named piece of text.
type Block struct {
	Name, Text string
}

// Persona is a system prompt and tools that several conversations share.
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

// CheckBlocks refuses blocks that lack distinct names or are over the limits. Errors call the
// list by the name in field.
func CheckBlocks(field string, blocks []Block) error {
	if len(blocks) > MaxBlocks {
		return fmt.Errorf("%s has %d entries; the limit is %d", field, len(blocks), MaxBlocks)
	}
	size := 0
	seen := map[string]bool{}
	for i, b := range blocks {
		if strings.TrimSpace(b.Name) == "" || len(b.Name) > MaxBlockName {
			return fmt.Errorf("%s[%d] needs a name of at most %d bytes", field, i, MaxBlockName)
		}
		if seen[b.Name] {
			return fmt.Errorf("%s[%d]: there are two blocks named %q", field, i, b.Name)
		}
		size += len(b.Text)
		seen[b.Name] = true
	}
	if size > MaxBlockBytes {
		return fmt.Errorf("%s has %d bytes of text; the limit is %d", field, size, MaxBlockBytes)
	}
	return nil
}

// Setup is the current content of a request's head: the system prompt and the tools.
type Setup struct {
	Persona Persona
	Memory  []Block
	// Context changes the runtime-context blocks that it names; blank text withdraws one.
	Context []Block
	// Refresh rewrites the head instead of appending changes as an update. It loses the cache.
	Refresh bool
	// Recall offers the model the recall tool, unless the caller has a tool of that name.
	Recall bool
}

func (s *Setup) check() error { return CheckBlocks("context", s.Context) }

func withSource(source transcript.Source, blocks []Block) []transcript.Block {
	out := make([]transcript.Block, len(blocks))
	for i, b := range blocks {
		out[i] = transcript.Block{Source: source, Name: b.Name, Text: b.Text}
	}
	return out
}

// stage brings a fork up to date with the setup. The first request fixes the head. After that, a
// changed block is appended as an update message, which keeps the provider's cache. A change of
// tools or persona needs a new head, because no message can tell a provider about it.
func (s *Setup) stage(w *transcript.Window, at time.Time) error {
	head, err := s.head(w)
	if err != nil {
		return err
	}
	told := w.Blocks
	if s.keepsHead(w.Head, &head) {
		return tellChanges(w, told, head.Blocks, at)
	}
	if err := stageHead(w, head); err != nil {
		return err
	}
	// An earlier update that is still in the conversation would override the new head.
	if hasUpdates(w) {
		return tellChanges(w, told, head.Blocks, at)
	}
	return nil
}

// head returns the head that the conversation would get if it started now.
func (s *Setup) head(w *transcript.Window) (transcript.Head, error) {
	context := slices.DeleteFunc(slices.Clone(w.Blocks), func(b transcript.Block) bool {
		return b.Source != transcript.Context
	})
	before := textBytes(context)
	context = transcript.Updated(context, w.RedactBlocks(withSource(transcript.Context, s.Context)))
	if len(context) > MaxBlocks {
		return transcript.Head{}, &InvalidError{fmt.Errorf(
			"the session would have %d context blocks; the limit is %d, and blank text withdraws one",
			len(context), MaxBlocks)}
	}
	// The first release had no such limit, so a session that is over it may still shrink.
	if size := textBytes(context); size > max(MaxBlockBytes, before) {
		return transcript.Head{}, &InvalidError{fmt.Errorf(
			"the session's context blocks would have %d bytes of text; the limit is %d, and blank text withdraws one",
			size, MaxBlockBytes)}
	}
	persona := w.RedactBlocks(withSource(transcript.Persona, s.Persona.Blocks))
	blocks := slices.Concat(persona, w.RedactBlocks(withSource(transcript.Memory, s.Memory)), context)
	stable := persona[:min(s.Persona.Stable, len(persona))]
	tools := mergeTools(w.RedactTools(s.Persona.Tools), w.Tools)
	if s.Recall && !slices.ContainsFunc(tools, func(t message.Tool) bool { return t.Name() == recall.Name }) {
		tools = append(tools, recall.Tool)
	}
	return transcript.Head{
		Persona: s.Persona.Name,
		Blocks:  slices.DeleteFunc(blocks, transcript.Block.Blank),
		Stable:  len(slices.DeleteFunc(stable, transcript.Block.Blank)),
		Tools:   tools,
	}, nil
}

func textBytes(blocks []transcript.Block) int {
	n := 0
	for _, b := range blocks {
		n += len(b.Text)
	}
	return n
}

// keepsHead reports whether the old head can stay, with any changes told in an update.
func (s *Setup) keepsHead(old, wanted *transcript.Head) bool {
	if old == nil || old.Persona != wanted.Persona || !slices.Equal(old.Tools, wanted.Tools) {
		return false
	}
	return !s.Refresh || old.Stable == wanted.Stable && slices.Equal(old.Blocks, wanted.Blocks)
}

// stageHead counts a new head's tokens and adds it to a fork.
func stageHead(w *transcript.Window, head transcript.Head) error {
	if w.Head != nil {
		head.ThinkingFrom = w.ThinkingBoundary()
	}
	if len(head.Blocks) > 0 {
		head.Tokens = 2*message.Overhead + tokens.Count(transcript.ContextText(head.Blocks))
	}
	for _, t := range head.Tools {
		head.Tokens += 2*message.Overhead + tokens.Count(string(t))
	}
	return w.Stage(transcript.Record{Head: &head})
}

// hasUpdates reports whether the conversation holds an update of its blocks.
func hasUpdates(w *transcript.Window) bool {
	return w.Compaction != nil && len(w.Compaction.Changes) > 0 ||
		slices.ContainsFunc(w.Live, func(e *transcript.Entry) bool { return len(e.Blocks) > 0 })
}

// tellChanges appends an update message, if the blocks differ from those that the model was told.
func tellChanges(w *transcript.Window, told, current []transcript.Block, at time.Time) error {
	changes := transcript.Changes(told, current)
	if len(changes) == 0 {
		return nil
	}
	stored := transcript.Stored{Provenance: transcript.FromUpdate, Blocks: changes}
	return w.Tell(transcript.UpdateText(changes), stored, at)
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
	inherited := slices.DeleteFunc(slices.Clone(persona), func(t message.Tool) bool { return own[t.Name()] })
	return append(inherited, session...)
}
