package roster

import (
	"cmp"

	"google.golang.org/protobuf/types/known/wrapperspb"
)

// fieldDismissed maps a retired adoption's id to the name of the member on which an operator
// dismissed its notice. The first release passes the field on, and still shows the notice.
const fieldDismissed = "dismissed/"

// EarlierKeys returns the retired adoptions that had a member's name and another key, unless they
// were dismissed. A new key under an old name is either a replacement or a theft of the name.
func (v *View) EarlierKeys(m Member) (earlier []Member) {
	for _, other := range v.Members {
		if other.Name != m.Name || other.Active() || other.Ephemeral || other.Key.Equal(m.Key) {
			continue
		}
		if _, dismissed := v.Doc.Get(fieldDismissed + other.ID); !dismissed {
			earlier = append(earlier, other)
		}
	}
	return earlier
}

// Dismiss records that an operator has seen a name's earlier keys, and returns them.
func (r *Roster) Dismiss(name string) (earlier []Member, err error) {
	err = r.Edit(func(v *View, edits Edits) error {
		m, ok := v.Named(name)
		if !ok {
			return v.NotFound(name)
		}
		earlier = v.EarlierKeys(m)
		for _, old := range earlier {
			edits[fieldDismissed+old.ID] = wrapperspb.String(v.Self.Name)
		}
		return v.CheckActive()
	})
	return earlier, err
}

// logDismissals leaves a trace on every member, since any member can write a dismissal.
func (r *Roster) logDismissals(old, next *View) {
	for _, m := range next.Members {
		field, by := fieldDismissed+m.ID, &wrapperspb.StringValue{}
		_, before := old.Doc.Get(field)
		if _, now := next.Doc.Get(field); now && !before {
			next.read(field, by)
			r.opts.Logger.Info("the notice of an earlier key was dismissed",
				"sled", m.Name, "key", Fingerprint(m.Key), "by", cmp.Or(by.GetValue(), "unknown"))
		}
	}
}
