// Package feature lists the things that a member must understand before a cluster can store them.
//
// Each member tells the others which features it supports. A feature can be used once every
// active member supports it. From its first use on, the cluster refuses members that lack it.
//
// To add a feature, declare its name here and add it to Supported. Then call
// Replicator.UseFeature before each write that an older member could not read.
package feature

import (
	"fmt"
	"slices"
	"strings"
)

// Name identifies a feature. It is stored and sent, so it can never change.
type Name = string

// Pruning keeps what is gone from costing for ever. Deleted names leave a document, and session
// records are compressed, since each of their receipts repeats the marks of every retired sled.
const Pruning Name = "pruning"

// Work is mail, claims and briefs. Members that support it also send each other their agents'
// reports, which needs no new format.
const Work Name = "work"

// Rewind lets a sync take a transcript back to an earlier message, or replace its system prompt.
const Rewind Name = "rewind"

// FirstHome lets an operator choose the first home.
const FirstHome Name = "first-home"

// OutboundOnly lets a member take part without an address. Hubs then relay for it.
const OutboundOnly Name = "outbound-only"

// Ephemeral is members that retire themselves, and that the roster then forgets.
const Ephemeral Name = "ephemeral"

// Retention lets events, stories and sessions expire, and text be redacted.
const Retention Name = "retention"

// Supported is the features of this version. A cluster that uses none can include members
// of the first release, and can go back to it.
var Supported = []Name{Ephemeral, FirstHome, OutboundOnly, Pruning, Retention, Rewind, Work}

// Missing returns the features in needed that are not in supported.
func Missing(needed, supported []Name) (missing []Name) {
	for _, name := range needed {
		if !slices.Contains(supported, name) {
			missing = append(missing, name)
		}
	}
	return missing
}

// List names some features for a person, as in: the feature "mail".
func List(names []Name) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = fmt.Sprintf("%.64q", name)
	}
	if len(names) == 1 {
		return "the feature " + quoted[0]
	}
	return "the features " + strings.Join(quoted, ", ")
}
