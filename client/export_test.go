package client

import (
	"context"

	"google.golang.org/grpc/connectivity"
)

// KnowsItsNode reports whether the next call can go out without first asking the node who it is.
func (c *Client) KnowsItsNode() bool {
	t, err := c.reach(context.Background(), 0)
	return err == nil && t.conn.GetState() == connectivity.Ready
}
