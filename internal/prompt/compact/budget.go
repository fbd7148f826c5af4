package compact

import (
	"cmp"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Budget holds the sizes that steer compaction, in tokens as the transcript counts them. The tail is
// the end of the conversation, which a compaction keeps word for word.
type Budget struct {
	// Limit is the largest request that fits, and Threshold the size past which it is compacted.
	// Both include the head, whose size is Head.
	Limit, Threshold, Head int
	// Keep is the size of the tail to keep, or 0 for the default.
	Keep int
	// BindsThinking says that the model refuses thinking whose prefix has changed.
	BindsThinking bool
	// MaxImages is the most images that a request may have, or 0 if there is no limit.
	MaxImages int
	// ImageExtra is what an image costs this model on top of its stored count.
	ImageExtra int
}

// Images and files cost few tokens for their bytes, so a request can fit the window and still be
// over the 32 MB that providers take.
const (
	// MaxBytes is the size of the messages past which a request is compacted.
	MaxBytes  = 28 << 20
	keepBytes = MaxBytes / 4
)

// Heavy reports whether the messages are over MaxBytes, and enough of that can be summarised.
// Messages that did not fit in memory always are.
func Heavy(w *transcript.Window) bool {
	if w.Overflow != nil {
		return true
	}
	total := 0
	for _, e := range w.Live {
		total += len(e.Body.JSON)
	}
	if w.Task != nil {
		total += len(w.Task.Body.JSON)
	}
	if total <= MaxBytes {
		return false
	}
	task := w.TaskInFlight()
	return task == nil || total-len(task.Body.JSON) > keepBytes
}

// imagesIn counts the images among parts, and in the results among them.
func imagesIn(parts []message.Part) int {
	n := 0
	for i := range parts {
		if parts[i].Kind == message.Image {
			n++
		}
		n += imagesIn(parts[i].Content)
	}
	return n
}

// TaskImages counts the images that are restated with a task, which may be nil.
func TaskImages(task *transcript.Entry) int {
	n := 0
	if task != nil {
		for p := range task.Parts() {
			if p.Kind == message.Image {
				n++
			}
		}
	}
	return n
}

// Images counts the images in the next request.
func Images(w *transcript.Window) int {
	n := TaskImages(w.Task)
	for _, e := range w.Live {
		n += imagesIn(e.Body.Parts)
	}
	return n
}

// TooManyImages reports whether the model would refuse the next request for its number of images.
func (b Budget) TooManyImages(w *transcript.Window) bool {
	return b.MaxImages > 0 && Images(w) > b.MaxImages
}

// Tokens returns the size of the next request.
func (b Budget) Tokens(w *transcript.Window) int {
	if b.ImageExtra == 0 {
		return w.Tokens()
	}
	return w.Tokens() + b.ImageExtra*Images(w)
}

// size returns the tokens that an entry adds to a request.
func (b Budget) size(w *transcript.Window, e *transcript.Entry) int {
	return w.Size(e) + transcript.RepairTokens*e.Repairs() + b.ImageExtra*imagesIn(e.Body.Parts)
}

// span returns how large the conversation, without the head, grows before it is compacted.
func (b Budget) span() int { return max(b.Threshold-b.Head, 0) }

// summary returns the size that is set aside for a summary: a quarter of the span. A small window gives
// it almost half, because a summary holds more values for its size than messages do.
func (b Budget) summary() int {
	const turn, enough, most = 250, 1100, 16_000
	return min(max(b.span()/4, min(b.span()/2-turn, enough), shortestSummary), most)
}

// keep returns the size of the tail. By default the summary, its frame and the tail take two fifths of
// the span. A restated task comes on top, as the head does.
func (b Budget) keep() int {
	const frame = 64
	return cmp.Or(b.Keep, max(b.span()*2/5-b.summary()-frame, b.span()/20))
}

// WorthFreeing returns the least that a compaction must free if the request fits without it. A
// compaction loses the provider's cache, so the next one must not be due soon after.
func (b Budget) WorthFreeing() int { return max((b.span()-b.summary()-b.keep())*4/5, b.span()/8) }

// shortestSummary has room for the summary's first line and a few values.
const shortestSummary = 96

// room returns the tokens that the summary and the tail can share, after the head and the task.
func (b Budget) room(w *transcript.Window, count counter) int {
	return b.Limit - b.Head - b.opening(w, w.TaskInFlight(), count)
}

// counter returns the tokens of a text: tokens.Count, or mostTokens where a quick bound will do.
type counter func(text string) int

func mostTokens(text string) int { return len(text) }

// opening returns what the first message after a compaction takes beside the summary. The task may be nil.
func (b Budget) opening(w *transcript.Window, task *transcript.Entry, count counter) int {
	return openingSize(changedBlocks(w), "", task, count) + b.ImageExtra*TaskImages(task) + joinTokens
}

// joinTokens allows for texts that count for more together than apart.
const joinTokens = 8

// changedBlocks returns the blocks that have changed since the head was fixed.
func changedBlocks(w *transcript.Window) []transcript.Block {
	if w.Head == nil {
		return nil
	}
	return transcript.Changes(w.Head.Blocks, w.Blocks)
}

// openingSize returns the tokens of the message that opens a compacted conversation.
func openingSize(changes []transcript.Block, summary string, task *transcript.Entry, count counter) int {
	n := message.Overhead + count(transcript.OpeningText(changes, summary, task != nil))
	switch {
	case task == nil:
	case !task.Body.Has(message.Result):
		n += task.Tokens
	default:
		for p := range task.Parts() {
			if p.Kind != message.Result {
				n += p.Tokens(nil)
			}
		}
	}
	return n
}
