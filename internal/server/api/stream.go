package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
)

// eachRequest handles a stream's requests in order, until the client is done,
// handle fails, its grant ends, or the server stops. A request that is being handled is finished first.
func eachRequest[Req, Resp any](s *Server, stream grpc.BidiStreamingServer[Req, Resp], handle func(*Req) error) error {
	// Only the handler's return interrupts Recv, so that runs on another goroutine.
	var (
		handling sync.Mutex
		over     bool
		ended    = make(chan error, 1)
	)
	go func() {
		for {
			req, err := stream.Recv()
			handling.Lock()
			if err == nil && !over {
				err = handle(req)
			}
			handling.Unlock()
			if err != nil {
				ended <- err
				return
			}
		}
	}()
	select {
	case err := <-ended:
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	case <-stream.Context().Done():
	case <-s.stopping.Done():
	}
	handling.Lock()
	defer handling.Unlock()
	over = true
	return cmp.Or(stream.Context().Err(), context.Canceled)
}
