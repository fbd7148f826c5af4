package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
)

// eachRequest handles a stream's requests in order. It returns when the client is done, handle
// fails, the caller's token is revoked or the server stops. It first finishes the current request.
func eachRequest[Req, Resp any](s *Server, stream grpc.BidiStreamingServer[Req, Resp], handle func(*Req) error) error {
	// Recv runs on another goroutine, because only the return of the RPC's handler can interrupt it.
	var (
		handling sync.Mutex
		returned bool
		ended    = make(chan error, 1)
	)
	go func() {
		for {
			req, err := stream.Recv()
			handling.Lock()
			if err == nil && !returned {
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
	returned = true
	return cmp.Or(stream.Context().Err(), context.Canceled)
}
