package roster

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// fieldFeature, followed by a feature's name, is set at that feature's first use. It is never deleted.
const fieldFeature = "feature/"

// Supported returns the features that this node supports.
func (r *Roster) Supported() []feature.Name { return r.opts.Features }

// UseFeature records that the cluster uses a feature from now on. It fails unless every active
// member lists the feature. alsoLacking names members that are known to lack it, whatever they list.
func (r *Roster) UseFeature(name feature.Name, alsoLacking []string) error {
	return r.Edit(func(v *View, edits Edits) error {
		if err := v.CheckActive(); err != nil {
			return err
		}
		return edits.useFeatures(v, []feature.Name{name}, alsoLacking)
	})
}

func (e Edits) useFeatures(v *View, names []feature.Name, alsoLacking []string) error {
	names = feature.Missing(names, v.FeaturesInUse)
	if len(names) == 0 {
		return nil
	}
	lacking := slices.Clone(alsoLacking)
	for _, m := range v.Members {
		if m.Active() && len(feature.Missing(names, m.Features)) > 0 {
			lacking = append(lacking, m.Name)
		}
	}
	if len(lacking) > 0 {
		slices.Sort(lacking)
		lacking = slices.Compact(lacking)
		return upgradeNeeded(lacking, "every member must support %s first: upgrade or retire %s",
			feature.List(names), strings.Join(lacking, ", "))
	}
	for _, name := range names {
		e[fieldFeature+name] = &emptypb.Empty{}
	}
	return nil
}

// CheckFeatures fails unless a node that supports these features can take part in the cluster.
func (v *View) CheckFeatures(name string, supported []feature.Name) error {
	missing := feature.Missing(v.FeaturesInUse, supported)
	if len(missing) == 0 {
		return nil
	}
	return upgradeNeeded([]string{name}, "the cluster uses %s, which the sledmesh on %q does not support: upgrade it",
		feature.List(missing), name)
}

func upgradeNeeded(members []string, format string, args ...any) error {
	return &fault.Error{
		Code:     codes.FailedPrecondition,
		Message:  fmt.Sprintf(format, args...),
		Reason:   fault.UpgradeNeeded,
		Metadata: map[string]string{"members": strings.Join(members, ",")},
	}
}
