package roster

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// Token is an invite as its holder has it: whom to ask, how to recognise them, and a secret.
type Token struct {
	Cluster uint64
	Key     ed25519.PublicKey
	Secret  []byte
	Address string
}

// A token is tokenPrefix and then, in URL-safe base64: the cluster (8 bytes), the
// inviter's key, the secret, the inviter's address, and a CRC-32 of all that.
const (
	tokenPrefix = "sled1_"
	secretSize  = 16
)

// Encode returns the token's text. It is not a String method, so that no log prints it by accident.
func (t Token) Encode() string {
	b := slices.Concat(binary.BigEndian.AppendUint64(nil, t.Cluster), t.Key, t.Secret, []byte(t.Address))
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b)))
}

// ID names the invite, and does not reveal its secret.
func (t Token) ID() string { return hex.EncodeToString(t.hash()[:6]) }

func (t Token) hash() []byte {
	sum := sha256.Sum256(t.Secret)
	return sum[:]
}

var errToken = errors.New("is not an invite, or was cut or changed: copy the whole line that `sledctl invite` printed")

// ParseToken reads what Encode wrote. Its errors never repeat the text.
func ParseToken(text string) (Token, error) {
	const keyEnd, secretEnd = 8 + ed25519.PublicKeySize, 8 + ed25519.PublicKeySize + secretSize
	body, ok := strings.CutPrefix(strings.TrimSpace(text), tokenPrefix)
	b, err := base64.RawURLEncoding.DecodeString(body)
	end := len(b) - 4
	if !ok || err != nil || end <= secretEnd || crc32.ChecksumIEEE(b[:end]) != binary.BigEndian.Uint32(b[end:]) {
		return Token{}, errToken
	}
	t := Token{
		Cluster: binary.BigEndian.Uint64(b),
		Key:     b[8:keyEnd],
		Secret:  b[keyEnd:secretEnd],
		Address: string(b[secretEnd:end]),
	}
	if _, _, err := net.SplitHostPort(t.Address); err != nil {
		return Token{}, errToken
	}
	return t, nil
}

// MaxInviteTTL is the longest that an invite can be valid.
const MaxInviteTTL = 10 * 365 * 24 * time.Hour

// Invite makes an invite that this node will honour, and forgets old ones.
func (r *Roster) Invite(ttl time.Duration, uses uint32) (t Token, expires time.Time, err error) {
	now := r.opts.Now()
	expires = now.Add(ttl + time.Second - 1).Truncate(time.Second)
	err = r.Edit(func(v *View, edits Edits) error {
		if err := v.checkCanInvite(); err != nil {
			return err
		}
		edits.forgetInvites(v, now)
		t = Token{Cluster: v.Cluster, Key: v.Self.Key, Secret: random(secretSize), Address: v.Self.PeerAddress}
		edits[fieldInvite+t.ID()] = &wire.Invite{
			SecretHash:  t.hash(),
			Inviter:     v.Self.Name,
			ExpireUnix:  expires.Unix(),
			Uses:        uses,
			Retirements: v.retirements,
		}
		return v.CheckActive()
	})
	return t, expires, err
}

// maxClosedInvites is how many of its invites that admit nobody a member keeps, to list them and to
// tell a latecomer why it is refused.
const maxClosedInvites = 32

// forgetInvites deletes the invites that expired a day ago, and the closed ones beyond the newest
// few. It leaves those of other active members, which may be counting a use at this moment.
func (e Edits) forgetInvites(v *View, now time.Time) {
	closed := 0
	for _, invite := range slices.Backward(v.Invites(now)) {
		if invite.State == InviteOpen || invite.Inviter != v.Self.Name && !v.Gone(invite.Inviter) {
			continue
		}
		closed++
		if closed > maxClosedInvites || now.Sub(invite.Expires) > 24*time.Hour {
			e[fieldInvite+invite.ID] = nil
			e[fieldRevoked+invite.ID] = nil
		}
	}
}

// Honours reports whether this node would admit a newcomer with t.
func (r *Roster) Honours(t Token) bool {
	v := r.View()
	_, err := v.invite(t, r.opts.Now())
	return err == nil && t.Address == v.Self.PeerAddress
}

func (v *View) invite(t Token, now time.Time) (*wire.Invite, error) {
	refuse := func(why string) (*wire.Invite, error) {
		return nil, fault.New(codes.PermissionDenied, "the invite %s: get a new one with `sledctl invite`", why)
	}
	invite := &wire.Invite{}
	known := v.read(fieldInvite+t.ID(), invite) && subtle.ConstantTimeCompare(invite.GetSecretHash(), t.hash()) == 1
	if !known || invite.GetInviter() != v.Self.Name {
		return refuse("is not known to " + v.Self.Name)
	}
	if err := v.CheckActive(); err != nil {
		return nil, err
	}
	switch v.inviteState(t.ID(), invite, now) {
	case InviteRevoked:
		return refuse("was revoked")
	case InviteExpired:
		return refuse("expired at " + time.Unix(invite.GetExpireUnix(), 0).UTC().Format(time.RFC3339))
	case InviteUsedUp:
		return refuse("is used up")
	}
	return invite, nil
}

// InviteState says whether an invite would admit a sled, or why not.
type InviteState int

// The states of an invite.
const (
	InviteOpen InviteState = iota
	InviteUsedUp
	InviteExpired
	InviteRevoked
)

func (v *View) inviteState(id string, invite *wire.Invite, now time.Time) InviteState {
	_, revoked := v.Doc.Get(fieldRevoked + id)
	// An inviter that was retired and came back does not bring its invites along.
	retired := slices.ContainsFunc(v.Members, func(m Member) bool {
		return m.Name == invite.GetInviter() && m.Retirement.GetNumber() > invite.GetRetirements()
	})
	switch {
	case revoked || retired:
		return InviteRevoked
	case now.Unix() >= invite.GetExpireUnix():
		return InviteExpired
	case invite.GetUsed() >= invite.GetUses():
		return InviteUsedUp
	}
	return InviteOpen
}

// InviteInfo describes an invite, without its secret.
type InviteInfo struct {
	ID, Inviter string
	State       InviteState
	Uses, Used  uint32
	Expires     time.Time
}

// Invites returns every member's invites, by expiry.
func (v *View) Invites(now time.Time) (invites []InviteInfo) {
	for id := range v.Doc.Fields(fieldInvite) {
		if in := (&wire.Invite{}); v.read(fieldInvite+id, in) {
			invites = append(invites, InviteInfo{
				ID:      id,
				Inviter: in.GetInviter(),
				State:   v.inviteState(id, in, now),
				Uses:    in.GetUses(),
				Used:    in.GetUsed(),
				Expires: time.Unix(in.GetExpireUnix(), 0),
			})
		}
	}
	slices.SortStableFunc(invites, func(a, b InviteInfo) int { return a.Expires.Compare(b.Expires) })
	return invites
}

// RevokeInvite cancels an invite of any member, and returns its id. Its errors never quote the
// argument, in case someone passed the secret by mistake.
func (r *Roster) RevokeInvite(which string) (id string, err error) {
	id = strings.TrimSpace(which)
	return id, r.Edit(func(v *View, edits Edits) error {
		if _, ok := v.Doc.Get(fieldInvite + id); !ok {
			return fault.New(codes.NotFound, "no invite has that id; `sledctl invite list` shows them")
		}
		// This has a field of its own, so that a concurrent use of the invite cannot overwrite it.
		edits[fieldRevoked+id] = &emptypb.Empty{}
		return v.CheckActive()
	})
}
