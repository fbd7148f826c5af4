package peer

import (
	"crypto/ed25519"

	"google.golang.org/grpc"
)

const (
	ProtocolHeader = protocolHeader
	StrangerCalls  = strangerCalls
)

// Dial connects as a Client does, for calls that a Client would not make.
func (c *Client) Dial(address string, key ed25519.PublicKey) (*grpc.ClientConn, error) {
	return c.dial(address, key)
}

var StrangerTime = &strangerTime
