//go:build !unix

package socket

import "errors"

// Dial always fails, because no node runs on this system.
func Dial(string) (*Conn, error) { return nil, errors.ErrUnsupported }
