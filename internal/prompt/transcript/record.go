// Package transcript stores a conversation as an append-only log of records. Applying the records
// in order gives a Window, which is what the next request is built from.
//
// Some decisions depend on when a message arrived: which call a result answers, what was cut, and
// what was summarised. Each is made once and stored, so that every replica and every later version
// reads the same conversation.
//
// Words used here:
//   - A position counts records from 1, and a number counts messages from 1.
//   - The head is the system prompt and the tools, which start every request.
//   - A compaction replaces the older messages with a summary. The messages after it are live.
//   - A reminder is a message that tells the model of new pipeline events.
//   - An update is a message that tells the model of changes to the system prompt's blocks.
//   - A trimmed window holds no messages. It is enough for an append or a usage report.
//   - A sync stores a caller's whole history. It rewinds the conversation to where that differs.
//   - A stub is a record from which a redaction has removed text.
//   - The task is the user's latest request, until the model gives a final answer.
package transcript

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Provenance says where a message came from. The values are stored.
type Provenance string

// The provenances.
const (
	FromSystem      Provenance = "system"
	FromUser        Provenance = "user"
	FromModel       Provenance = "model"
	FromTool        Provenance = "tool"
	FromReminder    Provenance = "reminder"
	FromSummary     Provenance = "summary"
	FromRestated    Provenance = "restated_task"
	FromScaffolding Provenance = "scaffolding"
	FromUpdate      Provenance = "update"
)

// Record is one entry of the log. Exactly one of the pointers is set.
type Record struct {
	Message    *Stored     `json:"message,omitempty"`
	Cut        *Cut        `json:"cut,omitempty"`
	Tools      *ToolSet    `json:"tools,omitempty"`
	Head       *Head       `json:"head,omitempty"`
	Compaction *Compaction `json:"compaction,omitempty"`
	Request    *Request    `json:"request,omitempty"`
	Usage      *Usage      `json:"usage,omitempty"`
	// Receipt starts an append that had an idempotency key.
	Receipt *Receipt `json:"receipt,omitempty"`
	// These two are written only once the cluster uses feature.Rewind.
	Rewind       *Rewind       `json:"rewind,omitempty"`
	DropThinking *DropThinking `json:"drop_thinking,omitempty"`
	// Redacted is written only once the cluster has a redaction.
	Redacted *Redacted `json:"redacted,omitempty"`

	// Stub says that a redaction has changed the record since it was written. It keeps its old sum.
	Stub bool `json:"stub,omitempty"`

	// Body is the JSON of a Message or a Cut, or the text of a Compaction.
	Body string `json:"-"`

	checkpoint uint64 // position of the newest compaction or rewind up to and including this record, or 0
	sum        uint64 // digest of this record and all before it
	stubHash   uint64 // digest of a stub as it is now, or 0
}

// Stored is what is kept beside a message's JSON.
type Stored struct {
	// Number counts the conversation's messages from 1.
	Number     uint64         `json:"number"`
	Format     message.Format `json:"format"`
	Provenance Provenance     `json:"provenance"`
	UnixMilli  int64          `json:"time,omitempty"`
	// Tokens is the message's size, of which ThinkingTokens are thinking.
	Tokens         int `json:"tokens"`
	ThinkingTokens int `json:"thinking_tokens,omitempty"`
	// Turn is the number of the first message of its turn: an assistant's consecutive messages
	// and the results of their calls are one turn, and any other message is a turn by itself.
	Turn uint64 `json:"turn"`
	// IDs has an id, unique in the window, for each call or result in the message. It is empty
	// for a result that answers no call.
	IDs []string `json:"ids,omitempty"`
	// Leading marks a system message that came before the conversation. It is never summarised.
	Leading bool `json:"leading,omitempty"`
	// Implied marks a message that was not in the caller's list: a reminder, an update, or a request
	// body's system prompt. It is not counted in State.Appended.
	Implied bool `json:"implied,omitempty"`
	// Blocks is set in an update, to the blocks that changed. Sleds is set in a reminder, to the
	// sleds that its events came from.
	Blocks []Block  `json:"blocks,omitempty"`
	Sleds  []string `json:"sleds,omitempty"`
	// Since is set in a first reminder, to the cursor that other calls had read up to before it.
	Since string `json:"since,omitempty"`
}

// Cut says that a message is sent in the shorter form that is the record's body.
type Cut struct {
	Number uint64 `json:"number"`
	Tokens int    `json:"tokens"`
}

// ToolSet is the tools that came with an appended request body.
type ToolSet struct {
	Tools []message.Tool `json:"tools"`
}

// Source says who owns a block. The values are stored.
type Source string

// The sources.
const (
	Persona Source = "persona"
	Memory  Source = "memory"
	Context Source = "context"
)

// Block is a named piece of the system prompt. In an update, empty text withdraws it.
type Block struct {
	Source Source `json:"source"`
	Name   string `json:"name"`
	Text   string `json:"text"`
}

