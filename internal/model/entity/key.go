package entity

import (
	"fmt"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// Key names an entity. Its first byte is the entity's kind, and the rest is its id.
type Key string

const (
	kindSession = "s"
	kindPersona = "p"
)

var kindNames = map[string]string{kindSession: "session", kindPersona: "persona"}

// SessionKey names a session.
func SessionKey(id string) Key { return Key(kindSession + id) }

// PersonaKey names a persona.
func PersonaKey(name string) Key { return Key(kindPersona + name) }

// ParseKey checks a key that a peer sent. Its error wraps wire.ErrMalformed.
func ParseKey(text string) (Key, error) {
	if len(text) < 2 || len(text) > 1+model.MaxField || kindNames[text[:1]] == "" {
		return "", fmt.Errorf("%w entity key %.80q", wire.ErrMalformed, text)
	}
	return Key(text), nil
}

// ID is the session's id, or the persona's name.
func (k Key) ID() string { return string(k[1:]) }

// Describe names the entity for a person, as in: session "planner".
func (k Key) Describe() string { return fmt.Sprintf("%s %q", kindNames[string(k[:1])], k.ID()) }
