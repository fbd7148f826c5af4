// Package message reads the messages and tool definitions of the three provider formats into one
// shape. A Message is a view of its JSON: parts point into it, so nothing is lost or reordered,
// and text is neither copied nor decoded until someone asks for it.
package message

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/tokens"
)

// Format names a provider's request format. The values are stored.
type Format string

// The formats.
const (
	Chat      Format = "openai-chat"
	Responses Format = "openai-responses"
	Anthropic Format = "anthropic"
)

// Formats lists every format.
var Formats = []Format{Chat, Responses, Anthropic}

// Check returns an error unless f is a known format.
func (f Format) Check() error {
	if !slices.Contains(Formats, f) {
		return fmt.Errorf("format %q is not one of openai-chat, openai-responses, anthropic", string(f))
	}
	return nil
}

// LabelField names the field that holds a message's Label.
func (f Format) LabelField() string {
	if f == Responses {
		return "id"
	}
	return "name"
}

// Role is the side of the conversation that a message is on. Tool results are on the user's.
type Role string

// The roles.
const (
	System    Role = "system"
	User      Role = "user"
	Assistant Role = "assistant"
)

// Kind classifies a part.
type Kind uint8

// The kinds of part. Only its own format can carry a Thinking or an Opaque part.
const (
	Text Kind = iota
	Image
	File
	Thinking
	Call
	Result
	Opaque
)

// Screenshot is the Type of the Image in a computer_call_output. No list of content can hold its JSON.
const Screenshot = "computer_screenshot"

// Part is one piece of a message.
type Part struct {
	Kind Kind
	// Type is the format's own name for the part.
	Type string
	// JSON is the part in its own format. It is empty for content that was a plain string.
	JSON string
	// Quoted is the text of a Text or Thinking part, as a JSON string literal.
	Quoted string
	// Blank marks a part that says nothing: white space, or thinking that was never signed.
	Blank bool
	// Server is the role of an Opaque part in a ServerPair.
	Server ServerRole
	// BrokenArgs says that a Call's Args are a string that does not hold JSON.
	BrokenArgs bool
	// joined says that Quoted was put together, and so is not a piece of the message's JSON.
	joined bool

	// ID pairs a Call with its Result. Name is the tool's name, or a File's.
	ID, Name string
	// Args is a Call's arguments: a JSON string literal (OpenAI) or an object.
	Args string
	// Content and IsError belong to a Result.
	Content []Part
	IsError bool

	// An Image or File has a URL, or base64 Data of a MediaType, or a provider's FileID.
	URL, MediaType, Data, FileID, Detail string
	picture                              *lazyPicture // set for an Image
}

// Message is one message, or one item of the Responses API.
type Message struct {
	Format Format
	Role   Role
	// JSON is the message as it can be sent: without the caller's cache marks.
	JSON  string
	Parts []Part
	// Label is the JSON of a Chat message's "name" or of a Responses item's "id", if it has one.
	Label string
	// Commentary marks assistant text that its provider says is not the final answer.
	Commentary bool
	// ServerParts says that a part has a ServerRole.
	ServerParts bool

	legacy  bool   // Chat's function calling without ids, which is always converted
	content [2]int // where the value of "content" lies in JSON
}

// NewText returns a Text part.
func NewText(text string) Part {
	return Part{Kind: Text, Type: "text", Quoted: Quote(text), Blank: strings.TrimSpace(text) == "", joined: true}
}

// Text returns the decoded text of a Text or Thinking part.
func (p Part) Text() string { return gjson.Parse(p.Quoted).Str }

// Arguments returns a Call's arguments as text, which is usually a JSON object.
func (p Part) Arguments() string {
	if strings.HasPrefix(p.Args, `"`) {
		return gjson.Parse(p.Args).Str
	}
	return p.Args
}

// Plain returns the text of parts, with a short label in place of anything that holds no text.
// Thinking, calls and results are left out.
func Plain(parts []Part) string {
	var texts []string
	for _, p := range parts {
		switch p.Kind {
		case Text:
			if !p.Blank {
				texts = append(texts, p.Text())
			}
		case Image, File, Opaque:
			texts = append(texts, cmp.Or(p.WrappedText(), "["+p.Type+"]"))
		case Thinking, Call, Result:
		}
	}
	return strings.Join(texts, "\n")
}

