package roster

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// OutboundOnly reports whether m has no address, and so can only dial others.
func (m Member) OutboundOnly() bool { return m.PeerAddress == "" }

// Hub reports whether m is active and can be dialled.
func (m Member) Hub() bool { return m.Active() && !m.OutboundOnly() }

// Hubs returns the hubs, oldest first.
func (v *View) Hubs() []Member {
	return slices.DeleteFunc(slices.Clone(v.Members), func(m Member) bool { return !m.Hub() })
}

// checkCanInvite fails on a node that the holder of its invite could not dial.
func (v *View) checkCanInvite() error {
	if v.Self.Ephemeral {
		return fault.New(codes.FailedPrecondition,
			"sled %q is ephemeral, so its invites would not last: make the invite on %s", v.Self.Name, v.FirstHome())
	}
	if !v.Self.OutboundOnly() {
		return nil
	}
	var names []string
	for _, m := range v.Hubs() {
		names = append(names, m.Name)
	}
	advice := "start it with --no-outbound-only first"
	if len(names) > 0 {
		advice = "make the invite on " + strings.Join(names, " or ")
	}
	return fault.New(codes.FailedPrecondition,
		"sled %q is outbound-only, so no newcomer could dial it: %s", v.Self.Name, advice)
}

// CheckRole must succeed before a member starts with this address, which is empty if it is to be
// outbound-only. If that is a change, it also records what the change needs.
//
// The first home must stay where it is. Members hear of a change at different times, and two of
// them would otherwise give out the same new sessions.
func (r *Roster) CheckRole(peer string) error {
	return r.Edit(func(v *View, edits Edits) error {
		if v.Self.OutboundOnly() == (peer == "") || len(v.Peers()) == 0 {
			return nil
		}
		doc, err := Edits{fieldAddress + v.Self.ID: r.ownAddress(v, peer, "")}.apply(v.Doc, r.writer)
		if err != nil {
			return err
		}
		next := r.newView(r.id, doc)
		switch first := v.FirstHome(); {
		case peer == "" && first == v.Self.Name:
			return fault.New(codes.FailedPrecondition, "sled %q is the first home, which others must be able to dial: "+
				"start it without --outbound-only, and move that with `sledctl first-home NAME`", first)
		case peer == "":
			return edits.useFeatures(next, []feature.Name{feature.OutboundOnly}, nil)
		case next.FirstHome() != first && len(v.Hubs()) > 0:
			return fault.New(codes.FailedPrecondition, "as a hub, sled %q would take the place of the first home, %q: "+
				"retire it on another member while it runs outbound-only, and join it again as a hub",
				v.Self.Name, first)
		}
		return nil
	})
}

// featuresNeeded returns the features that a cluster must use if it adopts the applicant.
func featuresNeeded(req *wire.AdoptRequest) []feature.Name {
	needed := slices.Clone(req.GetFeaturesInUse())
	if req.GetAddress().GetPeer() == "" {
		needed = append(needed, feature.OutboundOnly)
	}
	if req.GetEphemeral() {
		needed = append(needed, feature.Ephemeral, feature.Pruning)
	}
	slices.Sort(needed)
	return slices.Compact(needed)
}
