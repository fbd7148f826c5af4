package node

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// leaveTime is how long a stopping ephemeral node tries to hand over. Kubernetes allows a stop 30 seconds.
const leaveTime = 25 * time.Second

// ErrNotHandedOver is wrapped by the error of Close if an ephemeral node may hold data that no other member has.
var ErrNotHandedOver = errors.New("this ephemeral sled has not handed over all that it holds")

// checkEphemeral fails if the node was started as an ephemeral one, and has not become one.
func (n *Node) checkEphemeral() error {
	v := n.Roster.View()
	switch {
	case !n.config.Ephemeral || v.Self.Ephemeral && v.Self.Active():
		return nil
	case len(v.Peers()) == 0:
		return errors.New("--ephemeral needs a cluster to hand its data to: give --join or --join-file")
	default:
		return fmt.Errorf("--ephemeral: sled %q is a lasting member, "+
			"because it joined without the flag or its inviter "+
			"needs an upgrade: drop the flag, or run `sledctl retire %[1]s` and use a new data directory", v.Self.Name)
	}
}

// leave has an ephemeral node hand over and be retired. It does nothing on any other node.
func (n *Node) leave() error {
	if !n.Roster.View().Self.Ephemeral {
		return nil
	}
	// A retirement replaces the gossip key. Nobody could read a goodbye after it, and all would go on probing.
	if err := n.closeGossip(); err != nil {
		n.logger.Debug("gossip did not close", "error", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTime)
	defer cancel()
	heir, err := n.Peers.Leave(ctx)
	if err != nil {
		return fmt.Errorf("%w: %s", ErrNotHandedOver, err.Error()) // a cancelled call must not pass for a clean stop
	}
	n.logger.Info("handed over and retired", "to", heir)
	return nil
}