// Native reports whether the message's own JSON can be sent in format f.
func (m *Message) Native(f Format) bool { return m.Format == f && !m.legacy }

// Has reports whether the message has a part of one of the kinds that is not blank.
func (m *Message) Has(kinds ...Kind) bool {
	for i := range m.Parts {
		if !m.Parts[i].Blank && slices.Contains(kinds, m.Parts[i].Kind) {
			return true
		}
	}
	return false
}

// Blank reports whether the message holds nothing at all.
func (m *Message) Blank() bool { return !m.Has(Text, Image, File, Thinking, Call, Result, Opaque) }

// checkNew refuses a message that Parse accepts but that must not be stored. Either its text is in
// a field that would never be sent, or no provider accepts it, so every later request would fail.
func (m *Message) checkNew() error {
	idBytes := 0
	for i := range m.Parts {
		idBytes += len(m.Parts[i].ID)
	}
	if idBytes > MaxIDBytes {
		return fmt.Errorf("the ids of its calls and results are %d bytes; the limit is %d", idBytes, MaxIDBytes)
	}
	if m.Blank() {
		for _, name := range []string{"text", "parts", "message", "Content"} {
			if v := gjson.Get(m.JSON, name); v.Str != "" || v.IsArray() {
				return fmt.Errorf(`it has %q, but the format %s takes a message's text in "content"`, name, m.Format)
			}
		}
	}
	if len(m.Parts) != 1 || m.Parts[0].Kind != Opaque || m.Parts[0].JSON != m.JSON {
		return nil
	}
	if kind := m.Parts[0].Type; formatOfBlockType[kind] != "" || kind == "text" {
		return fmt.Errorf("%q is a type of content; put it in the content of a message with a role", kind)
	}
	return nil
}

// HasOtherFields reports whether the message may have a field other than its role and its content.
func (m *Message) HasOtherFields() bool {
	return len(m.JSON)-(m.content[1]-m.content[0]) != len(`{"role":"","content":}`)+len(m.Role)
}

// AroundContent returns the message's JSON before and after the value of its content.
func (m *Message) AroundContent() (before, after string) {
	if m.content[1] == 0 {
		return m.JSON[:len(m.JSON)-1] + `,"content":`, "}"
	}
	return m.JSON[:m.content[0]], m.JSON[m.content[1]:]
}

const (
	// Overhead is the tokens that a provider spends on framing a message, a call or a result.
	Overhead = 6
	// ImageTokens is about what providers charge for an image that they have scaled to their limit.
	ImageTokens = 1600
	// maxFileTokens bounds the guess for a file, whose cost depends on pages that are not read here.
	maxFileTokens = 30_000
)

// Tokens counts the message, and says how much of the count is thinking.
func (m *Message) Tokens(c *tokens.Counter) (total, thinking int) {
	if m.Blank() {
		return 0, 0
	}
	total = Overhead
	for _, p := range m.Parts {
		n := p.Tokens(c)
		total += n
		if p.Kind == Thinking {
			thinking += n
		}
	}
	return m.Bound(total, thinking)
}

// Tokens counts the part. Media and encrypted content cost a bounded estimate, not the length of their encoding.
func (p Part) Tokens(c *tokens.Counter) int {
	switch p.Kind {
	case Text:
		return c.Count(p.Text())
	case Thinking:
		return max(c.Count(p.Text()), encodedTokens(len(p.Data)))
	case Image:
		return ImageTokens
	case File:
		return max(min(ImageTokens+len(p.Data)/100, maxFileTokens), c.Count(p.fileText()))
	case Call:
		return Overhead + c.Count(p.Name) + c.Count(p.Arguments())
	case Result:
		n := Overhead
		for _, inner := range p.Content {
			n += inner.Tokens(c)
		}
		return n
	default:
		if p.Data != "" {
			return min(ImageTokens+len(p.Data)/1000, maxFileTokens)
		}
		return p.opaqueTokens(c) + encodedTokens(p.encodedBytes())
	}
}
