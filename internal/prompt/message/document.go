package message

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Document is what a caller hands over to be appended.
type Document struct {
	// System is a request body's "system" or "instructions", made into a message, or "".
	System string
	// Tools are a request body's tools. They are nil if it names none.
	Tools []Tool
	// Messages holds each message's JSON.
	Messages []string
	// Requests counts the request bodies.
	Requests int
	// StartsWithResponse says that the first message came from a model's response.
	StartsWithResponse bool
	// Continues says that a request body names earlier messages that its provider holds.
	Continues bool
}

// IndexError refuses one message of a document.
type IndexError struct {
	// Index counts from 0.
	Index int
	Err   error
}

func (e *IndexError) Error() string { return fmt.Sprintf("messages[%d]: %v", e.Index, e.Err) }
func (e *IndexError) Unwrap() error { return e.Err }

// pointerIndex finds a message's index in the JSON pointer of a syntax error.
var pointerIndex = regexp.MustCompile(`^(?:/messages|/input|/output)?/(\d+)`)

// Split finds the messages in a request body, a response body, an array of messages, one message,
// or JSON Lines of any of those.
func Split(f Format, text string) (Document, error) {
	var doc Document
	if err := f.Check(); err != nil {
		return doc, err
	}
	values, at, malformed := Values(text)
	for _, value := range values {
		if err := doc.add(f, gjson.Parse(value), false); err != nil {
			return doc, err
		}
	}
	switch {
	case malformed != nil && len(text) <= MaxBytes:
		index := len(doc.Messages)
		if match := pointerIndex.FindStringSubmatch(at); match != nil {
			within, _ := strconv.Atoi(match[1]) // digits, by the pattern
			index += within
		}
		return doc, &IndexError{Index: index, Err: malformed}
	case malformed != nil:
		return doc, malformed
	case len(doc.Messages) > MaxMessages:
		return doc, fmt.Errorf("the input has more than %d messages; append them in several calls", MaxMessages)
	case len(doc.Messages) == 0 && doc.System == "" && doc.Tools == nil:
		return doc, errors.New("the input has no messages")
	}
	return doc, nil
}

// finalStreamEvents end a Responses stream, and hold the whole response.
var finalStreamEvents = []string{"response.completed", "response.incomplete", "response.failed"}

// add works out from its shape what a top-level JSON value is, and adds the messages in it.
// inEvent says that the value was the response inside a stream's event.
func (d *Document) add(f Format, value gjson.Result, inEvent bool) error {
	if value.IsArray() {
		d.addAll(value)
		return nil
	}
	fields := fieldsOf(value)
	list, other := "messages", "input"
	if f == Responses {
		list, other = other, list
	}
	kind := fields.get("type").Str
	switch {
	case kind == "error" || kind == "" && !fields.get("role").Exists() && first(fields.get("error")).Exists():
		reason := first(value.Get("error.message"), fields.get("message"), fields.get("error"))
		err := fmt.Errorf("it is a provider's error, not a message: %.300q", reason.String())
		return &IndexError{len(d.Messages), err}
	case f == Responses && !inEvent && fields.get("response").IsObject() && slices.Contains(finalStreamEvents, kind):
		return d.add(f, fields.get("response"), true)
	case strings.HasPrefix(kind, "response.") || fields.get("choices").Get("0.delta").Exists():
		err := errors.New("it is a piece of a stream; append the whole message once the stream has ended")
		return &IndexError{len(d.Messages), err}
	case f == Anthropic && kind == "message" && fields.get("role").Exists() && fields.get("content").Exists():
		// A response. Its other fields (id, model, usage) are refused in a request.
		role, content := fields.get("role").Raw, fields.get("content").Raw
		d.noteResponse()
		d.Messages = append(d.Messages, `{"role":`+role+`,"content":`+content+`}`)
	case fields.get("role").Exists() || fields.get("type").Exists():
		d.Messages = append(d.Messages, value.Raw)
	case f == Chat && fields.get("choices").Get("0.message").Exists():
		d.noteResponse()
		d.Messages = append(d.Messages, fields.get("choices").Get("0.message").Raw)
	case f == Responses && fields.get("output").IsArray():
		d.noteResponse()
		d.addAll(fields.get("output"))
	case fields.get(list).Exists():
		return d.addRequest(f, list, fields)
	case fields.get(other).Exists():
		return fmt.Errorf("the request body has %q, but one in the format %s has %q", other, f, list)
	default:
		d.Messages = append(d.Messages, value.Raw) // Parse says what is wrong with it
	}
	return nil
}

func (d *Document) noteResponse() {
	d.StartsWithResponse = d.StartsWithResponse || len(d.Messages) == 0
}

func (d *Document) addRequest(f Format, list string, fields *fields) (err error) {
	d.Requests++
	d.Continues = f == Responses && first(fields.get("previous_response_id"), fields.get("conversation")).Exists()
	switch messages := fields.get(list); {
	case messages.IsArray():
		d.addAll(messages)
	case f == Responses && messages.Type == gjson.String:
		d.Messages = append(d.Messages, `{"role":"user","content":`+messages.Raw+`}`)
	default:
		return fmt.Errorf("the request body's %q must be a list", list)
	}
	if system := first(fields.get("system"), fields.get("instructions")); system.Exists() {
		d.System = `{"role":"system","content":` + system.Raw + `}`
	}
	if tools := first(fields.get("tools")); tools.Exists() {
		if len(tools.Raw) > MaxToolBytes {
			return fmt.Errorf("the tools are %d bytes; the limit is %d", len(tools.Raw), MaxToolBytes)
		}
		d.Tools, err = ParseTools(tools.Raw)
	}
	return err
}

func (d *Document) addAll(list gjson.Result) {
	list.ForEach(func(_, m gjson.Result) bool {
		d.Messages = append(d.Messages, m.Raw)
		return len(d.Messages) <= MaxMessages
	})
}
