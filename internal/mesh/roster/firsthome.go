package roster

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// fieldFirstHome holds the id of the adoption that an operator has made the first home. It names no
// key, so a member that is retired and comes back is not the first home again.
const fieldFirstHome = "first-home"

// FirstHome names the member that serves the sessions which have no other home. That is the one that
// an operator chose, while it is active, and otherwise the longest-adopted one that can do the job.
func (v *View) FirstHome() string { return v.firstHome }

func (v *View) findFirstHome() string {
	var chosen wrapperspb.StringValue
	v.read(fieldFirstHome, &chosen)
	for _, m := range slices.Concat(v.Members, v.duplicates) {
		if m.ID == chosen.GetValue() && m.checkFirstHome() == nil {
			return m.Name
		}
	}
	for _, m := range v.Members {
		if m.checkFirstHome() == nil {
			return m.Name
		}
	}
	if i := slices.IndexFunc(v.Members, Member.Active); i >= 0 {
		return v.Members[i].Name
	}
	return ""
}

// checkFirstHome says why m should not be the first home.
func (m Member) checkFirstHome() error {
	why := ""
	switch {
	case !m.Active():
		why = "it is retired"
	case m.OutboundOnly():
		why = "it is outbound-only"
	case m.Ephemeral:
		why = "it is ephemeral"
	default:
		return nil
	}
	return fault.New(codes.FailedPrecondition, "sled %q cannot be the first home: %s", m.Name, why)
}

// CheckFirstHome fails unless the member with a name can be made the first home.
func (v *View) CheckFirstHome(name string) error {
	m, ok := v.Named(name)
	if !ok {
		return v.NotFound(name)
	}
	if err := v.CheckActive(); err != nil {
		return err
	}
	return m.checkFirstHome()
}

// MoveFirstHome records that the first home, which must be from, is now to. To keep two members from
// serving one session, only from may call it, once to holds all its sessions.
func (r *Roster) MoveFirstHome(from, to string) error {
	return r.Edit(func(v *View, edits Edits) error {
		if v.FirstHome() != from {
			return fault.New(codes.Aborted, "the first home has just moved to %q: try again", v.FirstHome())
		}
		m, _ := v.Named(to)
		edits[fieldFirstHome] = wrapperspb.String(m.ID)
		return v.CheckFirstHome(to)
	})
}
