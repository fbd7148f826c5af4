package roster

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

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

// checkCanInvite fails on an outbound-only node, which the holder of its invite could not dial.
func (v *View) checkCanInvite() error {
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
