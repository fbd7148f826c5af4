// Package claim defines a table of claims as a replicated value, and says when two claims collide.
//
// A table is an observed-remove set. Each version of a claim is numbered by the process that wrote
// it, and the table remembers the last number that it has seen from each. So a version that is
// missing although its number was seen has been removed, and leaves nothing behind.
//
// Tables and claims are never changed in place.
package claim

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// CompareVersions is the order of a table's claims.
func CompareVersions(a, b *wire.Claim) int {
	return cmp.Or(cmp.Compare(a.GetWriter(), b.GetWriter()), cmp.Compare(a.GetVersion(), b.GetVersion()))
}

// CompareRanks puts first the claim that wins a collision. That is one which its home has agreed
// to, and then the one that was granted earlier. But of two that the home granted and that were
// then renewed away from it, the later wins: the home had seen the earlier one end.
func CompareRanks(a, b *wire.Claim) int {
	byFence := cmp.Compare(a.GetFence(), b.GetFence())
	if a.GetCertainty() == wire.Certainty_CERTAINTY_RENEWED_AWAY {
		byFence = -byFence
	}
	return cmp.Or(cmp.Compare(a.GetCertainty(), b.GetCertainty()), byFence,
		cmp.Compare(a.GetUnixNanos(), b.GetUnixNanos()), cmp.Compare(a.GetId(), b.GetId()), CompareVersions(a, b))
}

// seen holds the last version that a table has seen from each writer.
type seen map[uint64]uint64

func seenBy(table *wire.Claims) seen {
	s := make(seen, len(table.GetWriters())+1)
	for _, w := range table.GetWriters() {
		s[w.GetWriter()] = w.GetVersion()
	}
	return s
}

func (s seen) has(c *wire.Claim) bool { return s[c.GetWriter()] >= c.GetVersion() }

func newTable(claims []*wire.Claim, s seen, fence uint64) *wire.Claims {
	slices.SortFunc(claims, CompareVersions)
	table := &wire.Claims{Claims: claims, Fence: fence}
	for _, writer := range slices.Sorted(maps.Keys(s)) {
		table.Writers = append(table.Writers, &wire.ClaimWriter{Writer: writer, Version: s[writer]})
	}
	return table
}

// Edit returns table without the claims in remove, and with those in add, which it numbers and keeps.
// writer is a random number for this process.
func Edit(table *wire.Claims, writer uint64, remove, add []*wire.Claim) *wire.Claims {
	remove = slices.SortedFunc(slices.Values(remove), CompareVersions)
	claims := make([]*wire.Claim, 0, len(table.GetClaims())+len(add))
	for _, c := range table.GetClaims() {
		if _, removed := slices.BinarySearchFunc(remove, c, CompareVersions); !removed {
			claims = append(claims, c)
		}
	}
	s, fence := seenBy(table), table.GetFence()
	for _, c := range add {
		s[writer]++
		c.Writer, c.Version = writer, s[writer]
		claims = append(claims, c)
		fence = max(fence, c.GetFence())
	}
	return newTable(claims, s, fence)
}

// Merge returns the claims that one table has and the other has not removed. If that adds nothing
// to a, it returns a itself. Either may be nil.
func Merge(a, b *wire.Claims) *wire.Claims {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	seenByA, seenByB := seenBy(a), seenBy(b)
	var claims []*wire.Claim
	for _, c := range a.GetClaims() {
		if _, inBoth := slices.BinarySearchFunc(b.GetClaims(), c, CompareVersions); inBoth || !seenByB.has(c) {
			claims = append(claims, c)
		}
	}
	unchanged := len(claims) == len(a.GetClaims()) && a.GetFence() >= b.GetFence()
	for _, c := range b.GetClaims() {
		if !seenByA.has(c) {
			claims = append(claims, c)
		}
	}
	for writer, version := range seenByB {
		if version > seenByA[writer] {
			seenByA[writer], unchanged = version, false
		}
	}
	if unchanged {
		return a
	}
	return newTable(claims, seenByA, max(a.GetFence(), b.GetFence()))
}

// Check fails if a peer's table is not as Edit and Merge leave one.
func Check(table *wire.Claims) error {
	if table == nil {
		return nil
	}
	s, claims := seenBy(table), table.GetClaims()
	for i, c := range claims {
		if !s.has(c) || i > 0 && CompareVersions(claims[i-1], c) >= 0 {
			return errors.New("its claims are out of order")
		}
	}
	return nil
}
