package transcript

import (
	"cmp"
	"slices"

	"github.com/sledmesh/sledmesh/internal/prompt/cachewatch"
)

// Request is the fingerprint of a request that was built: a hash for each of its items. A record
// holds only what is new since the same model's last request.
type Request struct {
	cachewatch.Key
	// Kept is how many hashes at the start are the same as the last request's. Hashes holds the
	// rest, at 4 bytes each.
	Kept   int    `json:"kept,omitempty"`
	Hashes []byte `json:"hashes,omitempty"`
	// Difference names the first item that the last request had and this one does not.
	Difference string `json:"difference,omitempty"`
	// Tokens is the request's size as counted here, before it is scaled to the model's tokens.
	Tokens int `json:"tokens"`
	// Window and Reserve are what it was built to fit.
	Window  int `json:"window,omitempty"`
	Reserve int `json:"reserve,omitempty"`
	// Cursor, if set, says how far the conversation has now been told of events.
	Cursor string `json:"cursor,omitempty"`
}

// Usage is a reported response, with the monitor's state after it.
type Usage struct {
	cachewatch.Key
	cachewatch.Usage
	ID    string           `json:"id,omitempty"`
	Watch cachewatch.State `json:"watch"`
	// UnixMilli is when the response came, and Verdict what the monitor made of it.
	UnixMilli int64              `json:"time,omitempty"`
	Verdict   cachewatch.Verdict `json:"verdict"`
	// Step is set if the caller built the request, and reported it too.
	Step *cachewatch.Step `json:"step,omitempty"`
}

// Model is what a session knows of its requests to one model.
type Model struct {
	cachewatch.Key
	// Hashes, Tokens, Window and Reserve describe the last request, as in Request.
	Hashes  []byte `json:"hashes,omitempty"`
	Tokens  int    `json:"tokens,omitempty"`
	Window  int    `json:"window,omitempty"`
	Reserve int    `json:"reserve,omitempty"`
	// AwaitsUsage says that the response to the last request has not been reported yet.
	// ReportedBuiltHere says that the last reported response was to a request built here.
	// Difference names the first change of prefix since that report, if there was one.
	AwaitsUsage       bool   `json:"fresh,omitempty"`
	ReportedBuiltHere bool   `json:"known,omitempty"`
	Difference        string `json:"difference,omitempty"`
	// Counted and Reported are the size of one request as counted here and by the provider.
	Counted  int `json:"counted,omitempty"`
	Reported int `json:"reported,omitempty"`
	// Compacted says that there was a compaction after the last request. CountOutdated says that
	// there was one after the request that Counted measures.
	Compacted     bool `json:"compacted,omitempty"`
	CountOutdated bool `json:"stale,omitempty"`
}

// Model returns what is known of the requests to a model.
func (s *State) Model(key cachewatch.Key) Model {
	if i := slices.IndexFunc(s.Models, func(m Model) bool { return m.Key == key }); i >= 0 {
		return s.Models[i]
	}
	return Model{Key: key}
}

func (s *State) setModel(m Model) {
	others := slices.DeleteFunc(slices.Clone(s.Models), func(o Model) bool { return o.Key == m.Key })
	s.Models = appendBounded(others, m, cachewatch.MaxModels)
}

func (w *Window) applyRequest(r *Request) {
	m := w.Model(r.Key)
	if m.Compacted {
		// A response to a request from before the compaction may have reported the old prefix
		// as cached again.
		w.Watch = w.Watch.Compacted()
	}
	m.Hashes = slices.Concat(m.Hashes[:min(4*r.Kept, len(m.Hashes))], r.Hashes)
	m.Window = r.Window
	m.Reserve = r.Reserve
	m.Tokens = r.Tokens
	m.AwaitsUsage = true
	m.Compacted = false
	m.Difference = cmp.Or(m.Difference, r.Difference)
	w.setModel(m)
	w.Sent = w.Messages
	if r.Cursor != "" {
		w.Cursor = r.Cursor
		w.Retell = Retell{}
	}
	w.Opening = min(w.Opening, w.Messages)
	if !w.AwaitsResults() {
		w.Sealed = w.Messages
	}
}

func (w *Window) applyUsage(u *Usage) {
	if u.Watch.Run != w.Watch.Run {
		w.Threads = nil
	}
	w.Watch = u.Watch
	if u.ID != "" {
		w.Responses = appendBounded(w.Responses, u.ID, maxReceipts)
	}
	if u.Step != nil {
		w.Threads = w.Threads.Apply(u.Step)
	} else if m := w.Model(u.Key); u.Total() > 0 && m.Hashes != nil {
		if m.AwaitsUsage && u.PromptTokens() > 0 {
			m.Counted = m.Tokens
			m.Reported = u.PromptTokens()
			m.CountOutdated = m.Compacted
		}
		m.ReportedBuiltHere = m.AwaitsUsage
		m.AwaitsUsage = false
		m.Difference = ""
		w.setModel(m)
	}
}
