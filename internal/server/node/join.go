package node

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

const (
	joinTimeout = 15 * time.Second
	// With --join-file the inviter may be starting too, so it gets this long.
	joinFileWait = 2 * time.Minute
)

// parseInvite returns nil for no text.
func parseInvite(field, text string) (*roster.Token, error) {
	if text == "" {
		return nil, nil
	}
	t, err := roster.ParseToken(text)
	if err != nil {
		return nil, fault.Invalid(field, "%v", err)
	}
	return &t, nil
}

// Join has the running node adopted, with its history.
func (n *Node) Join(ctx context.Context, token string) error {
	t, err := roster.ParseToken(token)
	if err != nil {
		return fault.Invalid("token", "%v", err)
	}
	return n.join(ctx, t)
}

func (n *Node) join(ctx context.Context, t roster.Token) error {
	n.joining.Lock()
	defer n.joining.Unlock()
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	if err := n.Peers.Join(ctx, t); err != nil {
		return err
	}
	n.Peers.AddSeed(t.Address)
	return nil
}

func (n *Node) joinAtStart(ctx context.Context, invite *roster.Token) error {
	join := func(t roster.Token) error {
		if v := n.Roster.View(); v.Cluster != t.Cluster || !v.Self.Active() {
			return n.join(ctx, t)
		}
		n.Peers.AddSeed(t.Address) // a member's start does not depend on its inviter
		return nil
	}
	if invite != nil {
		return join(*invite)
	}
	file := n.config.JoinFile
	if file == "" {
		return nil
	}
	member := len(n.Roster.View().Peers()) > 0
	start := time.Now()
	for tries := 0; ; tries++ {
		invite, err := readInvite(file)
		if err == nil {
			err = join(*invite)
		}
		mayWorkSoon := errors.Is(err, os.ErrNotExist) || err != nil && fault.From(err).Code == codes.Unavailable
		if member && err != nil {
			n.logger.Warn("already a member; ignoring --join-file", "cause", err)
			return nil
		}
		if !mayWorkSoon || time.Since(start) > joinFileWait {
			return err
		}
		if tries == 0 {
			n.logger.Info("waiting to join", "cause", err)
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func readInvite(file string) (*roster.Token, error) {
	raw, err := os.ReadFile(file)
	if err == nil {
		raw, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	}
	if err == nil && strings.TrimSpace(string(raw)) == "" {
		// A shell creates the file before the invite is in it, so treat it as not there yet.
		err = fmt.Errorf("%s is empty (%w)", file, os.ErrNotExist)
	}
	if err != nil {
		return nil, fmt.Errorf("--join-file: %w", err)
	}
	return parseInvite("--join-file "+file, string(raw))
}

// writeInviteFile puts a reusable invite in the file. It leaves one that is still valid, because
// a new invite would also admit the sleds that were retired since.
func (n *Node) writeInviteFile() error {
	file := n.config.InviteFile
	if file == "" {
		return nil
	}
	if t, err := readInvite(file); err == nil && n.Roster.Honours(*t) {
		return nil
	}
	t, _, err := n.Roster.Invite(roster.MaxInviteTTL, math.MaxUint32)
	if err == nil {
		err = access.WriteSecret(file, t.Encode())
	}
	if err != nil {
		return fmt.Errorf("--invite-file: %w", err)
	}
	return nil
}
