// Command gateway is the member that clients and operators talk to. It holds a
// full replica, so it answers for sleds that are down.
package main

import (
	"os"

	"github.com/sledmesh/sledmesh/internal/server/daemon"
)

func main() {
	os.Exit(daemon.Main(daemon.Program{
		Name: "gateway", Port: 7410, Gateway: true,
		Description: "A sledmesh gateway: one view of every sled's events, for clients and operators.",
	}, os.Args[1:]))
}
