// Command dialer is the least that a hook written in Go can do. It reads its input, and dials the Unix
// socket that its argument names. The hook row compares sledhook with it.
package main

import (
	"io"
	"net"
	"os"
)

func main() {
	if _, err := io.ReadAll(os.Stdin); err != nil {
		os.Exit(1)
	}
	if _, err := net.Dial("unix", os.Args[1]); err != nil {
		os.Exit(1)
	}
}
