package access

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/platform/atomicfile"
	"github.com/sledmesh/sledmesh/internal/platform/secret"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// KeepAdminToken makes sure that a file holds a working admin token, and reports whether it had to
// make one. If the cluster does not know the token in the file, that token is replaced and not
// registered, because it may have been revoked.
func KeepAdminToken(r *roster.Roster, file string, now time.Time) (made bool, err error) {
	raw, err := secret.ReadFile(file)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return false, err
	}
	secret := strings.TrimSpace(string(raw))
	id, _ := hashOf(secret)
	switch token := r.View().APITokens()[id]; {
	case pb.TokenRole(token.GetRole()) == pb.TokenRole_TOKEN_ROLE_ADMIN:
		return false, nil
	case token != nil:
		return false, fmt.Errorf("%s holds the token %s, which is no admin's: name another file", file, id)
	case secret != "" && (!strings.HasPrefix(secret, secretPrefix) || len(strings.Fields(secret)) > 1):
		return false, fmt.Errorf("%s holds something other than one token: "+
			"name a new file, and the node writes one there", file)
	}
	// Write the file first. Registering a token that nobody has would lock everyone out of the API.
	secret = newSecret()
	if err := WriteSecret(file, secret); err != nil {
		return false, err
	}
	_, err = add(r, secret, &pb.CreateTokenRequest{Role: pb.TokenRole_TOKEN_ROLE_ADMIN}, now)
	return err == nil, err
}

// WriteSecret replaces a file with one that only its owner can read, whatever the old one's mode.
func WriteSecret(file, secret string) error {
	return atomicfile.Write(file, 0o600, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, secret)
		return err
	})
}
