package daemon

import (
	"fmt"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/internal/store"
)

type restoreCommand struct {
	File *os.File `arg:"" help:"The backup, or - for standard input."`
}

func (c *restoreCommand) Run(in *invocation) error {
	defer c.File.Close()
	if err := store.Restore(vfs.Default, in.data, c.File); err != nil {
		return fmt.Errorf("restore %s: %w", c.File.Name(), err)
	}
	fmt.Printf("Restored. Make sure that the node it came from is stopped, then run: %s --data %s\n", in.Name, in.data)
	return nil
}
