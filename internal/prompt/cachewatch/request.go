package cachewatch

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Print is the fingerprint of a request that a caller built. It holds hashes and sizes, and none of
// the request's text. It is stored.
type Print struct {
	// Tools has a part for each tool, System for each line of the system prompt, and Messages for
	// each message after that.
	Tools    Parts `json:"tools,omitempty"`
	System   Parts `json:"system,omitempty"`
	Messages Parts `json:"messages,omitempty"`
	// Undated is the hash of the system prompt without its numbers, dates and times.
	Undated uint32 `json:"undated,omitempty"`
	// Steering is the hash of the parameters that are part of the prefix, and Routing of those that
	// choose the cache. Sampling covers those that shape the reply. It tells a client's main loop
	// from the code that asks for a title.
	Steering uint32 `json:"steering,omitempty"`
	Routing  uint32 `json:"routing,omitempty"`
	Sampling uint32 `json:"sampling,omitempty"`
}

// Request is what the monitor reads from a request's body.
type Request struct {
	Print
	// TTL is how long the request asks for its prefix to be kept, or 0.
	TTL time.Duration
	// leading is how many of the body's messages make up its system prompt.
	leading int
}

const (
	// maxHeadParts bounds the parts of the tools and of the system prompt. The last stands for all the rest.
	maxHeadParts = 1000
	// opaqueBytes is the size given to an image, a file or a signature, whose bytes say little about its tokens.
	opaqueBytes = 4096
	// billingLine starts a line that Claude Code changes in each request, and that Anthropic leaves
	// out of the prompt.
	billingLine = "x-anthropic-billing-header:"
)

// dateWords holds the English words of a date or a time, in full and in short.
var dateWords = func() map[string]bool {
	words := map[string]bool{"AM": true, "PM": true, "am": true, "pm": true}
	for i := range 12 {
		for _, name := range []string{time.Month(i + 1).String(), time.Weekday(i % 7).String()} {
			words[name], words[name[:3]] = true, true
		}
	}
	return words
}()

// ParseRequest reads a request's body. It returns nil for one that continues a conversation which
// the provider keeps, since that body is not the whole prompt.
func ParseRequest(f message.Format, text string) (*Request, error) {
	object, err := message.Object(text)
	if err != nil {
		return nil, err
	}
	list := "messages"
	if f == message.Responses {
		list = "input"
	}
	r := &Request{}
	var system, messages gjson.Result
	stored := false
	for name, value := range gjson.Parse(object).ForEach {
		if value.Type == gjson.Null {
			continue
		}
		switch name.Str {
		case list:
			messages = value
		case "system", "instructions":
			system = value
		case "previous_response_id", "conversation", "prompt":
			stored = f == message.Responses
		default:
			r.readParameter(name.Str, value)
		}
	}
	switch {
	case stored:
		return nil, nil
	case f == message.Responses && messages.Type == gjson.String:
		messages = gjson.Parse(`[{"role":"user","content":` + messages.Raw + `}]`)
	case !messages.IsArray():
		return nil, fmt.Errorf("has no list of %q, which a request in the format %s has", list, f)
	}
	toClaude := f == message.Anthropic && strings.Contains(gjson.Get(object, "model").Str, "claude")
	return r, r.readPrompt(system, messages, toClaude)
}

func (r *Request) readParameter(name string, value gjson.Result) {
	switch name {
	case "tools", "functions":
		for _, tool := range value.ForEach {
			r.Tools = r.Tools.addBounded(r.readObject(tool, 0))
		}
	case "tool_choice", "thinking", "reasoning", "reasoning_effort":
		r.Steering += pair(name, hash(value.Raw))
	case "prompt_cache_key", "session_id":
		r.Routing += pair(name, hash(value.Raw))
	case "max_tokens", "max_completion_tokens", "max_output_tokens", "temperature", "stream", "stop",
		"stop_sequences", "response_format", "text", "output_config":
		r.Sampling += pair(name, hash(value.Raw))
	case "cache_control", "prompt_cache_options":
		r.readTTL(value.Get("ttl"))
	case "prompt_cache_retention":
		r.readTTL(value)
	}
}

