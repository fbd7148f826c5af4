package message

import (
	"errors"
	"fmt"
	"strings"
)

// Limits on input. They keep what a parser holds in memory close to the size of what it reads.
const (
	// MaxBytes is the size of the largest document.
	MaxBytes = 32 << 20
	// MaxDepth is the deepest nesting of JSON.
	MaxDepth = 128
	// MaxMembers is the most members in a JSON object, together with those of the objects around it.
	MaxMembers = 100_000
	// MaxMessages is the most messages in one document.
	MaxMessages = 50_000
	// MaxToolBytes is the size of the largest list of tools in a request body.
	MaxToolBytes = 4 << 20
	// MaxParts is the most content blocks and tool calls in a new message.
	MaxParts = 20_000
	// MaxContentDepth is how deeply lists of content may be nested in a new message.
	MaxContentDepth = 8
	// MaxIDBytes is the size of all the ids of a new message's calls and results.
	MaxIDBytes = 1 << 20

	// maxStoredParts is MaxParts for a stored message. The first release had no such limit.
	maxStoredParts = 100_000
)

// ErrTooManyParts refuses a message that would take many times its size in memory.
var ErrTooManyParts = errors.New("too many content blocks and tool calls")

var errContentTooDeep = fmt.Errorf("lists of content are nested more than %d deep", MaxContentDepth)

// reader reads one message within limits.
type reader struct {
	format             Format
	maxParts, maxDepth int
	parts              int  // how many have been read
	serverParts        bool // one of them has a ServerRole
}

// countPart must be called before each part of a list is read.
func (r *reader) countPart() error {
	r.parts++
	if r.parts > r.maxParts {
		return fmt.Errorf("%w: the limit for one message is %d", ErrTooManyParts, r.maxParts)
	}
	return nil
}

// The sizes of a Message and a Part in memory.
const messageBytes, partBytes = 96, 232

// Bytes estimates the memory that the message holds.
func (m *Message) Bytes() int { return messageBytes + len(m.JSON) + partsBytes(m.Parts) }

func partsBytes(parts []Part) int {
	n := partBytes * cap(parts)
	for i := range parts {
		n += parts[i].copiedBytes() + partsBytes(parts[i].Content)
	}
	return n
}

// copiedBytes returns how much of a part is a copy. Its strings point into the message's JSON,
// unless they had escapes or were put together from several values.
func (p *Part) copiedBytes() int {
	n := 0
	if p.joined {
		n = len(p.Quoted)
	}
	if p.JSON == "" || strings.Contains(p.JSON, `\`) {
		n += len(p.Type) + len(p.ID) + len(p.Name) + len(p.URL) + len(p.MediaType) + len(p.Data) +
			len(p.FileID) + len(p.Detail)
	}
	return n
}

// CountParts returns how many parts the message has, with those inside its results.
func (m *Message) CountParts() int { return countParts(m.Parts) }

func countParts(parts []Part) int {
	n := len(parts)
	for i := range parts {
		n += countParts(parts[i].Content)
	}
	return n
}
