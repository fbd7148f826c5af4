package dial

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
)

// failure makes one call to an address, and returns why it could not connect.
func failure(t *testing.T, address string, creds credentials.TransportCredentials) *Error {
	t.Helper()
	conn, err := Direct(address, creds)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	cause := conn.Cause(conn.Invoke(t.Context(), "/any.Service/Call", &emptypb.Empty{}, &emptypb.Empty{}))
	failed, ok := errors.AsType[*Error](cause)
	if !ok {
		t.Fatalf("the cause is %#v", cause)
	}
	return failed
}

func TestAClosedPortIsAFailureToConnect(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	got := failure(t, listener.Addr().String(), insecure.NewCredentials())
	if got.Stage != Connecting || !errors.Is(got, syscall.ECONNREFUSED) || got.Error() != "connection refused" {
		t.Errorf("got %q at stage %d", got, got.Stage)
	}
}

func TestAnUntrustedCertificateIsAFailedHandshake(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	got := failure(t, server.Listener.Addr().String(), credentials.NewTLS(&tls.Config{}))
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](got); got.Stage != Handshaking || !untrusted {
		t.Errorf("got %q at stage %d", got, got.Stage)
	}
}
