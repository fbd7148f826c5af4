package replicate

import (
	"context"
	"slices"

	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// UseFeature must succeed before any write that needs a feature. At the feature's first use it
// records that in the roster, which gives every member's data directory the latest format. While
// an active member lacks the feature, it fails with FAILED_PRECONDITION and changes nothing.
func (r *Replicator) UseFeature(ctx context.Context, name feature.Name) error {
	if slices.Contains(r.Roster.View().FeaturesInUse, name) {
		return nil
	}
	// The roster may be behind, so also ask the members what they run now.
	r.Refresh(ctx)
	var lacking []string
	for _, l := range r.allLinks() {
		if !slices.Contains(l.features(), name) {
			lacking = append(lacking, l.peer().Name)
		}
	}
	if err := r.Roster.UseFeature(name, lacking); err != nil {
		return err
	}
	r.SpreadRoster(ctx)
	return nil
}

// features returns what the member supports, going by its last hello if it has sent one.
func (l *link) features() []feature.Name {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.helloFeatures != nil {
		return *l.helloFeatures
	}
	return l.member.Features
}

func (l *link) noteFeatures(hello *wire.Status) {
	supported := hello.GetFeatures()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.helloFeatures == nil || !slices.Equal(*l.helloFeatures, supported) {
		l.helloFeatures = &supported
		l.changed.Fire()
	}
}

// checkFeatures fails if the member lacks a feature that is in use. That happens when a member is
// downgraded, or adopted elsewhere, just as the feature is first used. It then gets no data, and
// counts as down, until it is upgraded.
func (l *link) checkFeatures() error {
	v := l.r.Roster.View()
	if len(v.FeaturesInUse) == 0 {
		return nil
	}
	return v.CheckFeatures(l.peer().Name, l.features())
}

// followFormat raises this node's format if the sender of a message uses features. The data of a
// feature can arrive before the roster that announces it.
func (r *Replicator) followFormat(senderUsesFeatures bool) error {
	if !senderUsesFeatures {
		return nil
	}
	return r.Store.RaiseFormat()
}
