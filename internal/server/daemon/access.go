package daemon

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/server/api"
	"github.com/sledmesh/sledmesh/internal/server/node"
)

// maxLimit is far above what a process can hold open, and far below an overflow.
const maxLimit = 1 << 24

type accessFlags struct {
	TLSCertFile    string   `group:"Access" name:"tls-cert-file" help:"Serve gRPC and HTTP over TLS, with the PEM certificate chain in this file. A renewed one is picked up." placeholder:"FILE"`
	TLSKeyFile     string   `group:"Access" name:"tls-key-file" help:"The certificate's PEM key." placeholder:"FILE"`
	AdminTokenFile string   `group:"Access" help:"Keep an admin's API token in this file, making one if need be. From then on every member asks every caller for a token." placeholder:"FILE"`
	Insecure       bool     `group:"Access" help:"Serve the API on an address that is not loopback even without TLS or tokens."`
	AllowHost      []string `group:"Access" help:"A further name that an API without tokens accepts in Host and Origin." placeholder:"NAME"`
	MaxConnections int      `group:"Access" help:"The most connections to the gRPC port, and to the HTTP port." default:"${connections}"`
	MaxStreams     int      `group:"Access" help:"The most open streams and waiting calls." default:"${streams}"`
	Pprof          bool     `group:"Access" help:"Serve Go's profiler at /debug/pprof/, to admins."`
}

// applyAccess checks the flags, and sets their part of config.
func (f *accessFlags) applyAccess(config *node.Config) (err error) {
	for _, name := range f.AllowHost {
		if name == "" || strings.ContainsAny(name, "/* ") {
			return fmt.Errorf("--allow-host %q is no host name: "+
				"give one such as sleds.example.org, with no scheme or wildcard", name)
		}
	}
	if min(f.MaxConnections, f.MaxStreams) < 1 || max(f.MaxConnections, f.MaxStreams) > maxLimit {
		return fmt.Errorf("--max-connections and --max-streams must be 1 to %d", maxLimit)
	}
	config.AdminTokenFile = f.AdminTokenFile
	config.Insecure = f.Insecure
	config.API = api.Config{
		AllowHosts:     f.AllowHost,
		MaxConnections: f.MaxConnections,
		MaxStreams:     f.MaxStreams,
		Pprof:          f.Pprof,
	}
	switch {
	case (f.TLSCertFile == "") != (f.TLSKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-key-file go together: give both")
	case f.TLSCertFile != "":
		config.API.Certificate, err = access.LoadCertificate(f.TLSCertFile, f.TLSKeyFile, config.Logger)
	}
	return err
}
