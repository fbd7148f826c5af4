// Package roster knows who this node is and who else is in its cluster. The
// roster is a crdt.Doc that every member edits and holds; a change is on disk
// before any View shows it.
package roster

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/platform/wake"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// Store is where the roster is kept.
type Store interface {
	Name() string
	Membership() (*wire.Identity, crdt.Doc, error)
	SaveMembership(*wire.Identity, crdt.Doc) error
	RaiseFormat() error
	Peek(entity.Key) (entity.State, error)
}

// Options configures Open.
type Options struct {
	Store   Store
	Gateway bool
	// Ephemeral makes the node an ephemeral member of any cluster that it joins.
	Ephemeral bool
	// Features are those that this node supports.
	Features []feature.Name
	// BeforeView, if set, is given each View before anybody else is.
	BeforeView func(*View)
	// Now is the wall clock, which dates adoptions and expires invites.
	Now    func() time.Time
	Logger *slog.Logger
}

// Roster is this node's copy. It is safe for concurrent use.
type Roster struct {
	opts    Options
	key     ed25519.PrivateKey
	view    atomic.Pointer[View]
	changed wake.Signal

	mu sync.Mutex // orders changes
	id *wire.Identity
	// writer names this process in its edits. It is replaced whenever the roster is.
	writer uint64
}

// Edits is changes to the roster's fields. A nil message deletes its field.
type Edits map[string]proto.Message

// Open loads the roster. In a new data directory it makes the node's key, and a
// cluster of which the node is the only member.
func Open(opts Options) (*Roster, error) {
	id, doc, err := opts.Store.Membership()
	if err != nil {
		return nil, err
	}
	r := &Roster{opts: opts, id: id, writer: newWriter()}
	if id != nil {
		r.key = ed25519.NewKeyFromSeed(id.GetSeed())
		r.show(r.newView(id, doc))
		return r, r.View().CheckFeatures(id.GetName(), opts.Features)
	}
	id = &wire.Identity{
		Name:    opts.Store.Name(),
		Seed:    random(ed25519.SeedSize),
		Cluster: binary.BigEndian.Uint64(random(8)),
	}
	r.key = ed25519.NewKeyFromSeed(id.GetSeed())
	edits := Edits{fieldGossipKey: &wire.GossipKey{Key: random(32)}}
	id.Adoption = edits.adopt(&wire.Adoption{
		Name:      id.GetName(),
		Key:       r.key.Public().(ed25519.PublicKey),
		Gateway:   opts.Gateway,
		Rank:      1,
		UnixNanos: opts.Now().UnixNano(),
	})
	doc, err = edits.apply(doc, r.writer)
	if err != nil {
		return nil, err
	}
	return r, r.install(id, doc)
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}

func (e Edits) adopt(a *wire.Adoption) (id string) {
	id = shortHash(wire.Encode(a))
	e[fieldMember+id] = a
	return id
}

// apply returns doc with the edits. writer is as for crdt.Doc.SetAs.
func (e Edits) apply(doc crdt.Doc, writer uint64) (crdt.Doc, error) {
	_, pruning := doc.Get(fieldFeature + feature.Pruning)
	permanent, prunable := map[string][]byte{}, map[string][]byte{}
	for field, m := range e {
		into := permanent
		if pruning && canBeDeleted(field) || e.isEphemeral(doc, field) {
			into = prunable
		}
		into[field] = nil
		if m != nil {
			into[field] = wire.Encode(m)
		}
	}
	doc, err := doc.Set(permanent)
	if err != nil {
		return doc, err
	}
	return doc.SetAs(writer, prunable)
}

func canBeDeleted(field string) bool {
	return slices.ContainsFunc([]string{fieldInvite, fieldRevoked, fieldToken}, func(prefix string) bool {
		return strings.HasPrefix(field, prefix)
	})
}

func newWriter() uint64 { return binary.BigEndian.Uint64(random(8)) }

// Key is this node's private key.
func (r *Roster) Key() ed25519.PrivateKey { return r.key }

// View returns the roster as it is now.
func (r *Roster) View() *View { return r.view.Load() }

// Changed is closed at the next change. Take it before the View.
func (r *Roster) Changed() <-chan struct{} { return r.changed.Next() }

// Edit applies the edits that decide makes, unless it fails. No other change comes in between.
func (r *Roster) Edit(decide func(*View, Edits) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	edits := Edits{}
	if err := decide(r.View(), edits); err != nil {
		return err
	}
	doc, err := edits.apply(r.View().Doc, r.writer)
	if err != nil {
		return err
	}
	return r.install(r.id, doc)
}

// Merge takes in a member's copy. The error for one that is refused wraps wire.ErrMalformed.
func (r *Roster) Merge(encoded []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	doc, err := mergeEncoded(r.View().Doc, encoded)
	if err != nil {
		return err
	}
	v := r.newView(r.id, doc)
	if err := v.verify(r.View()); err != nil {
		return fmt.Errorf("%w roster: %w; retire the member that sent it", wire.ErrMalformed, err)
	}
	// If two nodes each retired a member at once, each made a new gossip key, and each key reached
	// the member that the other retired. The first home then makes a third.
	if v.gossipKey.GetRetirements() < v.retirements && v.FirstHome() == v.Self.Name {
		newKey := Edits{fieldGossipKey: &wire.GossipKey{Key: random(32), Retirements: v.retirements}}
		doc, err = newKey.apply(doc, r.writer)
		if err != nil {
			return err
		}
	}
	return r.install(r.id, doc)
}

