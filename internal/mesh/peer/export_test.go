package peer

import (
	"crypto/ed25519"

	"github.com/sledmesh/sledmesh/internal/wire/dial"
)

const (
	ProtocolHeader = protocolHeader
	StrangerCalls  = strangerCalls
)

// Dial connects as a Client does, for calls that a Client would not make.
func (c *Client) Dial(address string, key ed25519.PublicKey) (*dial.Conn, error) {
	return c.open(address, key)
}

var StrangerTime = &strangerTime
