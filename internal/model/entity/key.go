package entity

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Key names an entity. Its first byte is the entity's kind, and the rest is its id.
type Key string

const (
	kindSession   = "s"
	kindPersona   = "p"
	kindClaims    = "c"
	kindBrief     = "b"
	kindLeft      = "l"
	kindForgotten = "f"
)

var kindNames = map[string]string{
	kindSession: "session", kindPersona: "persona", kindClaims: "claim table", kindBrief: "brief",
	kindLeft: "former member", kindForgotten: "record of forgotten sleds",
}

// SessionKey names a session.
func SessionKey(id string) Key { return Key(kindSession + id) }

// PersonaKey names a persona.
func PersonaKey(name string) Key { return Key(kindPersona + name) }

// LeftKey names the entity that exists once the roster has forgotten an ephemeral member with this name.
func LeftKey(sled string) Key { return Key(kindLeft + sled) }

// ForgottenKey names the record of forgotten sleds with an id.
func ForgottenKey(id uint64) Key { return Key(fmt.Sprintf("%s%016x", kindForgotten, id)) }

// AllForgotten comes just before the key of every such record.
const AllForgotten = Key(kindForgotten)

// AllClaims comes just before the key of every table of claims.
const AllClaims = Key(kindClaims)

const (
	ofProject    = kindClaims + "project:"
	ofRepository = kindClaims + "repository:"
)

// StoryClaimsKey names the table of the claims on a project's stories.
func StoryClaimsKey(project string) Key { return Key(ofProject + project) }

// PathClaimsKey names the table of the claims on a repository's paths.
func PathClaimsKey(repository string) Key { return Key(ofRepository + repository) }

// BriefKey names a story's brief.
func BriefKey(project, story string) Key {
	return Key(fmt.Sprintf("%s%d:%s/%s", kindBrief, len(project), project, story))
}

// Redacted returns the key that the entity has once its project, story or repository has been through
// replace, which must keep a name within model.MaxField. Sessions and personas keep their keys.
func (k Key) Redacted(replace func(string) string) Key {
	for _, prefix := range []string{ofProject, ofRepository} {
		if name, ok := strings.CutPrefix(string(k), prefix); ok {
			return Key(prefix + replace(name))
		}
	}
	if project, story, isBrief := k.Story(); isBrief {
		return BriefKey(replace(project), replace(story))
	}
	return k
}

// Story reverses BriefKey.
func (k Key) Story() (project, story string, isBrief bool) {
	rest, isBrief := strings.CutPrefix(string(k), kindBrief)
	digits, names, _ := strings.Cut(rest, ":")
	if length, err := strconv.Atoi(digits); isBrief && err == nil && length >= 0 && length < len(names) {
		return names[:length], names[length+1:], true
	}
	return "", "", false
}

// maxKey is the length of the longest key, which is a brief's.
const maxKey = 8 + 2*model.MaxField

// ParseKey checks a key that a peer sent. Its error wraps wire.ErrMalformed.
func ParseKey(text string) (Key, error) {
	limit := maxKey
	if strings.HasPrefix(text, kindSession) || strings.HasPrefix(text, kindPersona) {
		limit = 1 + model.MaxField
	}
	if len(text) < 2 || len(text) > limit || kindNames[text[:1]] == "" {
		return "", fmt.Errorf("%w entity key %.80q", wire.ErrMalformed, text)
	}
	return Key(text), nil
}

// ID is the session's id, or the persona's name.
func (k Key) ID() string { return string(k[1:]) }

// IsSession reports whether k names a session.
func (k Key) IsSession() bool { return strings.HasPrefix(string(k), kindSession) }

// Kind says what the entity is, such as "session".
func (k Key) Kind() string { return kindNames[string(k[:1])] }

// Describe names the entity for a person, as in: session "planner".
func (k Key) Describe() string { return fmt.Sprintf("%s %q", k.Kind(), k.ID()) }
