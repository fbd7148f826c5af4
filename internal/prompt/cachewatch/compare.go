package cachewatch

import (
	"bytes"
	"fmt"
)

// The places where two requests can differ, apart from a message.
const (
	AtTools      = "the tools"
	AtSystem     = "the system prompt"
	AtParameters = "the thinking or tool_choice parameters"
	AtRoutingKey = "the routing key"
	AtEnd        = "its end, which comes sooner"
)

// Comparison says how a request differs from the one before it. The zero Comparison says that
// this is not known.
type Comparison struct {
	// Compared says that both requests are known. Difference then names the first place where they
	// differ, or is empty if the later one only extends the earlier.
	Compared   bool
	Difference string

	// detail says more about the difference.
	detail string
	// dropped is the share of the earlier request that the later one does not send again.
	dropped float64
	// repeated says that the earlier request already differed from the one before it.
	repeated bool
}

// match is a request laid beside the last one of a thread.
type match struct {
	old                     *Thread
	r                       *Request
	tools, system, messages overlap
}

func newMatch(old *Thread, r *Request) match {
	return match{
		old: old, r: r, tools: old.Tools.overlap(r.Tools), system: old.System.overlap(r.System),
		messages: old.Messages.overlap(r.Messages),
	}
}

func (m match) sameTools() bool  { return bytes.Equal(m.old.Tools, m.r.Tools) }
func (m match) sameSystem() bool { return bytes.Equal(m.old.System, m.r.System) }

func (m match) similarSystem() bool {
	return m.old.Undated == m.r.Undated || 2*m.system.foundSize >= max(m.old.System.size(), m.r.System.size())
}

// edited returns the size of the first message that differs, if it was changed in place: the
// conversation has grown by a turn, and has a message of nearly that size there.
func (m match) edited() int {
	i := m.messages.same
	if i == m.old.Messages.len() || m.r.Messages.len() < m.old.Messages.len()+2 {
		return 0
	}
	before, after := int(m.old.Messages.at(i).size), int(m.r.Messages.at(i).size)
	if 20*max(before-after, after-before) > before {
		return 0
	}
	return before
}

// continues reports whether the request has at least half of the thread's messages.
func (m match) continues() bool {
	found := m.messages.found + min(m.edited(), 1)
	return found > 0 && 2*found >= m.old.Messages.len()
}

// related reports whether the request comes from the loop that sent the thread's. A request for a
// title or a summary may repeat the messages, but it brings its own system prompt and parameters,
// and seldom the tools.
func (m match) related() bool {
	sameParameters := m.old.Sampling == m.r.Sampling && m.old.Steering == m.r.Steering
	switch {
	case m.sameTools() && m.similarSystem():
		return true
	case !m.continues():
		return false
	case len(m.old.Tools) > 0 && len(m.r.Tools) == 0:
		return sameParameters && m.similarSystem()
	}
	return sameParameters || m.similarSystem() || m.sameTools() && len(m.r.Tools) > 0
}

// score is higher for the thread that the request repeats more of, above all at its start.
func (m match) score() int {
	n := m.tools.foundSize + m.system.foundSize + m.messages.foundSize + m.tools.sameSize
	if m.sameTools() {
		n += m.system.sameSize
		if m.sameSystem() {
			n += m.messages.sameSize
		}
	}
	return n
}

// branches reports whether the request takes back only what the thread's last one had added, and so
// extends the one before that. This is what follows a retry, or a request for a suggestion.
func (m match) branches() bool {
	return m.old.Extended > 0 && m.messages.same >= m.old.Extended && m.messages.found == m.messages.same
}

func (m match) comparison() Comparison {
	head := m.old.Tools.size() + m.old.System.size()
	whole := head + m.old.Messages.size()
	c := Comparison{
		Compared: true, repeated: m.old.Changed,
		dropped: 1 - float64(min(head+m.messages.foundSize+m.edited(), whole))/float64(max(whole, 1)),
	}
	switch {
	case !m.sameTools():
		c.Difference, c.detail = AtTools, m.toolsDetail()
	case !m.sameSystem():
		c.Difference, c.detail = AtSystem, fmt.Sprintf(", in line %d", m.system.same+1)
		if m.old.Undated == m.r.Undated {
			c.detail += ", where only numbers or dates changed; " +
				"move the time, or whatever else changes, from the system prompt to the newest message"
		}
	case !m.continues():
		c.dropped = 1 // a new conversation, which may find its start in the cache but need not
	case m.old.Steering != m.r.Steering:
		c.Difference = AtParameters
	case m.messages.same < m.old.Messages.len() && !m.branches():
		c.Difference = AtEnd
		if m.messages.same < m.r.Messages.len() {
			c.Difference = fmt.Sprintf("message %d", m.r.leading+m.messages.same+1)
		}
	case m.old.Routing != m.r.Routing:
		c.Difference = AtRoutingKey
	}
	return c
}

func (m match) toolsDetail() string {
	before, after := m.old.Tools.len(), m.r.Tools.len()
	switch {
	case before != after:
		return fmt.Sprintf(", which changed from %d to %d in number", before, after)
	case m.tools.found == before:
		return ", which changed their order"
	}
	return fmt.Sprintf(", of which number %d changed", m.tools.same+1)
}
