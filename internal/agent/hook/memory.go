package hook

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/agent"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// sameStartWithin is how close two starts of one conversation must be to count as one start,
	// which several hooks have been told of. Any other call between them makes them two.
	sameStartWithin = 2 * time.Second
	// rememberedEvents is enough for several full blocks.
	rememberedEvents = 500
	// A scope is forgotten when its hook has missed this many prompts.
	forgetAfterPrompts = 3
)

// memory is what one call of a session's hook leaves for the next.
type memory struct {
	// Warned says that the person has been told of a failure, and nothing has worked since.
	Warned bool `json:"warned"`
	// Uncommitted is the cursor of a block that was printed and has not been marked as told.
	Uncommitted string `json:"uncommitted"`
	// Readers has an entry for each scope with which a hook runs in this session. Usually there is one.
	Readers map[string]*reader `json:"readers"`
	// Recorded is the list of scopes that the session was last given, for "sledctl session list" to show.
	Recorded []string `json:"recorded"`
	// Printed identifies the latest events that were printed, so that a hook with another scope leaves them out.
	Printed []string `json:"printed"`
	// Mail holds the ids of the latest messages that were printed. Unlike Printed, it outlasts a compaction.
	Mail []string `json:"mail"`
	// Name is the agent's name, and Introduced says that the conversation holds the line that gives it.
	Name       string `json:"name"`
	Introduced bool   `json:"introduced"`
	// HistoryLost is when the conversation was cleared or compacted, if only starts have come since.
	HistoryLost time.Time `json:"history_lost"`
	// ToldCatchingUp says that the conversation has been told that the node is catching up, and that still holds.
	ToldCatchingUp bool `json:"told_catching_up"`
	// BornHere says that the conversation began on this machine, and has not been resumed since.
	BornHere bool `json:"born_here"`
	// Transcript is used only for Gemini CLI.
	Transcript transcriptWatch `json:"transcript"`
}

// decode reads a file. Printed is most of it, and gjson reads that several times as fast.
func (m *memory) decode(data []byte) {
	printed := gjson.GetBytes(data, "printed")
	if printed.IsArray() {
		data = slices.Concat(data[:printed.Index], []byte("[]"), data[printed.Index+len(printed.Raw):])
	}
	if json.Unmarshal(data, m) == nil && printed.IsArray() {
		printed.ForEach(func(_, id gjson.Result) bool {
			m.Printed = append(m.Printed, id.Str)
			return true
		})
	}
}

// reader is the state of the hooks that have one scope.
type reader struct {
	// Cursor is how far they have read. It is used only while the session has several readers,
	// because then the session's marks have also passed the events that only the others skipped.
	Cursor string `json:"cursor"`
	// OwesSnapshot says that the conversation has lost its history, and has not been given the stories' stages since.
	OwesSnapshot bool `json:"owes_snapshot"`
	// Overran says that the backlog could not be read in time, so the next call skips it with a snapshot.
	Overran bool `json:"overran"`
	// ToldExpired is the count of expired events that another reader of the same sleds has printed
	// since this one last ran.
	ToldExpired uint32 `json:"told_expired"`
	// Missed counts the prompts that other readers have answered since this one last ran.
	Missed int `json:"missed"`
}

// notice records that a hook with a scope is running, and whether the conversation has lost its history.
func (m *memory) notice(a agent.Agent, in input, scope string, started time.Time) {
	if m.Readers[scope] == nil {
		m.Readers[scope] = &reader{}
	}
	m.Readers[scope].Missed = 0

	lost := in.Event == a.Events.Compact
	if in.Event == a.Events.Start && (in.Source == "compact" || in.Source == "clear") {
		noticedByAnotherHook := m.HistoryLost.After(started.Add(-sameStartWithin)) && !m.HistoryLost.After(time.Now())
		lost = !noticedByAnotherHook
	}
	if a.Name == agent.Gemini && m.Transcript.lostEvents(in.Transcript) {
		lost = true
	}
	if lost {
		m.HistoryLost = time.Now()
		m.Printed = nil
		m.Introduced = false
		for _, r := range m.Readers {
			r.OwesSnapshot = true
		}
	}
	if in.Event != a.Events.Start {
		m.HistoryLost = time.Time{}
	}
}

// noteBirth records whether the conversation is known to have begun here. One that is resumed may
// have been running on another machine, and so may one whose start no hook has seen.
func (m *memory) noteBirth(in input, files stateDir) {
	firstCall := len(m.Readers) == 0
	switch {
	case in.fromSubagent():
		m.BornHere = files.load(in.Conversation).BornHere
	case in.Source == "resume":
		m.BornHere = false
	case in.Source == "startup", in.Source == "clear": // A cleared conversation gets a new id.
		m.BornHere = m.BornHere || firstCall
	}
}

// isNew reports whether no node can have served the session yet.
func (m *memory) isNew() bool {
	for _, r := range m.Readers {
		if r.Cursor != "" {
			return false
		}
	}
	return m.BornHere
}

// forgetIdleReaders is called when a reader has answered a prompt. It forgets the scopes of hooks
// that have been removed or changed.
func (m *memory) forgetIdleReaders(active *reader) {
	// At one prompt, a reader can be passed by each of the others.
	limit := forgetAfterPrompts * (len(m.Readers) - 1)
	for scope, r := range m.Readers {
		if r != active {
			r.Missed++
		}
		if r.Missed > limit {
			delete(m.Readers, scope)
		}
	}
}

// scopes returns the readers' scopes, or nil if the only reader uses the session's own.
func (m *memory) scopes() []string {
	if len(m.Readers) == 1 && m.Readers[""] != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(m.Readers))
}

// rememberName ignores "", which means that the node did not say.
func (m *memory) rememberName(name string) {
	if name != "" && name != m.Name {
		m.Name, m.Introduced = name, false
	}
}

func (m *memory) rememberPrinted(events []*pb.Event) {
	for _, e := range events {
		if isMail(e) {
			m.Mail = append(m.Mail, eventID(e))
		} else {
			m.Printed = append(m.Printed, eventID(e))
		}
	}
	m.Mail = m.Mail[max(len(m.Mail)-rememberedEvents, 0):]
	m.Printed = m.Printed[max(len(m.Printed)-rememberedEvents, 0):]
}