func (r *Request) readTTL(value gjson.Result) {
	if ttl, err := time.ParseDuration(value.Str); err == nil {
		r.TTL = max(r.TTL, ttl)
	}
}

func (r *Request) readPrompt(system, messages gjson.Result, toClaude bool) error {
	// contentDepth reaches a message's blocks, and those within a tool's result.
	const contentDepth = 2
	r.readSystem(system, toClaude)
	for _, m := range messages.ForEach {
		switch {
		case !m.IsObject():
			return fmt.Errorf("has a message %d that is not an object", r.leading+r.Messages.len()+1)
		case r.leading+r.Messages.len() == message.MaxMessages:
			return fmt.Errorf("has more than %d messages", message.MaxMessages)
		case len(r.Messages) == 0 && (m.Get("role").Str == "system" || m.Get("role").Str == "developer"):
			r.leading++
			r.readSystem(m.Get("content"), toClaude)
		default:
			r.Messages = r.Messages.add(r.readObject(m, contentDepth))
		}
	}
	return nil
}

// readSystem adds the lines of a text, or of a list of text blocks.
func (r *Request) readSystem(content gjson.Result, toClaude bool) {
	for _, block := range content.ForEach {
		if block.IsObject() {
			r.readTTL(block.Get("cache_control.ttl"))
			block = block.Get("text")
		}
		for line := range strings.Lines(block.Str) {
			if toClaude && strings.HasPrefix(line, billingLine) {
				continue
			}
			p := part{hash(line), uint32(len(line))}
			r.System = r.System.addBounded(p)
			r.Undated = 31*r.Undated + undated(line)
		}
	}
}

// undated hashes the words of a line, except for those of a date and those that have a digit.
func undated(line string) (sum uint32) {
	separates := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	for word := range strings.FieldsFuncSeq(line, separates) {
		if !dateWords[word] && !strings.ContainsFunc(word, unicode.IsDigit) {
			sum = 31*sum + hash(word)
		}
	}
	return sum
}

// readObject hashes a message, a block or a tool. It leaves out what does not reach the model:
// cache marks, nulls, and the order of the object's own members.
func (r *Request) readObject(object gjson.Result, depth int) (sum part) {
	if !object.IsObject() {
		return part{hash(object.Raw), uint32(len(object.Raw))}
	}
	for name, value := range object.ForEach {
		var p part
		switch {
		case value.Type == gjson.Null, name.Str == "type" && isPlainType(value.Str):
			continue
		case name.Str == "cache_control" || name.Str == "prompt_cache_breakpoint":
			r.readTTL(value.Get("ttl"))
			continue
		case depth > 0 && (name.Str == "content" || name.Str == "output"):
			p = r.readContent(value, depth-1)
		default:
			p = part{hash(value.Raw), uint32(len(value.Raw))}
			if isOpaque(name.Str) {
				p.size = min(p.size, opaqueBytes)
			}
		}
		sum.hash += pair(name.Str, p.hash)
		sum.size += p.size
	}
	return sum
}

// readContent gives a string the hash of a list with that one text block. Clients turn the one into
// the other to put a cache mark on it.
func (r *Request) readContent(content gjson.Result, depth int) (sum part) {
	if !content.IsArray() {
		return part{pair("text", hash(content.Raw)), uint32(len(content.Raw))}
	}
	for _, block := range content.ForEach {
		sum = sum.then(r.readObject(block, depth))
	}
	return sum
}

// isPlainType reports whether a "type" says only what the short form of a message or a text implies.
func isPlainType(name string) bool {
	return name == "text" || name == "input_text" || name == "output_text" || name == "message"
}

func isOpaque(name string) bool {
	switch name {
	case "source", "image_url", "file", "file_data", "input_audio", "signature", "encrypted_content", "data":
		return true
	}
	return false
}

func hash(text string) uint32 { return uint32(xxhash.Sum64String(text)) }

// pair hashes a member's name together with the hash of its value.
func pair(name string, value uint32) uint32 {
	var both [8]byte
	binary.BigEndian.PutUint32(both[:], hash(name))
	binary.BigEndian.PutUint32(both[4:], value)
	return uint32(xxhash.Sum64(both[:]))
}
