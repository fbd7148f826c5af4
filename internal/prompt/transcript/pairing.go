package transcript

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// maxOpenCalls is how many of a turn's calls can be answered. If it has more, those are the newest.
const maxOpenCalls = message.MaxParts

// outline is all that an append needs to know about a window's messages. Its size is bounded,
// however many and however large they are.
type outline struct {
	// started says that there is a message after the leading system messages.
	started bool
	// system is the hash of the newest system prompt that came in a request body, or 0.
	system uint64
	// used holds the call ids that are taken.
	used  idSet
	round round
}

// round describes the newest assistant turn.
type round struct {
	// turn is the turn's number, or 0 if there is none.
	turn uint64
	// followed says that another message has come after the assistant's. requested says that one
	// of them was a request from the user.
	followed, requested bool
	// calls holds the turn's newest calls. It is only ever appended to.
	calls []roundCall
	// answered holds the unique ids of the calls that have a result. unanswered counts the others.
	answered   idSet
	unanswered int
}

// roundCall is a call, without the text of its id.
type roundCall struct {
	// given is the hash of the id that the call came with, and unique that of the id that it is sent with.
	given, unique uint64
	// suffix turns the first into the second.
	suffix string
}

// fork returns a copy that can be added to.
func (o outline) fork() outline {
	o.used = o.used.fork()
	o.round.answered = o.round.answered.fork()
	o.round.calls = slices.Clip(o.round.calls)
	return o
}

func (o *outline) bytes() int { return 8*(o.used.size+o.round.answered.size) + 64*len(o.round.calls) }

// needsBody reports whether outline.add needs the message's body. It seldom does.
func (s *Stored) needsBody() bool {
	if s.Provenance != FromModel || len(s.IDs) == 0 {
		return s.Provenance == FromSystem && s.Implied
	}
	// A call that was renamed has the message's number in its id. Only the body has its own id.
	renamed := "_" + strconv.FormatUint(s.Number, 10) + "_"
	return slices.ContainsFunc(s.IDs, func(id string) bool { return strings.Contains(id, renamed) })
}

// add takes in the next message. body may be nil, unless the message needsBody.
func (o *outline) add(s *Stored, body *message.Message) {
	o.started = o.started || !s.Leading
	if s.Provenance == FromSystem && s.Implied {
		o.system = systemHash(body)
	}
	r := &o.round
	switch {
	case s.Tokens == 0: // a blank message
	case s.Provenance == FromModel:
		if s.Turn != r.turn {
			*r = round{turn: s.Turn}
		}
		r.unanswered += o.used.add(s.IDs)
		r.addCalls(s.IDs, body)
	default:
		r.followed = true
		r.requested = r.requested || s.Provenance == FromUser || s.Provenance == FromRestated
		if s.Turn == r.turn {
			r.unanswered -= r.answered.add(s.IDs)
		}
	}
}

func systemHash(m *message.Message) uint64 { return hashOf(message.Plain(m.Parts)) | 1 }

// addCalls adds the calls of one message. Without a body, they kept the ids that they came with.
func (r *round) addCalls(ids []string, body *message.Message) {
	var given []string
	if body != nil {
		for i := range body.Parts {
			if p := &body.Parts[i]; p.Kind == message.Call {
				given = append(given, p.ID)
			}
		}
	}
	if len(given) != len(ids) {
		given = ids
	}
	for i, id := range ids {
		suffix := strings.Clone(strings.TrimPrefix(id, given[i]))
		r.calls = append(r.calls, roundCall{hashOf(given[i]), hashOf(id), suffix})
	}
	r.calls = r.calls[max(0, len(r.calls)-maxOpenCalls):]
}

// AwaitsResults reports whether the round in progress has a call whose result the caller has yet to append.
func (w *Window) AwaitsResults() bool {
	return w.outline.round.unanswered > 0 && !w.outline.round.requested
}

// Waiting reports whether a call is without its result, which is the caller's or the provider's to give.
// Nothing else can be told to the model until it has come.
func (w *Window) Waiting() bool { return w.AwaitsResults() || w.Paused() }

// pairing assigns new messages to turns, and results to calls. Each message must be added to the
// window before the next is placed.
type pairing struct {
	w *Window
	// pending maps the id that a call came with to the calls that await a result. It is nil until a
	// result needs it.
	pending map[uint64][]roundCall
}

// place sets a draft's Turn, and the IDs of its calls and results.
func (p *pairing) place(d *draft) {
	d.Turn = d.Number
	switch r := &p.w.outline.round; {
	case d.body.Blank():
	case d.body.Role == message.Assistant:
		// A turn that has been sent takes no more messages, since that would change the cached prefix.
		if r.turn > p.w.Sent && !r.followed {
			d.Turn = r.turn
		}
		p.pending = nil
		p.nameCalls(d)
	case d.body.Has(message.Result):
		p.matchResults(d)
	}
}

// nameCalls gives each call an id that is not taken.
func (p *pairing) nameCalls(d *draft) {
	named := map[string]bool{}
	suffix := 0
	for i := range d.body.Parts {
		part := &d.body.Parts[i]
		if part.Kind != message.Call {
			continue
		}
		id := part.ID
		for suffix = max(suffix, i); id == "" || named[id] || p.w.outline.used.has(hashOf(id)); suffix++ {
			id = fmt.Sprintf("%s_%d_%d", cmp.Or(part.ID, "call"), d.Number, suffix)
		}
		named[id] = true
		d.IDs = append(d.IDs, id)
	}
}

// matchResults gives each result the id of the first open call that came with the same id as it did.
func (p *pairing) matchResults(d *draft) {
	r := &p.w.outline.round
	if p.pending == nil {
		p.pending = map[uint64][]roundCall{}
		for _, c := range r.calls {
			if r.turn > p.w.Sealed && !r.answered.has(c.unique) {
				p.pending[c.given] = append(p.pending[c.given], c)
			}
		}
	}
	for i := range d.body.Parts {
		part := &d.body.Parts[i]
		if part.Kind != message.Result {
			continue
		}
		id := ""
		given := hashOf(part.ID)
		if waiting := p.pending[given]; len(waiting) > 0 {
			id = part.ID + waiting[0].suffix
			p.pending[given] = waiting[1:]
			d.Turn = r.turn
		}
		d.IDs = append(d.IDs, id)
	}
}
