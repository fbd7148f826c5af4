package roster

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sledmesh/sledmesh/internal/wire"
)

const (
	fieldToken = "token/" // token id -> wire.APIToken
	// fieldNeedsTokens is set with the first API token, and outlives the last.
	fieldNeedsTokens = "needs-tokens"
)

// NeedsTokens reports whether the cluster has ever had an API token.
func (v *View) NeedsTokens() bool {
	_, ok := v.Doc.Get(fieldNeedsTokens)
	return ok
}

// APITokens returns the API tokens, by id.
func (v *View) APITokens() map[string]*wire.APIToken {
	tokens := map[string]*wire.APIToken{}
	for id, record := range v.Doc.Fields(fieldToken) {
		if t := (&wire.APIToken{}); proto.Unmarshal([]byte(record), t) == nil {
			tokens[id] = t
		}
	}
	return tokens
}

// AddAPIToken stores an API token.
func (e Edits) AddAPIToken(id string, t *wire.APIToken) {
	e[fieldToken+id] = t
	e[fieldNeedsTokens] = &emptypb.Empty{}
}

// DeleteAPIToken revokes an API token. Only its maker ever wrote the field, so no merge brings it back.
func (e Edits) DeleteAPIToken(id string) { e[fieldToken+id] = nil }
