// Package access decides who a caller of the API is, and gives it a grant.
//
// The roster holds a hash of each token, so every member knows them all. Until a cluster's
// first token is made, every caller may do everything. From then on a token is always needed,
// even if all of them are revoked.
package access

import (
	"cmp"
	"crypto/sha256"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

var (
	errNoToken   = fault.New(codes.Unauthenticated, "this API needs a token")
	errNotBearer = fault.New(codes.Unauthenticated, `the authorization header is not "Bearer TOKEN"`)
	errInvite    = fault.New(codes.Unauthenticated,
		"this is an invite, not an API token: make one with `sledctl token create`")
	errUnknown = fault.New(codes.Unauthenticated, "the token is not one of this cluster's, or was revoked")
	errRevoked = fault.New(codes.Unauthenticated, "the token was revoked")
)

// Gate turns credentials into grants. It is safe for concurrent use.
type Gate struct {
	roster *roster.Roster

	mu    sync.Mutex // held while the table is rebuilt
	table atomic.Pointer[table]
}

// table is the grants of one view of the roster. It never changes.
type table struct {
	view *roster.View
	// anyone is every caller's grant while there have been no tokens, and nil from then on.
	anyone *grant.Grant
	byHash map[string]*grant.Grant
}

// NewGate returns a Gate over the tokens in a roster.
func NewGate(r *roster.Roster) *Gate {
	g := &Gate{roster: r}
	g.table.Store(&table{anyone: grant.New(pb.TokenRole_TOKEN_ROLE_ADMIN, nil)})
	return g
}

// Run ends each grant as soon as the roster revokes it, until stop is closed.
func (g *Gate) Run(stop <-chan struct{}) {
	for {
		changed := g.roster.Changed()
		g.current()
		select {
		case <-changed:
		case <-stop:
			return
		}
	}
}

// current returns the table, after rebuilding it if the roster has changed. A call made after a
// revocation is therefore refused, even if Run has not yet woken.
func (g *Gate) current() *table {
	if t := g.table.Load(); t.view == g.roster.View() {
		return t
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	old := g.table.Load()
	next := &table{view: g.roster.View(), byHash: map[string]*grant.Grant{}}
	if old.view == next.view {
		return old
	}
	if !next.view.NeedsTokens() {
		next.anyone = old.anyone
	} else if old.anyone != nil {
		old.anyone.End(errNoToken)
	}
	for id, t := range next.view.APITokens() {
		hash := string(t.GetSecretHash())
		role := pb.TokenRole(t.GetRole())
		if kept := old.byHash[hash]; kept != nil {
			next.byHash[hash] = kept
		} else if validRole(role) { // a later version's role grants nothing here
			fresh := grant.New(role, t.GetSleds())
			fresh.Name = cmp.Or(t.GetName(), id)
			fresh.Share = &grant.Share{}
			fresh.Rate = grant.NewRate(t.GetCallsPerSecond())
			next.byHash[hash] = fresh
		}
	}
	for hash, held := range old.byHash {
		if next.byHash[hash] == nil {
			held.End(errRevoked)
		}
	}
	g.table.Store(next)
	return next
}

// Open reports whether callers need no token.
func (g *Gate) Open() bool { return g.current().anyone != nil }

// Admit returns the grant for the values of a call's authorization header. Its errors
// never quote those values.
func (g *Gate) Admit(authorization []string) (*grant.Grant, error) {
	t := g.current()
	if t.anyone != nil {
		return t.anyone, nil
	}
	if len(authorization) == 0 || authorization[0] == "" {
		return nil, errNoToken
	}
	scheme, secret, _ := strings.Cut(authorization[0], " ")
	if !strings.EqualFold(scheme, "bearer") {
		return nil, errNotBearer
	}
	// The time that the lookup takes depends on the hash, which says nothing of the secret.
	secret = strings.TrimSpace(secret)
	hash := sha256.Sum256([]byte(secret))
	if held := t.byHash[string(hash[:])]; held != nil {
		return held, nil
	}
	if _, err := roster.ParseToken(secret); err == nil {
		return nil, errInvite
	}
	return nil, errUnknown
}
