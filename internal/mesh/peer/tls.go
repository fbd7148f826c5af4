// Package peer carries members' calls to each other on gRPC streams, over TLS
// 1.3 in which both sides prove that they hold their Ed25519 key. A certificate
// here is only a wrapper for a key: the roster says whom to trust, no authority does.
package peer

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"

	"github.com/sledmesh/sledmesh/internal/mesh/roster"
)

const (
	// protocol is the version of internal/wire that this node speaks. Added
	// fields and calls do not change it.
	protocol = 1
	// protocolWithFeatures is what a caller claims if it may send the data of a feature. The first
	// release would take that data without noticing, but refuses a protocol that it does not know.
	protocolWithFeatures = 2
	protocolHeader       = "sledmesh-protocol"

	// maxMessage holds the largest append, or transcript record, with room to spare.
	maxMessage = 80 << 20
	window     = 4 << 20
)

func certificate(key ed25519.PrivateKey) (tls.Certificate, error) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make certificate: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}

// tlsConfig accepts only the key want; if that is nil, any key.
func tlsConfig(cert tls.Certificate, want ed25519.PublicKey) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{cert},
		NextProtos:             []string{"h2"},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // there is no chain to verify; VerifyConnection pins the key
		VerifyConnection: func(state tls.ConnectionState) error {
			key, err := keyOf(state)
			if err == nil && want != nil && !key.Equal(want) {
				return fmt.Errorf("%w: its key is %s, not %s",
					errWrongKey, roster.Fingerprint(key), roster.Fingerprint(want))
			}
			return err
		},
	}
}

var errWrongKey = errors.New("another node answers at this address")

func keyOf(state tls.ConnectionState) (ed25519.PublicKey, error) {
	if len(state.PeerCertificates) > 0 {
		if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("it is not a sledmesh node: it has no Ed25519 key")
}
