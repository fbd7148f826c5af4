package daemon

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestReadyAsksAtTheAPIHost(t *testing.T) {
	for apiHost, listens := range map[string]string{"127.0.0.2": "127.0.0.2", "::1": "::1", "0.0.0.0": "127.0.0.1", "::": "127.0.0.1"} {
		t.Run(apiHost, func(t *testing.T) {
			l, err := net.Listen("tcp", net.JoinHostPort(listens, "0"))
			if err != nil {
				t.Skip(err)
			}
			server := &httptest.Server{Listener: l, Config: &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})}}
			server.Start()
			defer server.Close()
			ready := readyCommand{APIHost: apiHost, Port: l.Addr().(*net.TCPAddr).Port - 1}
			if err := ready.Run(&invocation{ctx: t.Context()}); err != nil {
				t.Error(err)
			}
		})
	}
}
