// Command sledhook is "sledctl hook" in a program that starts much faster.
//
//	sledhook AGENT [FLAGS]
//
// It has the node on this machine answer the call, and runs sledctl whenever that node cannot.
package main

import (
	"os"

	"github.com/sledmesh/sledmesh/internal/agent/relay"
)

func main() { os.Exit(relay.Main(os.Args[1:])) }
