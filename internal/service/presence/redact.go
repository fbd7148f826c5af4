package presence

import "github.com/sledmesh/sledmesh/internal/service/redaction"

func (id Identity) redacted(rules *redaction.Rules) Identity {
	for _, field := range []*string{&id.Name, &id.Tool, &id.Repository, &id.Branch} {
		*field = rules.Name(*field)
	}
	return id
}

// lockToRead takes the read lock, once the reports are redacted by the rules in force.
func (r *Registry) lockToRead() {
	r.mu.RLock()
	if r.redactedBy != r.Redactions.Rules() {
		r.mu.RUnlock()
		r.mu.Lock()
		r.applyRedactions()
		r.mu.Unlock()
		r.mu.RLock()
	}
}

// applyRedactions redacts the reports in memory if the rules have changed, and returns the rules. Each member
// does that for itself, so nothing is sent. The store redacts those on disk. The caller holds r.mu.
func (r *Registry) applyRedactions() *redaction.Rules {
	rules := r.Redactions.Rules()
	if rules == r.redactedBy {
		return rules
	}
	r.redactedBy = rules
	copies := map[*Agent]*Agent{}
	redacted := func(a *Agent) *Agent {
		if copies[a] == nil {
			copies[a] = new(*a)
			copies[a].Identity = a.redacted(rules)
		}
		return copies[a]
	}
	for session, a := range r.bySession {
		r.bySession[session] = redacted(a)
	}
	for _, list := range [][]*Agent{r.own, r.arrivals} {
		for i, a := range list {
			list[i] = redacted(a)
		}
	}
	return rules
}
