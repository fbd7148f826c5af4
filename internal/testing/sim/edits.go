package sim

import (
	"context"
	"fmt"
	"math/rand/v2"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// settingsSession is a session that nobody reads, so that its scope can change freely.
const settingsSession = "settings"

func (w *world) recordEdit(e *edit, m *machine) {
	w.locked(func() { w.history.edits = append(w.history.edits, e) })
	w.logf("%s %s %s on %v: %v", e.what, e.session, e.value, m, e.outcome)
}

// deleteSession now and then deletes a session that others are reading.
func (w *world) deleteSession(rng *rand.Rand, name string) {
	if !chance(rng, 25) {
		return
	}
	m := w.anyNode(rng)
	e := &edit{what: "delete", session: name}
	e.outcome = w.callMember(m, longTimeout, func(ctx context.Context, p *process) error {
		if err := p.Sessions.Delete(ctx, name); err != nil {
			return err
		}
		stored, err := p.storedPosition(name)
		e.generation = stored.Generation
		return err
	})
	w.recordEdit(e, m)
}

// changeSetting now and then gives the persona or the scope of settingsSession a new value.
func (w *world) changeSetting(rng *rand.Rand) {
	if !chance(rng, 20) {
		return
	}
	m := w.anyNode(rng)
	e := &edit{what: oneOf(rng, "persona", "scope"), session: settingsSession}
	e.value = fmt.Sprintf("sleds:v%d", rng.Uint32())
	settings := &pb.SessionSettings{Persona: e.value}
	if e.what == "scope" {
		settings = &pb.SessionSettings{Scope: e.value}
	}
	e.outcome = w.callMember(m, longTimeout, func(ctx context.Context, p *process) error {
		_, err := p.Sessions.Update(ctx, &pb.UpdateSessionRequest{Session: e.session, Settings: settings})
		return err
	})
	w.recordEdit(e, m)
}
