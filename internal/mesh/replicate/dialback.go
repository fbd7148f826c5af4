package replicate

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// Repair only pulls. A node that the others cannot dial still reaches them, and so looks healthy
// to itself, while nobody fetches what it holds. So the answer to a hello says whether the
// callee's own calls to the caller fail.

// dialBackGrace is how long a member may take to dial back, as it has to after a restart or a partition.
const dialBackGrace = 2*helloTimeout + busyInterval

// dialBack is what a member has said of its calls to this node, while they fail.
type dialBack struct {
	why string
	// since and until are the first and the last answer that said so.
	since, until time.Time
}

// problem says why the member cannot dial this node, once that has outlasted the grace.
func (d dialBack) problem() string {
	if d.until.Sub(d.since) < dialBackGrace {
		return ""
	}
	return d.why
}

// dialError says why this node's calls to the member fail, or is empty.
func (l *link) dialError() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.health != down || l.kind != hubToHub {
		return ""
	}
	return strings.ToValidUTF8(cmp.Or(l.problem, "no answer"), "?")
}

// noteDialBack records the member's answer to a hello. A nil one stands for a hello from the
// member, which shows that it can dial.
func (l *link) noteDialBack(theirs *wire.Status) {
	l.mu.Lock()
	before, name := l.dialBack.problem(), l.member.Name
	next := dialBack{}
	if why := theirs.GetDialError(); why != "" {
		now := time.Now()
		next = dialBack{why: fmt.Sprintf("%.300s", why), since: cmp.Or(l.dialBack.since, now), until: now}
	}
	l.dialBack = next
	l.mu.Unlock()
	if (before == "") == (next.problem() == "") {
		return
	}
	l.r.changed.Fire()
	if before == "" {
		l.r.Logger.Warn("a sled cannot dial this node: open its peer port, or correct --advertise",
			"sled", name, "cause", next.why)
	}
}

// doubtsDialBack reports whether another hello is needed to tell a slow dial from a failing one.
func (l *link) doubtsDialBack() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dialBack.why != "" && l.dialBack.problem() == ""
}