// Head is the system prompt and the tools. It is fixed when the first request is built.
type Head struct {
	Persona string  `json:"persona,omitempty"`
	Blocks  []Block `json:"blocks,omitempty"`
	// Stable is how many of the blocks are declared stable.
	Stable int            `json:"stable,omitempty"`
	Tools  []message.Tool `json:"tools,omitempty"`
	Tokens int            `json:"tokens"`
	// ThinkingFrom, if set, is the first message whose thinking is still sent.
	ThinkingFrom uint64 `json:"thinking_from,omitempty"`
}

// Compaction says that the record's body is a summary which replaces messages 1 to Through, except
// the leading system messages. It is also a checkpoint: a window can be loaded from it, the records
// that it points to and those after it, without reading any others.
type Compaction struct {
	Through    uint64 `json:"through"`
	Summarizer string `json:"summarizer"`
	UnixMilli  int64  `json:"time,omitempty"`
	// Tokens is the size of the message that carries the summary, the changes and the task.
	Tokens int `json:"tokens"`
	// Notes is the summariser's own memory, handed back to it at the next compaction.
	Notes json.RawMessage `json:"notes,omitempty"`
	// Changes are the blocks that have changed since the head was fixed.
	Changes []Block `json:"changes,omitempty"`
	// Task is the position of the user's request that is repeated after the summary, or 0.
	Task uint64 `json:"task,omitempty"`

	// Pinned are the positions of the leading system messages, the tools and the head.
	Pinned []uint64 `json:"pinned,omitempty"`
	// Tail is the position of the first message that is kept, or 0.
	Tail  uint64 `json:"tail,omitempty"`
	State State  `json:"state"`
}

// Receipt remembers an append, so that its retry stores nothing.
type Receipt struct {
	Key    string `json:"key"`
	Digest []byte `json:"digest"`
	// First and Last are the numbers of its messages. Appended is State.Appended after it.
	First    uint64 `json:"first"`
	Last     uint64 `json:"last"`
	Appended uint64 `json:"appended"`
}

// A record is: version (1 byte), sum (8), checkpoint (uvarint), length of the JSON header
// (uvarint), header, body. Fields may be added to the header; any other change needs a new version.
const (
	version      = 1
	prefixLength = 1 + 8 // the version and the sum
)

// ErrDamaged reports records that cannot be read.
var ErrDamaged = errors.New("the transcript cannot be read")

var errCutShort = fmt.Errorf("%w: a record is cut short", ErrDamaged)

// encode returns r's bytes and sets its sum, which continues from the sum before it.
func (r *Record) encode(previous uint64) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false) // escaping could make a caller's text six times as long
	if err := encoder.Encode(r); err != nil {
		return nil, fmt.Errorf("encode record: %w", err)
	}
	header := bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
	return r.chain(previous, r.join(header, r.Body)), nil
}

// join reverses split.
func (r *Record) join(header []byte, body string) []byte {
	data := make([]byte, 0, prefixLength+2*binary.MaxVarintLen64+len(header)+len(body))
	data = binary.BigEndian.AppendUint64(append(data, version), r.sum)
	data = binary.AppendUvarint(data, r.checkpoint)
	data = binary.AppendUvarint(data, uint64(len(header)))
	return append(append(data, header...), body...)
}

// chain sets the sum of r and of its bytes, and returns them.
func (r *Record) chain(previous uint64, data []byte) []byte {
	r.sum = chainSum(previous, data)
	binary.BigEndian.PutUint64(data[1:], r.sum)
	return data
}

// chainSum hashes an encoded record together with the sum of the record before it.
func chainSum(previous uint64, data []byte) uint64 {
	h := sha256.New()
	h.Write(binary.BigEndian.AppendUint64(nil, previous))
	h.Write(data[prefixLength:])
	return binary.BigEndian.Uint64(h.Sum(nil))
}

// Decode reads a record. It does not copy the body, but returns it as a part of data.
func Decode(data []byte) (r *Record, body []byte, err error) {
	r, header, body, err := split(data)
	if err != nil {
		return nil, nil, err
	}
	if err := json.Unmarshal(header, r); err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if r.Stub {
		r.stubHash = chainSum(0, data)
	}
	return r, body, nil
}

// split returns a record with only its sum and checkpoint set, and the bytes of its header and body.
func split(data []byte) (r *Record, header, body []byte, err error) {
	if len(data) <= prefixLength {
		return nil, nil, nil, errCutShort
	}
	if data[0] != version {
		return nil, nil, nil, fmt.Errorf("%w: a record has version %d, and this node reads %d; upgrade it",
			ErrDamaged, data[0], version)
	}
	r = &Record{sum: binary.BigEndian.Uint64(data[1:])}
	rest := data[prefixLength:]
	var length uint64
	for _, field := range []*uint64{&r.checkpoint, &length} {
		var n int
		*field, n = binary.Uvarint(rest)
		if n <= 0 {
			return nil, nil, nil, errCutShort
		}
		rest = rest[n:]
	}
	if length > uint64(len(rest)) {
		return nil, nil, nil, errCutShort
	}
	return r, rest[:length], rest[length:], nil
}
