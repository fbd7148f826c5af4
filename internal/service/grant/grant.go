// Package grant says what the caller of a request may do: its role, and the
// sleds that it is limited to. The server puts a grant in each call's context.
package grant

import (
	"context"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

// Grant is what one caller may do.
type Grant struct {
	Role  pb.TokenRole
	Limit Limit
	// Name is the token's name, or else its id. It is empty without a token.
	Name string
	// Share and Rate are nil for callers without a token.
	Share *Share
	Rate  *Rate
	// Life is cancelled when the grant is revoked. Its cause is the error to give the caller.
	Life context.Context

	end context.CancelCauseFunc
}

// New returns a grant that lasts until End.
func New(role pb.TokenRole, limit Limit) *Grant {
	g := &Grant{Role: role, Limit: limit}
	g.Life, g.end = context.WithCancelCause(context.Background())
	return g
}

// End revokes the grant. Calls that are still running fail with cause.
func (g *Grant) End(cause error) { g.end(cause) }

// RoleName returns a role as people write it, such as "admin".
func RoleName(role pb.TokenRole) string {
	return strings.ToLower(strings.TrimPrefix(role.String(), "TOKEN_ROLE_"))
}

// Require fails unless g has a role, or a higher one.
func (g *Grant) Require(role pb.TokenRole) error {
	if g.Role >= role {
		return nil
	}
	return fault.New(codes.PermissionDenied, "this call needs the role %s, and the token's is %s",
		RoleName(role), RoleName(g.Role))
}

type grantKey struct{}

// With returns a context that carries g.
func With(ctx context.Context, g *Grant) context.Context {
	return context.WithValue(ctx, grantKey{}, g)
}

// From returns the caller's grant. It is nil for the node's own calls.
func From(ctx context.Context) *Grant {
	g, _ := ctx.Value(grantKey{}).(*Grant)
	return g
}

// Limit is the sorted list of sleds whose events a caller may read and log. Nil means no limit.
type Limit []string

// LimitOf returns the caller's limit.
func LimitOf(ctx context.Context) Limit {
	if g := From(ctx); g != nil {
		return g.Limit
	}
	return nil
}

// Has reports whether a sled is within l.
func (l Limit) Has(sled string) bool { return l == nil || slices.Contains(l, sled) }

// Refuse returns the error for a request that goes outside l.
func (l Limit) Refuse(format string, args ...any) error {
	return fault.New(codes.PermissionDenied, "the token is limited to sleds:%s, and "+format,
		append([]any{strings.Join(l, ",")}, args...)...)
}

// Narrow makes "all" mean the sleds of l, and refuses a scope that names another.
func (l Limit) Narrow(sc scope.Scope) (scope.Scope, error) {
	if l == nil {
		return sc, nil
	}
	if filter, all := strings.CutPrefix(sc.String(), "all"); all {
		narrow, err := scope.Parse("sleds:" + strings.Join(l, ",") + filter)
		if err != nil {
			return sc, fault.Invalid("scope", "with the token's sleds, %v", err)
		}
		return narrow, nil
	}
	for _, sled := range sc.Sleds() {
		if !l.Has(sled) {
			return sc, l.Refuse("the scope names %q", sled)
		}
	}
	return sc, nil
}

// Covers reports whether marks name no sled outside l.
func (l Limit) Covers(marks crdt.Marks) bool {
	if l != nil {
		for key := range marks {
			if !l.hasKey(key) {
				return false
			}
		}
	}
	return true
}

func (l Limit) hasKey(key string) bool { return key == forgotten.Key || l.Has(crdt.SledOf(key)) }

// Trim returns marks without the sleds outside l.
func (l Limit) Trim(marks crdt.Marks) crdt.Marks {
	if !l.Covers(marks) {
		marks = maps.Clone(marks)
		maps.DeleteFunc(marks, func(key string, _ []crdt.Pos) bool { return !l.hasKey(key) })
	}
	return marks
}
