package transcript

import (
	"maps"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// ServerPairing matches the calls of tools that a provider runs with their results. A result may
// come in a later message than its call: the provider pauses a long turn, and runs its own tools only
// after the caller's. Anything else that the caller appends in between abandons the call.
type ServerPairing struct {
	// Unpaired holds the calls and results that cannot be sent.
	Unpaired map[*message.Part]bool
	// Order is the entries in the order in which Anthropic takes them. A reminder or an update that
	// was stored during a pause comes after the result, or is missing if there is none yet.
	Order []*Entry

	// kept maps the id of each call that can be sent to the number of its message.
	kept map[string]uint64
	// open holds the calls that await a result. lapsed holds abandoned calls that OpenAI would still
	// take a result for.
	open, lapsed map[string]serverCall
	newest       uint64 // the turn of the newest call
	// strict says that a call of Anthropic's has been among the open ones since there were last none.
	strict bool
}

type serverCall struct {
	entry *Entry
	part  *message.Part
}

// PairServerParts pairs the entries' server calls and results.
func PairServerParts(entries []*Entry) ServerPairing {
	start := 0
	for start < len(entries) && !entries[start].Body.ServerParts {
		start++
	}
	if start == len(entries) {
		return ServerPairing{Order: entries}
	}
	s := ServerPairing{
		Unpaired: map[*message.Part]bool{}, kept: map[string]uint64{}, Order: entries[:start:start],
		open: map[string]serverCall{}, lapsed: map[string]serverCall{},
	}
	var held []*Entry
	for _, e := range entries[start:] {
		if e.Implied && len(s.open) > 0 {
			held = append(held, e)
			continue
		}
		if len(s.open) > 0 && s.abandonedBy(e) {
			s.abandon()
		}
		if len(s.open) == 0 && e.Turn == e.Number && !e.Body.Blank() {
			s.Order = append(s.Order, held...)
			held = nil
		}
		s.Order = append(s.Order, e)
		s.add(e)
	}
	if len(s.open) == 0 {
		s.Order = append(s.Order, held...)
	}
	for id, c := range s.open {
		if c.part.Server == message.ServerCall {
			s.keep(id, c)
		}
	}
	return s
}

// Open reports whether a call awaits its result.
func (s *ServerPairing) Open() bool { return len(s.open) > 0 }

// Resumes reports whether a request in a format ends with a call that the provider then runs.
func (s *ServerPairing) Resumes(f message.Format) bool {
	for _, c := range s.open {
		if c.entry.Format == f && c.part.Server == message.ServerCall {
			return true
		}
	}
	return false
}

// abandonedBy reports whether a message ends the wait for results.
func (s *ServerPairing) abandonedBy(e *Entry) bool {
	if e.Body.Role == message.Assistant {
		return e.Turn > s.newest && e.Body.Has(message.Text) && !e.Body.Commentary &&
			!e.Body.Has(message.Call) && !e.Body.ServerParts
	}
	for p, id := range e.Parts() {
		// To Anthropic, a server result from the user's side is text like any other.
		if !p.Blank && id == "" && (p.Server != message.ServerResult || s.strict) {
			return true
		}
	}
	return false
}

func (s *ServerPairing) abandon() {
	maps.DeleteFunc(s.open, func(_ string, c serverCall) bool { return c.entry.Format == message.Anthropic })
	maps.Copy(s.lapsed, s.open)
	s.open = map[string]serverCall{}
}

// add takes in a message's parts. Each is unpaired until its partner has come.
func (s *ServerPairing) add(e *Entry) {
	for i := range e.Body.Parts {
		switch p := &e.Body.Parts[i]; {
		case p.Server == message.NoServerRole:
		case p.ID == "" || e.Format == message.Anthropic && e.Body.Role != message.Assistant:
			s.Unpaired[p] = true
		case p.Server != message.ServerResult:
			s.Unpaired[p] = true
			s.strict = s.strict && len(s.open) > 0 || e.Format == message.Anthropic
			s.open[p.ID] = serverCall{e, p}
			s.newest = e.Turn
		default:
			c, found := s.open[p.ID]
			if !found {
				c, found = s.lapsed[p.ID]
			}
			if !found || c.entry.Format != e.Format {
				s.Unpaired[p] = true
				continue
			}
			s.keep(p.ID, c)
			delete(s.open, p.ID)
			delete(s.lapsed, p.ID)
		}
	}
}

func (s *ServerPairing) keep(id string, c serverCall) {
	delete(s.Unpaired, c.part)
	if _, earlier := s.kept[id]; !earlier {
		s.kept[id] = c.entry.Number
	}
}

// Precedes reports whether a call with the id is sent in a message or before it.
func (s *ServerPairing) Precedes(id string, e *Entry) bool {
	number, kept := s.kept[id]
	return kept && number <= e.Number
}

// Paused reports whether the conversation ends with a server call that awaits its result. A trimmed
// window cannot tell.
func (w *Window) Paused() bool { return paused(w.Live) }

func paused(entries []*Entry) bool {
	s := PairServerParts(entries)
	return s.Open()
}
