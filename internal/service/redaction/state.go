package redaction

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// State redacts an entity in place, and does not change what its fields point to. After an error it is unchanged.
//
// A redacted copy merges with one that is not, in either direction, so a member need not know a rule to
// take what that rule has changed.
func (r *Rules) State(st *entity.State) (changed bool, err error) {
	if r == nil || r.texts == nil {
		return false, nil
	}
	before := *st
	st.Claims = r.claims(st.Claims)
	st.Last = r.receipt(st.Last)
	if slices.ContainsFunc(st.Receipts, func(x *wire.Receipt) bool { return r.Holds(x.GetRequestId()) }) {
		st.Receipts, changed = nil, true
		for _, receipt := range before.Receipts {
			st.AddReceipts(r.receipt(receipt))
		}
	}
	return changed || st.Claims != before.Claims || st.Last != before.Last, nil
}

func (r *Rules) receipt(receipt *wire.Receipt) *wire.Receipt {
	if r.Holds(receipt.GetRequestId()) {
		receipt = proto.CloneOf(receipt)
		r.replaceNames(&receipt.RequestId)
	}
	return receipt
}

// claims returns table itself if nothing in it changes. The claims keep their versions.
func (r *Rules) claims(table *wire.Claims) *wire.Claims {
	redacted := table
	for i, c := range table.GetClaims() {
		if !slices.ContainsFunc(textsOf(c), func(field *string) bool { return r.Holds(*field) }) {
			continue
		}
		if redacted == table {
			redacted = proto.CloneOf(table)
		}
		r.replaceNames(textsOf(redacted.GetClaims()[i])...)
	}
	return redacted
}

func textsOf(c *wire.Claim) []*string {
	fields := []*string{&c.Agent, &c.Project, &c.Story, &c.Repository, &c.RequestId}
	for i := range c.GetPaths() {
		fields = append(fields, &c.Paths[i])
	}
	return fields
}
