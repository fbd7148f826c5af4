// Package layout renders a window as a provider's request body.
//
// The same window and options give the same bytes. A window with more messages gives a body that
// extends the earlier one, apart from its cache marks, so the provider's cache stays valid.
// History that a provider would refuse, such as a call without a result, is repaired here.
// The request's notes name each repair, and anything that the format cannot carry.
package layout

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// Name says how the system blocks were laid out.
type Name string

// The layouts.
const (
	// Inline keeps every block in the system section.
	Inline Name = "inline"
	// Split keeps the stable blocks in the system section, and moves the rest to a user message.
	Split Name = "split"
	// Marked keeps every block in the system section, and sets cache marks.
	Marked Name = "marked"
)

// Routing chooses the key by which a provider sends related requests to the same cache.
type Routing struct {
	// Key, if set, is used as it is.
	Key string
	// Conversation identifies the session.
	Conversation string
	// Shards, if over 1, spreads the conversations that share a prefix over that many keys.
	Shards uint32
	// Rotation gives other keys whenever it changes.
	Rotation string
	// OpenRouter sends the key as session_id, not as prompt_cache_key.
	OpenRouter bool
}

// Options say what to render.
type Options struct {
	Format  message.Format
	Model   string
	Profile profile.Profile
	Routing Routing
	// MaxTokens is sent where the format requires a limit on the reply.
	MaxTokens int
	// Params is a JSON object of further fields for the body, or "". A null removes a field.
	Params string
}

// Check refuses options that cannot be rendered.
func (o Options) Check() error {
	if err := o.Format.Check(); err != nil {
		return err
	}
	if strings.TrimSpace(o.Model) == "" || len(o.Model) > 256 {
		return errors.New("model is required, and can have at most 256 bytes")
	}
	if utf8.RuneCountInString(o.Routing.Key) > 64 {
		return errors.New("routing_key can have at most 64 characters")
	}
	reserved := []string{
		"model", "messages", "input", "system", "instructions", "tools", "cache_control", "prompt_cache_key",
	}
	for _, name := range reserved {
		if v := gjson.Get(o.Params, name); v.Exists() && (name != "prompt_cache_key" || v.Type != gjson.Null) {
			return fmt.Errorf("params cannot set %q: it is built from the session and the request's own fields", name)
		}
	}
	return nil
}

// Item is one unit of a request, in the order in which a provider reads them, without cache marks.
type Item struct {
	JSON string
	// Message is the number of the message that it came from; if that is 0, Label names it.
	Message uint64
	Label   string

	assistant bool
	// wrapped says that wrapTexts has nothing left to do. It would be slow on results, which are most of a request.
	wrapped bool
}

// Request is a rendered request.
type Request struct {
	Body       string
	Layout     Name
	RoutingKey string
	// Items are the parts of the request that the provider's cache depends on, in order. Messages
	// that the body joins into one are still apart here.
	Items []Item
	// Notes state what was left out or repaired.
	Notes []string
}

type renderer struct {
	Options
	w     *transcript.Window
	items []Item
	notes []note
	rules profile.Rules
	// toolNames maps the name of each of the head's tools to the name that it is sent under.
	// sentNames holds those of the latter that differ.
	toolNames map[string]string
	sentNames map[string]bool
	// resumes says that the provider goes on with the last turn, to run a tool of its own.
	resumes bool
}

// note is one kind of repair or omission: the first message that it applies to, and how often it does.
type note struct {
	text  string
	first uint64
	count int
}

// Render returns the request for a window that has a head. The options must have passed Check.
func Render(w *transcript.Window, opts Options) *Request {
	r := &renderer{Options: opts, w: w, items: make([]Item, 0, len(w.Live)+8)}
	r.rules = r.Profile.Rules(r.Format, r.Model)
	r.nameTools()
	r.renameToolChoice()
	r.mend()
	head := r.head()
	r.conversation()
	req := &Request{Layout: head.layout, RoutingKey: r.routingKey(head)}
	param := func(name string) string { return gjson.Get(r.Params, name).Raw }
	req.Items = slices.Concat([]Item{
		{Label: cachewatch.AtRoutingKey, JSON: req.RoutingKey},
		{Label: cachewatch.AtTools, JSON: message.List(head.tools)},
		{Label: cachewatch.AtSystem, JSON: head.instructions + message.List(head.system)},
		{Label: cachewatch.AtParameters, JSON: param("tool_choice") + "," +
			param("thinking") + "," + param("reasoning") + "," + param("reasoning_effort")},
	}, r.items)
	if r.Format == message.Chat && r.marked() {
		r.wrapTexts()
	}
	r.alternate()
	if r.Format != message.Responses && r.marked() {
		r.setCacheMarks(&head)
	}
	req.Body = r.body(head, req.RoutingKey)
	for _, n := range r.notes {
		switch {
		case n.first == 0:
			req.Notes = append(req.Notes, n.text)
		case n.count == 1:
			req.Notes = append(req.Notes, fmt.Sprintf("message %d: %s", n.first, n.text))
		default:
			req.Notes = append(req.Notes, fmt.Sprintf("message %d and %d more: %s", n.first, n.count-1, n.text))
		}
	}
	return req
}

