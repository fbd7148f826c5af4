// Package recall finds text in a conversation's stored messages, including those that a summary has
// replaced. Search serves people, and Answer serves a model that calls the recall tool.
package recall

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Archive is a transcript to search.
type Archive struct {
	Log transcript.Log
	// Allow returns an error if the caller may not read the events of some sleds.
	Allow func(sleds []string) error
}

// step is how many records are read at a time. A log can be read only forwards, so a scan goes back in steps.
const step = 64

// stored is a message that a scan has come to.
type stored struct {
	*transcript.Record
	position uint64
	body     *message.Message
}

// scanBack visits the messages from a position backwards, and yields what visit keeps of them, newest
// first. It stops when yield returns false or it has read maxBytes. It returns the position to go on
// from, or 0 at the start of the log.
func scanBack[T any](
	ctx context.Context, a Archive, end uint64, maxBytes int, visit func(stored) (T, bool), yield func(T) bool,
) (next uint64, err error) {
	type kept struct {
		value    T
		position uint64
	}
	for bytes := 0; end > 0 && bytes < maxBytes; end -= min(end, step) {
		var found []kept
		err := a.Log.Read(end-min(end, step)+1, end, func(position uint64, data []byte) error {
			bytes += len(data)
			return a.open(ctx, position, data, func(m stored) {
				if value, ok := visit(m); ok {
					found = append(found, kept{value, position})
				}
			})
		})
		if err != nil {
			return 0, err
		}
		for _, k := range slices.Backward(found) {
			if !yield(k.value) {
				return k.position - 1, nil
			}
		}
	}
	return end, nil
}

// open calls use with a record, if it is a message. The message's memory is paid for until use returns.
func (a Archive) open(ctx context.Context, position uint64, data []byte, use func(stored)) error {
	r, body, err := transcript.Decode(data)
	if err != nil || r.Message == nil {
		return err
	}
	if err := a.Allow(r.Message.Sleds); err != nil {
		return err
	}
	need := transcript.ParsingBytes(data)
	if err := budget.Take(ctx, need); err != nil {
		return err
	}
	defer budget.Give(ctx, need)
	parsed, err := r.Message.Parse(string(body))
	if err == nil {
		use(stored{r, position, parsed})
	}
	return err
}

// text returns what a message says, with its tool calls and results, and without its thinking.
func (m stored) text() string {
	var lines []string
	for i, p := range m.body.Parts {
		line := message.Plain(m.body.Parts[i : i+1])
		switch p.Kind {
		case message.Call:
			line = fmt.Sprintf("%s(%s)", p.Name, readable(p.Arguments()))
		case message.Result:
			line = readable(message.Plain(p.Content))
		default:
		}
		if line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}
