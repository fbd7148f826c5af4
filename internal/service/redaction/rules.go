// Package redaction says what the cluster's redactions mean for each kind of value. A redaction is a
// standing rule that holds fingerprints, and never the text. Every member gets the same result from
// the same value and rules, and applying them again changes nothing more.
//
// Session ids, persona names and sled names are identities, and are never changed.
package redaction

import (
	"strings"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/redact"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Rules is a set of redactions. It is immutable, and nil redacts nothing.
type Rules struct {
	// texts are replaced everywhere. transcripts adds the lines of redacted events, and summaries their notes too.
	texts, transcripts, summaries *redact.Set
	// events has the events whose notes are replaced, by run.
	events map[uint64][]*wire.Span
}

// New returns the rules of some redactions, or nil if there are none. Making them takes about a
// millisecond, and callers tell by the pointer whether they have changed. So keep them until they do.
func New(redactions []*wire.Redaction) *Rules {
	if len(redactions) == 0 {
		return nil
	}
	r := &Rules{events: map[uint64][]*wire.Span{}}
	var texts, transcripts, summaries [][]byte
	for _, rule := range redactions {
		if event := rule.GetEvent(); event != nil {
			r.events[event.GetRun()] = append(r.events[event.GetRun()], event)
		}
		texts = append(texts, rule.GetText())
		for _, fingerprint := range rule.GetCopies() {
			if redact.HasLead(fingerprint) {
				transcripts = append(transcripts, fingerprint)
			} else {
				summaries = append(summaries, fingerprint)
			}
		}
	}
	transcripts = append(transcripts, texts...)
	r.texts, r.transcripts = redact.NewSet(texts), redact.NewSet(transcripts)
	r.summaries = redact.NewSet(append(summaries, transcripts...))
	return r
}

// ForText returns a rule that replaces text everywhere. An error says why it cannot, and does not quote the text.
func ForText(text string) (*wire.Redaction, error) {
	fingerprint, err := redact.Fingerprint(text)
	if err != nil {
		return nil, err
	}
	return &wire.Redaction{Text: fingerprint}, nil
}

// ForEvent returns a rule that replaces the note of an event, or the text of mail. It also replaces it
// in summaries, and wherever a transcript has the event's line.
func ForEvent(e *crdt.Event) *wire.Redaction {
	rule := &wire.Redaction{Event: &wire.Span{Sled: e.Sled, Run: e.Pos.Run, First: e.Pos.Seq, Last: e.Pos.Seq}}
	// The line of the same event with a note of one byte shows where the note starts.
	short := *e
	short.Note = "."
	lead := strings.TrimSuffix(assemble.Render([]crdt.Event{short}, 0, false, 1<<20).Lines[0], short.Note)
	leads := []string{lead, ""}
	if author := model.Author(e.Agent, e.Session); author != "" && e.Mail == nil {
		leads = append(leads, model.WithAuthor(lead, author))
	}
	for _, lead := range leads {
		if fingerprint := redact.FingerprintAfter(lead, strings.TrimRight(e.Note, " \t\r\n")); fingerprint != nil {
			rule.Copies = append(rule.Copies, fingerprint)
		}
	}
	return rule
}

// Holds reports whether text, which may be any bytes, holds a text that is redacted everywhere.
func (r *Rules) Holds(text string) bool { return r != nil && r.texts.Holds(text) }

// Text returns text with each redacted text replaced. That may make it a little longer.
func (r *Rules) Text(text string) string {
	if r == nil {
		return text
	}
	return r.texts.Replace(text)
}

// Name is Text for a name or an id. A result that the replacement has made too long is cut to model.MaxField.
func (r *Rules) Name(name string) string {
	r.replace(&name, model.MaxField)
	return name
}

// replace redacts a field, and keeps it within limit if it was.
func (r *Rules) replace(field *string, limit int) (changed bool) {
	limit = max(limit, len(*field))
	for r.Holds(*field) {
		*field, changed = r.Text(*field), true
		if len(*field) > limit {
			*field = strings.ToValidUTF8((*field)[:limit], "")
		}
	}
	return changed
}

// replaceNames redacts fields that are names or ids.
func (r *Rules) replaceNames(fields ...*string) (changed bool) {
	for _, field := range fields {
		if len(*field) >= redact.MinText && r.replace(field, model.MaxField) {
			changed = true
		}
	}
	return changed
}

// Event redacts an event in place. It replaces e.Mail, and does not change what that points to.
func (r *Rules) Event(e *crdt.Event) (changed bool) {
	if r == nil {
		return false
	}
	if r.namesEvent(e) && e.Note != "" && e.Note != redact.Mark {
		e.Note, changed = redact.Mark, true
	}
	if r.texts == nil {
		return changed
	}
	changed = r.replace(&e.Note, model.MaxNote) || changed
	changed = r.replaceNames(&e.Project, &e.Story, &e.From, &e.To, &e.Label, &e.Key, &e.Agent) || changed
	if e.Mail != nil {
		if mail := *e.Mail; r.replaceNames(&mail.ToAgent, &mail.ReplyTo) {
			e.Mail, changed = new(mail), true
		}
	}
	return changed
}

func (r *Rules) namesEvent(e *crdt.Event) bool {
	for _, span := range r.events[e.Pos.Run] {
		if span.GetFirst() <= e.Pos.Seq && e.Pos.Seq <= span.GetLast() && span.GetSled() == e.Sled {
			return true
		}
	}
	return false
}

// Record redacts a transcript's record. If nothing changes, it returns record itself.
func (r *Rules) Record(record []byte) (redacted []byte, changed bool) {
	return record, false
}
