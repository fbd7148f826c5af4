package roster

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Every change of the roster costs each member the whole of it, and a cluster sees thousands of ephemeral
// members come and go. So their fields are prunable, and are deleted some time after their retirement.
//
// A session may still name such a member as its home. An entity under entity.LeftKey therefore says that
// the name is gone. Entities stay on disk, and only those that differ are exchanged.

// fieldForgotten counts the retirements that have been deleted.
const fieldForgotten = "forgotten"

// adoptionFields are the prefixes of all the fields that belong to one adoption.
var adoptionFields = []string{fieldMember, fieldAddress, fieldRetired, fieldDismissed}

// adoptionOf returns the id of the adoption that a field belongs to, if any.
func adoptionOf(field string) (id string, ok bool) {
	for _, prefix := range adoptionFields {
		if id, ok := strings.CutPrefix(field, prefix); ok {
			return id, true
		}
	}
	return "", false
}

// isEphemeral reports whether a field belongs to an ephemeral adoption, which is in doc or among the edits.
func (e Edits) isEphemeral(doc crdt.Doc, field string) bool {
	id, ok := adoptionOf(field)
	if !ok {
		return false
	}
	if a, adopted := e[fieldMember+id].(*wire.Adoption); adopted {
		return a.GetEphemeral()
	}
	var a wire.Adoption
	record, held := doc.Get(fieldMember + id)
	return !held || proto.Unmarshal([]byte(record), &a) == nil && a.GetEphemeral()
}

// forgets reports whether the cluster deletes adoptions.
func (v *View) forgets() bool { return slices.Contains(v.FeaturesInUse, feature.Ephemeral) }

// hasForgotten reports whether v lacks a field of old because it has forgotten an ephemeral member.
func (v *View) hasForgotten(old *View, field string) bool {
	id, _ := adoptionOf(field)
	_, stillListed := v.Doc.Get(fieldMember + id)
	_, wasHeld := old.Doc.Get(field)
	return v.forgets() && wasHeld && !stillListed && Edits{}.isEphemeral(old.Doc, field)
}

func (v *View) forgottenRetirements() uint64 {
	var count wrapperspb.UInt64Value
	v.read(fieldForgotten, &count)
	return count.GetValue()
}

// hasLeft reports whether an ephemeral member that the roster has forgotten had this name.
func (v *View) hasLeft(name string) bool {
	if !v.forgets() {
		return false
	}
	st, err := v.store.Peek(entity.LeftKey(name))
	return err == nil && st.Exists
}

// Departed returns the ephemeral members that are retired, in the order of their retirement.
func (v *View) Departed() []Member {
	departed := slices.DeleteFunc(slices.Clone(v.Members), func(m Member) bool { return m.Active() || !m.Ephemeral })
	slices.SortStableFunc(departed, func(a, b Member) int {
		return cmp.Compare(a.Retirement.GetNumber(), b.Retirement.GetNumber())
	})
	return departed
}

// Forget deletes some of the departed members. The caller must have written their entity.LeftKey.
func (r *Roster) Forget(members []Member) error {
	return r.Edit(func(v *View, edits Edits) error {
		count := v.forgottenRetirements()
		for _, m := range v.Departed() {
			if slices.ContainsFunc(members, func(other Member) bool { return other.ID == m.ID }) {
				count++
				for _, prefix := range adoptionFields {
					edits[prefix+m.ID] = nil
				}
			}
		}
		edits[fieldForgotten] = wrapperspb.UInt64(count)
		// A field that was written elsewhere while its member was being forgotten has outlived it.
		for field := range v.Doc.Fields("") {
			id, ofAdoption := adoptionOf(field)
			if _, listed := v.Doc.Get(fieldMember + id); ofAdoption && !listed {
				edits[field] = nil
			}
		}
		return v.CheckActive()
	})
}
