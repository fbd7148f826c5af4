package store

import (
	"context"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
)

// A session's memory or a persona can take megabytes. Any call that locks one holds all of that,
// however small its request is, so the call pays for it.

const (
	// freeDocBytes is the size of a document that the fixed cost of a call covers.
	freeDocBytes = 4 << 10
	// editCopies is how many times over an edit holds a document: in Automerge, as the next version,
	// encoded, in the batch, and in the reply.
	editCopies = 6
	// maxDocReads is how many documents are read from disk at once. A document's size is known only
	// once it has been read, so this bounds the memory that nobody has paid for yet.
	maxDocReads = 4
)

// DocBytes returns the size of x's stored document, with its history.
func (x *Entity) DocBytes() int { return x.base.docSize }

// Charge takes the memory of x's document from the call of ctx, until Unlock. It does not wait,
// because the document would stay in memory meanwhile.
func (x *Entity) Charge(ctx context.Context) error {
	if x.DocBytes() <= freeDocBytes {
		return nil
	}
	x.account = budget.From(ctx).Sibling()
	return x.account.TakeNow(x.DocBytes())
}

// ChargeEdit takes the memory to add some bytes to x's document, and to reply with the result. The
// call of ctx holds it until it ends. It does not wait, because others may be waiting for the lock.
func (x *Entity) ChargeEdit(ctx context.Context, added int) error {
	return budget.From(ctx).TakeNow(editCopies * (x.DocBytes() + added))
}
