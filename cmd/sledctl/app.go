package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/wire/dial"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	defaultAddrs = "127.0.0.1:7400,127.0.0.1:7410"
	scopeHelp    = `"all" or "sleds:a,b", then any of "; project:P", "; story:GLOB", "; label:L"`
)

// globals are the flags of every command.
type globals struct {
	Addr      string        `placeholder:"HOST:PORT" help:"The nodes to call, with commas: the first that answers is used. Default: 127.0.0.1:7400, then 127.0.0.1:7410."`
	Token     string        `placeholder:"TOKEN" help:"The API token, if the node asks for one."`
	TokenFile string        `placeholder:"FILE" help:"A file that holds the API token."`
	TLS       bool          `name:"tls" help:"Use TLS, and trust the system's authorities."`
	TLSCA     string        `name:"tls-ca" placeholder:"FILE" help:"Use TLS, and trust the certificates in this PEM file."`
	Timeout   time.Duration `default:"20s" help:"How long one call may take, retries included; 0 is for ever."`
	JSON      bool          `help:"Print the reply as JSON."`
}

// app is what a command runs with.
type app struct {
	*globals
	stdin          io.Reader
	stdout, stderr io.Writer

	// Set by connect.
	client *client.Client
	node   *pb.GetNodeResponse

	mu      sync.Mutex      // guards stderr and noticed
	noticed map[string]bool // see noticeOnce
}

// newClient returns a client that has not connected yet. The caller closes it.
func (a *app) newClient() (*client.Client, error) {
	token, err := a.token()
	if err != nil {
		return nil, err
	}
	opts := client.Options{Token: token, OnRetry: func(err error) {
		a.noticeOnce("%s; trying again", phrase.Explain(err))
	}}
	if a.TLS || a.TLSCA != "" {
		opts.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if a.TLSCA != "" {
		pem, err := os.ReadFile(a.TLSCA)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		opts.TLS.RootCAs = x509.NewCertPool()
		if !opts.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", a.TLSCA)
		}
	}
	addrs := a.Addr
	if strings.TrimSpace(addrs) == "" {
		addrs = defaultAddrs
	}
	return client.New(strings.FieldsFunc(addrs, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }), opts)
}

// connect sets a.client and a.node. It fails at once if no node is running;
// later calls wait out a restart.
func (a *app) connect(ctx context.Context) (err error) {
	if a.client == nil {
		a.client, err = a.newClient()
		if err != nil {
			return err
		}
	}
	ctx, cancel := a.deadline(ctx, 0)
	defer cancel()
	a.node, err = reach(ctx, a.client)
	return err
}

// connectError is a failure to reach any node, and what to do about it.
type connectError struct {
	cause  error
	remedy string
}

func (e *connectError) Error() string { return e.cause.Error() + "; " + e.remedy }

func reach(ctx context.Context, cl *client.Client) (*pb.GetNodeResponse, error) {
	node, err := cl.Node(ctx)
	if status.Code(err) != codes.Unavailable {
		return node, err
	}
	return nil, &connectError{err, connectRemedy(err)}
}

// connectRemedy says what to try when no node could be reached.
func connectRemedy(err error) string {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	failure, failed := errors.AsType[*dial.Error](err)
	switch {
	case os.Getenv("CODEX_SANDBOX_NETWORK_DISABLED") != "":
		return "Codex's sandbox blocks the network, even to this machine: use the sledmesh MCP tools, " +
			"or set network_access = true under [sandbox_workspace_write] in Codex's config.toml"
	case badCertificate:
		return "check --tls-ca, and that --addr is a name in the node's certificate"
	case failed && failure.Stage == dial.Handshaking:
		return "check that the node serves TLS on that port"
	case failed && failure.Stage == dial.Proxying:
		return "check that HTTPS_PROXY can reach the node, or add the node's host to NO_PROXY"
	case errors.Is(err, dial.ErrSilent):
		return "check that the node is running, and that nothing blocks its port"
	case failed:
		return `start one with "sledd", or name one with --addr`
	default:
		return "check that --addr is a node's gRPC port, and whether it needs --tls"
	}
}

func (a *app) close() {
	if a.client != nil {
		a.client.Close()
	}
}

// deadline bounds one call by --timeout, plus the time that it was asked to wait.
func (a *app) deadline(ctx context.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	if a.Timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, a.Timeout+max(wait, 0))
}

// call connects, and runs a command that makes one call under --timeout.
func (a *app) call(ctx context.Context, do func(context.Context, *client.Client) error) error {
	if err := a.connect(ctx); err != nil {
		return err
	}
	ctx, cancel := a.deadline(ctx, 0)
	defer cancel()
	return do(ctx, a.client)
}

// open opens a file argument, for which "-" is standard input.
func (a *app) open(name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(a.stdin), nil
	}
	return os.Open(name)
}
