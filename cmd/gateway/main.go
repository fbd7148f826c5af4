// Command gateway is the member that clients and operators talk to. It holds a
// full replica, so it answers for sleds that are down.
//
// This package is for "go install". In a release, gateway is a link to sledd.
package main

import (
	"os"

	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/server/daemon"
)

func main() {
	os.Exit(daemon.Main(daemon.Gateway, hook.Serve, os.Args[1:]))
}
