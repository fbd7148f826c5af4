package access

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
	"github.com/sledmesh/sledmesh/scope"
)

const (
	// secretPrefix lets people, and scanners for leaked secrets, recognise a token.
	secretPrefix = "sledkey1_"

	maxTokens = 1000
	maxSleds  = 32
	maxName   = 64
)

func validRole(role pb.TokenRole) bool {
	return role >= pb.TokenRole_TOKEN_ROLE_READ && role <= pb.TokenRole_TOKEN_ROLE_ADMIN
}

// hashOf returns a token's id and hash. A secret has 128 random bits, so a slow hash would add nothing.
func hashOf(secret string) (id string, hash []byte) {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:6]), sum[:]
}

func newSecret() string { return secretPrefix + rand.Text() }

// Create makes a token.
func Create(r *roster.Roster, req *pb.CreateTokenRequest, now time.Time) (*pb.CreateTokenResponse, error) {
	secret := newSecret()
	token, err := add(r, secret, req, now)
	if err != nil {
		return nil, err
	}
	return &pb.CreateTokenResponse{Secret: secret, Info: token}, nil
}

func add(r *roster.Roster, secret string, req *pb.CreateTokenRequest, now time.Time) (*pb.Token, error) {
	record, err := newRecord(req)
	if err != nil {
		return nil, err
	}
	id, hash := hashOf(secret)
	record.SecretHash = hash
	record.UnixNanos = now.UnixNano()
	return describe(id, record), r.Edit(func(v *roster.View, edits roster.Edits) error {
		if !v.NeedsTokens() && req.GetRole() != pb.TokenRole_TOKEN_ROLE_ADMIN {
			return fault.New(codes.FailedPrecondition, "the first token closes the API to callers without one, "+
				"so it must be an admin's: run `sledctl token create --role admin` first")
		}
		tokens := v.APITokens()
		if len(tokens) >= maxTokens {
			return fault.New(codes.ResourceExhausted,
				"the cluster has %d tokens, which is the limit: revoke one", len(tokens))
		}
		for other, t := range tokens {
			if name := record.GetName(); name != "" && (name == t.GetName() || name == other) {
				return fault.New(codes.AlreadyExists,
					"the token %s is already called %q: choose another name, or revoke that one", other, name)
			}
		}
		edits.AddAPIToken(id, record)
		return v.CheckActive()
	})
}

// newRecord checks a request, and returns the token's record without its hash and time.
func newRecord(req *pb.CreateTokenRequest) (*wire.APIToken, error) {
	if err := fault.Text("name", req.GetName(), maxName); err != nil {
		return nil, err
	}
	switch sleds := len(req.GetSleds()); {
	case !validRole(req.GetRole()):
		return nil, fault.Invalid("role", "must be TOKEN_ROLE_READ, TOKEN_ROLE_WRITE or TOKEN_ROLE_ADMIN")
	case sleds > maxSleds:
		return nil, fault.Invalid("sleds", "names %d; the limit is %d", sleds, maxSleds)
	case sleds > 0 && req.GetRole() == pb.TokenRole_TOKEN_ROLE_ADMIN:
		return nil, fault.Invalid("sleds", "cannot limit an admin, who could make a token without the limit")
	}
	var sleds []string
	for _, text := range req.GetSleds() {
		sled, err := scope.SledName(text)
		if err != nil {
			return nil, fault.Invalid("sleds", "%v", err)
		}
		sleds = append(sleds, sled)
	}
	slices.Sort(sleds)
	return &wire.APIToken{
		Name: strings.TrimSpace(req.GetName()), Role: int32(req.GetRole()), Sleds: slices.Compact(sleds),
		CallsPerSecond: req.GetCallsPerSecond(),
	}, nil
}

func describe(id string, t *wire.APIToken) *pb.Token {
	return &pb.Token{
		Id: id, Name: t.GetName(), Role: pb.TokenRole(t.GetRole()), Sleds: t.GetSleds(),
		CreateTime: timestamppb.New(time.Unix(0, t.GetUnixNanos())), CallsPerSecond: t.GetCallsPerSecond(),
	}
}

// List returns the tokens, oldest first.
func List(v *roster.View) (tokens []*pb.Token) {
	for id, t := range v.APITokens() {
		tokens = append(tokens, describe(id, t))
	}
	slices.SortFunc(tokens, func(a, b *pb.Token) int {
		byTime := a.GetCreateTime().AsTime().Compare(b.GetCreateTime().AsTime())
		return cmp.Or(byTime, strings.Compare(a.GetId(), b.GetId()))
	})
	return tokens
}

// Revoke deletes the token that has the given id or name. Its errors do not quote the argument,
// in case the caller passed a secret by mistake.
func Revoke(r *roster.Roster, idOrName string) (revoked *pb.Token, err error) {
	idOrName = strings.TrimSpace(idOrName)
	if idOrName == "" {
		return nil, fault.Invalid("id", "is empty; `sledctl token list` shows the ids")
	}
	err = r.Edit(func(v *roster.View, edits roster.Edits) error {
		found := slices.DeleteFunc(List(v), func(t *pb.Token) bool {
			return t.GetId() != idOrName && t.GetName() != idOrName
		})
		if len(found) == 0 {
			return fault.New(codes.NotFound, "no token has that id or name; `sledctl token list` shows them")
		}
		if len(found) > 1 { // they were made at the same time on different members
			return fault.Invalid("id", "%d tokens have that name: give an id from `sledctl token list`", len(found))
		}
		revoked = found[0]
		edits.DeleteAPIToken(revoked.GetId())
		return v.CheckActive()
	})
	return revoked, err
}
