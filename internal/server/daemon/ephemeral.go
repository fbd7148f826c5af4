package daemon

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sledmesh/sledmesh/internal/server/node"
)

// serveEphemeral is serve for a node that lasts for one job. Unless it was given them, it makes up
// a name and a data directory. It deletes that directory once the cluster has all that was in it.
func serveEphemeral(in *invocation, config node.Config) (err error) {
	config.Ephemeral = true
	// Runners often share a host name.
	config.DefaultName = fmt.Sprintf("%.24s-%.8s", config.DefaultName, strings.ToLower(rand.Text()))
	usual, _ := filepath.Abs(defaultDataDir(in.Program))
	temporary := config.Dir == usual
	if temporary {
		config.Dir, err = os.MkdirTemp("", "sledmesh-")
		if err != nil {
			return fmt.Errorf("--ephemeral: %w: choose a directory with --data", err)
		}
	}
	err = serve(in, config)
	if errors.Is(err, node.ErrNotHandedOver) {
		return fmt.Errorf("%w. Its data is kept in %s: to hand it over, start it again with the same flags and "+
			"--data %[2]s, and stop it", err, config.Dir)
	}
	if temporary {
		err = errors.Join(err, os.RemoveAll(config.Dir))
	}
	return err
}
