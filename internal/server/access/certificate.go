package access

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/secret"
)

// Certificate is the API's TLS certificate. It is read again when its files change, so a renewal
// needs no restart.
type Certificate struct {
	certFile, keyFile string
	logger            *slog.Logger

	mu    sync.Mutex
	stamp string // the files' times and sizes when they were last read
	pair  *tls.Certificate
}

// LoadCertificate reads a PEM certificate chain and its key.
func LoadCertificate(certFile, keyFile string, logger *slog.Logger) (*Certificate, error) {
	c := &Certificate{certFile: certFile, keyFile: keyFile, logger: logger}
	return c, c.load(c.stat())
}

func (c *Certificate) stat() (stamp string) {
	for _, file := range []string{c.certFile, c.keyFile} {
		if info, err := os.Stat(file); err == nil {
			stamp += fmt.Sprintln(info.ModTime().UnixNano(), info.Size())
		}
	}
	return stamp
}

func (c *Certificate) load(stamp string) error {
	c.stamp = stamp
	chain, err := secret.ReadFile(c.certFile)
	if err != nil {
		return fmt.Errorf("--tls-cert-file: %w", err)
	}
	key, err := secret.ReadFile(c.keyFile)
	if err != nil {
		return fmt.Errorf("--tls-key-file: %w", err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return fmt.Errorf("--tls-cert-file and --tls-key-file must be "+
			"a PEM certificate and its unencrypted key (%w)", err)
	}
	if info, err := os.Stat(c.keyFile); err == nil && info.Mode()&0o004 != 0 {
		c.logger.Warn("every user can read the TLS key: run chmod 600 on --tls-key-file")
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		c.logger.Warn("the TLS certificate has expired, and clients will refuse it: renew it",
			"file", c.certFile, "expired", pair.Leaf.NotAfter)
	}
	c.pair = &pair
	return nil
}

func (c *Certificate) current() *tls.Certificate {
	stamp := c.stat()
	c.mu.Lock()
	defer c.mu.Unlock()
	if stamp != c.stamp {
		if err := c.load(stamp); err != nil {
			c.logger.Warn("still serving the TLS certificate from before its files changed", "error", err)
		}
	}
	return c.pair
}

// Expiry returns when the certificate in use expires.
func (c *Certificate) Expiry() time.Time { return c.current().Leaf.NotAfter }

// Config returns a new server configuration.
func (c *Certificate) Config() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current(), nil },
	}
}