func mergeEncoded(doc crdt.Doc, encoded []byte) (crdt.Doc, error) {
	other, err := crdt.DecodeDoc(encoded)
	if err == nil {
		doc, err = doc.Merge(other)
	}
	if err != nil {
		return doc, fmt.Errorf("%w roster: %w", wire.ErrMalformed, err)
	}
	return doc, nil
}

// install saves a roster, and then makes it the current view.
func (r *Roster) install(id *wire.Identity, doc crdt.Doc) error {
	old, next := r.View(), r.newView(id, doc)
	if old != nil && old.Hash == next.Hash && old.Self.ID == next.Self.ID {
		return nil
	}
	if !next.Self.Key.Equal(r.key.Public()) {
		return fmt.Errorf("%w roster: it lacks this node's key", wire.ErrMalformed)
	}
	if len(next.FeaturesInUse) > 0 {
		if err := r.opts.Store.RaiseFormat(); err != nil {
			return err
		}
	}
	if err := r.opts.Store.SaveMembership(id, doc); err != nil {
		return err
	}
	r.id = id
	r.show(next)
	r.changed.Fire()
	if old != nil && old.Cluster == next.Cluster {
		r.logChanges(old, next)
		r.logDismissals(old, next)
	}
	return nil
}

func (r *Roster) show(v *View) {
	if r.opts.BeforeView != nil {
		r.opts.BeforeView(v)
	}
	r.view.Store(v)
}

func (r *Roster) logChanges(old, next *View) {
	known := map[string]Member{}
	for _, m := range old.Members {
		known[m.ID] = m
	}
	for _, m := range next.Members {
		was, seen := known[m.ID]
		holder, named := old.Named(m.Name)
		switch {
		case !seen && named && !holder.Ephemeral && !holder.Key.Equal(m.Key):
			r.opts.Logger.Warn("a sled was adopted with a new key", "sled", m.Name, "inviter", m.Inviter,
				"key", Fingerprint(m.Key), "was", Fingerprint(holder.Key))
		case !seen:
			r.opts.Logger.Info("sled adopted", "sled", m.Name, "inviter", m.Inviter)
		case was.Active() && !m.Active():
			r.opts.Logger.Info("sled retired", "sled", m.Name, "by", m.Retirement.GetBy())
		}
	}
}

// SetAddress tells the cluster where this node listens, and which features it supports.
func (r *Roster) SetAddress(peer, gossip string) error {
	return r.Edit(func(v *View, edits Edits) error {
		edits[fieldAddress+v.Self.ID] = r.ownAddress(v, peer, gossip)
		return nil
	})
}

func (r *Roster) ownAddress(v *View, peer, gossip string) *wire.Address {
	address := signAddress(r.key, v.Self.Name, peer, gossip)
	address.Features = r.opts.Features
	return address
}

// Retire ends every adoption under a name, and replaces the gossip key.
func (r *Roster) Retire(name string) error {
	return r.Edit(func(v *View, edits Edits) error {
		if _, ok := v.Named(name); !ok {
			return v.NotFound(name)
		}
		if name == v.Self.Name {
			return fault.New(codes.FailedPrecondition,
				"sled %q cannot retire itself: ask another member, with --addr", name)
		}
		edits.retire(v, name, false)
		return v.CheckActive()
	})
}

// RetireUnlisted records that a name belongs to no member. It is for a sled whose adoption every roster has lost.
func (r *Roster) RetireUnlisted(name string) error {
	return r.Edit(func(v *View, edits Edits) error {
		edits[fieldFormer+name] = &emptypb.Empty{}
		return v.CheckActive()
	})
}

func (e Edits) retire(v *View, name string, replaced bool) {
	count := v.retirements
	for _, m := range slices.Concat(v.Members, v.duplicates) {
		if m.Name == name && m.Active() {
			count++
			e[fieldRetired+m.ID] = &wire.Retirement{Number: count, By: v.Self.Name, Replaced: replaced}
			e[fieldGossipKey] = &wire.GossipKey{Key: random(32), Retirements: count}
		}
	}
}

// LearnRetired records that this node was retired, after the member named by has said so.
// It ignores any adoption but this node's current ones. A node that was adopted twice has several.
func (r *Roster) LearnRetired(adoption, by string) error {
	return r.Edit(func(v *View, edits Edits) error {
		current := slices.DeleteFunc(slices.Concat(v.Members, v.duplicates), func(m Member) bool {
			return !m.Active() || !m.Key.Equal(v.Self.Key)
		})
		if !slices.ContainsFunc(current, func(m Member) bool { return m.ID == adoption }) {
			return nil
		}
		for _, m := range current {
			edits[fieldRetired+m.ID] = &wire.Retirement{Number: v.retirements + 1, By: by}
		}
		return nil
	})
}
