package roster

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// These fields are never deleted.
const (
	fieldPolicy    = "policy/"    // the name of one limit -> a wire.Policy with only that
	fieldRedaction = "redaction/" // its id -> wire.Redaction
)

// Policy returns the retention policy, which must not be changed.
func (v *View) Policy() *wire.Policy { return v.policy }

func (v *View) readPolicy() *wire.Policy {
	policy := &wire.Policy{}
	for _, limit := range readAll[wire.Policy](v, fieldPolicy) {
		proto.Merge(policy, limit)
	}
	return policy
}

// SetPolicy stores the limits of a policy that differ from those of v. So concurrent changes of different
// limits all survive.
func (e Edits) SetPolicy(v *View, policy *wire.Policy) {
	old, next := v.Policy().ProtoReflect(), policy.ProtoReflect()
	fields := next.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); !old.Get(field).Equal(next.Get(field)) {
			limit := &wire.Policy{}
			limit.ProtoReflect().Set(field, next.Get(field))
			e[fieldPolicy+string(field.Name())] = limit
		}
	}
}

// RedactionID names a redaction.
func RedactionID(r *wire.Redaction) string { return shortHash(wire.Encode(r)) }

// Redactions returns every redaction, oldest first.
func (v *View) Redactions() []*wire.Redaction {
	all := readAll[wire.Redaction](v, fieldRedaction)
	slices.SortStableFunc(all, func(a, b *wire.Redaction) int {
		return cmp.Compare(a.GetUnixNanos(), b.GetUnixNanos())
	})
	return all
}

// RedactionsDigest is equal for rosters that have the same redactions. It is 0 if there are none.
func (v *View) RedactionsDigest() uint64 { return v.redactionsDigest }

func (v *View) digestRedactions() (digest uint64) {
	for id := range v.Doc.Fields(fieldRedaction) {
		digest ^= xxhash.Sum64String(id)
	}
	return digest
}

// AddRedaction stores a redaction.
func (e Edits) AddRedaction(r *wire.Redaction) { e[fieldRedaction+RedactionID(r)] = r }

// readAll decodes the fields with a prefix, and leaves out those that are not sound.
func readAll[M any, P interface {
	*M
	proto.Message
}](v *View, prefix string) (all []P) {
	for _, record := range v.Doc.Fields(prefix) {
		if m := P(new(M)); proto.Unmarshal([]byte(record), m) == nil {
			all = append(all, m)
		}
	}
	return all
}
