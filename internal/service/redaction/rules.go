// Package redaction says what the cluster's redactions mean for each kind of value. A redaction is a
// standing rule that holds fingerprints, and never the text. Every member gets the same result from
// the same value and rules, and applying them again changes nothing more.
//
// Session ids, persona names and sled names are identities, and are never changed.
package redaction

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/redact"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Rules is a set of redactions. It is immutable, and nil redacts nothing.
type Rules struct {
	// texts are replaced everywhere. transcripts adds the lines of redacted events, and in summaries their
	// notes and the long words of texts.
	texts       *redact.Set
	transcripts *transcript.Redactor
	// events has the events whose notes are replaced, by run.
	events map[uint64][]*wire.Span
}

// Source gives the rules in force: the same pointer, until there is a new redaction. A nil Source has none.
type Source func() *Rules

// Rules returns the rules in force.
func (s Source) Rules() *Rules {
	if s == nil {
		return nil
	}
	return s()
}

// New returns the rules of some redactions, or nil if there are none. Making them takes about a
// millisecond, and callers tell by the pointer whether they have changed. So keep them until they do.
func New(redactions []*wire.Redaction) *Rules {
	if len(redactions) == 0 {
		return nil
	}
	r := &Rules{events: map[uint64][]*wire.Span{}}
	var texts, transcripts, summaries, lineStarts [][]byte
	for _, rule := range redactions {
		if event := rule.GetEvent(); event != nil {
			r.events[event.GetRun()] = append(r.events[event.GetRun()], event)
		}
		texts, lineStarts = append(texts, rule.GetText()), append(lineStarts, rule.GetLineStart())
		for _, fingerprint := range rule.GetCopies() {
			if redact.HasLead(fingerprint) {
				transcripts = append(transcripts, fingerprint)
			} else {
				summaries = append(summaries, fingerprint)
			}
		}
	}
	transcripts = append(transcripts, texts...)
	r.texts = redact.NewSet(texts)
	r.transcripts = &transcript.Redactor{
		Texts: redact.NewSet(transcripts), Summaries: redact.NewSet(append(summaries, transcripts...)),
		LineStarts: redact.NewSet(lineStarts),
	}
	return r
}

// ForText returns a rule that replaces text everywhere, and its long words in summaries. An error says why
// it cannot, and does not quote the text.
func ForText(text string) (*wire.Redaction, error) {
	fingerprint, err := redact.Fingerprint(text)
	if err != nil {
		return nil, err
	}
	return &wire.Redaction{Text: fingerprint, Copies: longWordsOf(text)}, nil
}

// longWord matches what may be a key by itself. A summary lists such values apart from the text around them.
var longWord = regexp.MustCompile(`[\w+/-]{20,}`)

// maxLongWords is enough for the lines of a private key of 8,192 bits.
const maxLongWords = 128

// longWordsOf returns the fingerprints of the long words of a text that has more than one word.
func longWordsOf(text string) (fingerprints [][]byte) {
	for _, word := range longWord.FindAllString(text, maxLongWords) {
		if word != strings.TrimSpace(text) {
			fingerprints = append(fingerprints, redact.FingerprintAfter("", word))
		}
	}
	return fingerprints
}

// ForEvent returns a rule that replaces the note of an event, or the text of mail. It also replaces it
// in summaries, and wherever a transcript has the event's line.
func ForEvent(e *crdt.Event) *wire.Redaction {
	rule := &wire.Redaction{Event: &wire.Span{Sled: e.Sled, Run: e.Pos.Run, First: e.Pos.Seq, Last: e.Pos.Seq}}
	if strings.TrimSpace(e.Note) == "" || e.Note == redact.Mark {
		return rule
	}
	short := *e
	short.Note = "." // its line shows where the note starts
	lead, line := strings.TrimSuffix(lineOf(&short), short.Note), lineOf(e)
	copies := [][2]string{{lead, e.Note}, {"", strings.TrimSpace(e.Note)}}
	if author := model.Author(e.Agent, e.Session); author != "" && e.Mail == nil {
		copies = append(copies, [2]string{model.WithAuthor(lead, author), e.Note})
	}
	if clipped := compact.EventLine(line); clipped != line {
		kept := 0
		for kept < min(len(lead), len(clipped)) && lead[kept] == clipped[kept] {
			kept++
		}
		copies = append(copies, [2]string{clipped[:kept], clipped[kept:]})
	}
	rule.LineStart = redact.FingerprintAfter(lead, fmt.Sprintf("%.6s", strings.TrimSpace(e.Note)))
	for _, c := range copies {
		if fingerprint := redact.FingerprintAfter(c[0], c[1]); fingerprint != nil {
			rule.Copies = append(rule.Copies, fingerprint)
		}
	}
	return rule
}

func lineOf(e *crdt.Event) string {
	return assemble.Render([]crdt.Event{*e}, 0, false, math.MaxInt32).Lines[0]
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

// Presence redacts an agent's report in place.
func (r *Rules) Presence(p *wire.Presence) (changed bool) {
	return r.replaceNames(&p.Name, &p.Tool, &p.Repository, &p.Branch)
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
	return r.Transcripts().Record(record)
}

// Transcripts returns what Record applies. It is nil if r is.
func (r *Rules) Transcripts() *transcript.Redactor {
	if r == nil {
		return nil
	}
	return r.transcripts
}
