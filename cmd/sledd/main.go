// Command sledd is a sled: it logs pipeline events, holds a full replica of its
// cluster's, and tells sessions what is new.
package main

import (
	"os"

	"github.com/sledmesh/sledmesh/internal/server/daemon"
)

func main() {
	os.Exit(daemon.Main(daemon.Program{
		Name: "sledd", Port: 7400,
		Description: "A sledmesh sled: logs pipeline events, replicates its cluster's, and tells LLM sessions what is new.",
	}, os.Args[1:]))
}