func (r *renderer) body(h head, routingKey string) string {
	size := 512 + len(r.Params)
	for _, item := range r.items {
		size += len(item.JSON) + 1
	}
	system := message.List(h.system)
	tools := message.List(h.tools)
	var body strings.Builder
	body.Grow(size + len(r.Model) + len(system) + len(tools) + len(h.instructions))
	body.WriteString(`{"model":` + message.Quote(r.Model))
	field := func(name, value string) {
		if value != "" && value != "[]" && !gjson.Get(r.Params, name).Exists() {
			body.WriteString(`,"` + name + `":`)
			body.WriteString(value)
		}
	}
	switch route := r.Routing; {
	case r.Format == message.Anthropic:
		field("max_tokens", strconv.Itoa(r.maxTokens()))
	case route.OpenRouter:
		field("session_id", message.Quote(routingKey))
	case r.rules.RoutingKey || route.Key != "" || route.Rotation != "" || route.Shards > 1:
		field("prompt_cache_key", message.Quote(routingKey))
	}
	if r.Format == message.Responses && r.marked() { // it has no marks on blocks; the gateway places this one
		field("cache_control", r.cacheControl())
	}
	gjson.Parse(r.Params).ForEach(func(name, value gjson.Result) bool {
		if value.Type != gjson.Null {
			body.WriteString("," + name.Raw + ":" + value.Raw)
		}
		return true
	})
	field("tools", tools)
	field("system", system)
	field("instructions", h.instructions)
	if r.Format == message.Responses {
		body.WriteString(`,"input":[`)
	} else {
		body.WriteString(`,"messages":[`)
	}
	for i, item := range r.items {
		if i > 0 {
			body.WriteByte(',')
		}
		body.WriteString(item.JSON)
	}
	body.WriteString("]}")
	return body.String()
}

// maxTokens returns the limit on the reply, which a model refuses if it cannot write that much.
func (r *renderer) maxTokens() int {
	most := r.Profile.MaxOutput
	if most == 0 || r.MaxTokens <= most || gjson.Get(r.Params, "max_tokens").Exists() {
		return r.MaxTokens
	}
	r.note(nil, fmt.Sprintf("max_tokens is %d, the most that the model takes", most))
	return most
}

// routingKey returns the caller's key, or else a hash. For OpenAI's models it hashes the shared
// prefix, so that conversations of one persona reach the same cache. For others it hashes the session.
func (r *renderer) routingKey(h head) string {
	route := r.Routing
	if route.Key != "" {
		return route.Key
	}
	inputs := []string{"conversation", route.Conversation}
	if r.Profile.Family == profile.OpenAI {
		conversation := sha256.Sum256([]byte(route.Conversation))
		shard := binary.BigEndian.Uint32(conversation[:]) % max(route.Shards, 1)
		inputs = slices.Concat([]string{"prefix", r.Model, strconv.Itoa(int(shard))}, h.tools, h.shared)
	}
	digest := sha256.New()
	for _, s := range append(inputs, route.Rotation) {
		digest.Write(append(binary.AppendUvarint(nil, uint64(len(s))), s...))
	}
	return fmt.Sprintf("sm-%x", digest.Sum(nil)[:16])
}

// maxNotes bounds the kinds of note, some of which quote a name from the input.
const maxNotes = 64

// note records a repair or an omission in a message, or in the whole request if e is nil.
func (r *renderer) note(e *transcript.Entry, text string) {
	if len(r.notes) >= maxNotes {
		text = "more was left out or repaired than is listed here"
	}
	if i := slices.IndexFunc(r.notes, func(n note) bool { return n.text == text }); i >= 0 {
		r.notes[i].count++
		return
	}
	n := note{text: text, count: 1}
	if e != nil {
		n.first = e.Number
	}
	r.notes = append(r.notes, n)
}

func (r *renderer) emit(e *transcript.Entry, json string) {
	r.items = append(r.items, Item{JSON: json, Message: e.Number})
}
