package roster

import (
	"crypto/ed25519"
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// addressText is what a member signs. It holds the name, so nobody can adopt the key under another name.
// Its prefix keeps the signature from meaning anything in TLS, which uses the same key.
func addressText(name string, a *wire.Address) []byte {
	return fmt.Appendf(nil, "sledmesh address %q %q %q", name, a.GetPeer(), a.GetGossip())
}

func signAddress(key ed25519.PrivateKey, name, peer, gossip string) *wire.Address {
	a := &wire.Address{Peer: peer, Gossip: gossip}
	a.Signature = ed25519.Sign(key, addressText(name, a))
	return a
}

func signedBy(key ed25519.PublicKey, name string, a *wire.Address) bool {
	return ed25519.Verify(key, addressText(name, a), a.GetSignature())
}

// verify fails if v, the result of a merge into old, has an edit that no member may make. The
// result does not depend on what old had heard of. So even a replica that was away refuses such
// an edit, and never passes it on.
func (v *View) verify(old *View) error {
	deleted := slices.Collect(v.Doc.Deleted())
	for field := range old.Doc.Fields("") {
		if _, held := v.Doc.Get(field); !held && !v.hasForgotten(old, field) { // a pruned field leaves no name behind
			deleted = append(deleted, field)
		}
	}
	for _, field := range deleted {
		for _, kept := range []string{fieldMember, fieldRetired, fieldAddress, fieldNeedsTokens, fieldFeature} {
			if id, ok := strings.CutPrefix(field, kept); ok {
				return fmt.Errorf("it deletes the field %s%s", kept, old.label(id))
			}
		}
	}
	members := map[string]Member{}
	for _, m := range slices.Concat(v.Members, v.duplicates) {
		members[m.ID] = m
	}
	for id := range v.Doc.Fields(fieldMember) {
		if _, sound := members[id]; !sound {
			return fmt.Errorf("it rewrites the adoption %s", old.label(id))
		}
	}
	for id := range v.Doc.Fields(fieldRetired) {
		if !v.read(fieldRetired+id, &wire.Retirement{}) {
			return fmt.Errorf("it undoes the retirement of %s", old.label(id))
		}
	}
	for id, m := range members {
		record, _ := v.Doc.Get(fieldAddress + id)
		_, wasListed := old.Doc.Get(fieldMember + id)
		if before, ok := old.Doc.Get(fieldAddress + id); ok && wasListed && before == record {
			continue
		}
		if a := (&wire.Address{}); !v.read(fieldAddress+id, a) || !signedBy(m.Key, m.Name, a) {
			return fmt.Errorf("it has a name or an address for %s that this key did not sign", v.label(id))
		}
	}
	for id := range v.Doc.Fields(fieldAddress) {
		if _, known := members[id]; !known && !v.forgets() {
			return fmt.Errorf("it has an address for %s, which is no adoption", v.label(id))
		}
	}
	return nil
}

// label is an adoption's id, with its name if that is known.
func (v *View) label(id string) string {
	for _, m := range v.Members {
		if m.ID == id {
			return fmt.Sprintf("%s (%s)", id, m.Name)
		}
	}
	return fmt.Sprintf("%.24s", id)
}
