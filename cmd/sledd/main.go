// Command sledd is a sled: it logs pipeline events, holds a full replica of its
// cluster's, and tells sessions what is new. Started under the name gateway, it is a gateway.
package main

import (
	"os"

	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/server/daemon"
)

func main() {
	os.Exit(daemon.Main(daemon.ProgramAt(os.Args[0]), hook.Serve, os.Args[1:]))
}
