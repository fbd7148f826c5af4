// Package greedy plays the callers that cost a node the most memory: watchers that stop reading,
// and requests of the largest size and the worst shape. Tests and the benchmark aim it at a node
// that they have started.
package greedy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/wire/codec"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Target is a node's two API addresses.
type Target struct{ GRPC, HTTP string }

// dial returns a connection that closes when ctx ends. Its windows are the smallest that gRPC
// allows, so the replies that it does not read stay on the node.
func (t Target) dial(ctx context.Context) (*grpc.ClientConn, error) {
	conn, err := grpc.NewClient("passthrough:///"+t.GRPC, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(codec.Codec{})))
	if err == nil {
		context.AfterFunc(ctx, func() { conn.Close() })
	}
	return conn, err
}

// fullBatch returns n events whose fields are as long as they may be.
func fullBatch(n int) *pb.AppendEventsRequest {
	name := strings.Repeat("n", model.MaxField)
	return &pb.AppendEventsRequest{Events: slices.Repeat([]*pb.Event{{
		Project: name, Story: name, FromStage: name, ToStage: name, Label: name, Session: name,
		Note: strings.Repeat("x", model.MaxNote),
	}}, n)}
}

// StallWatchers logs 11 MB of events, and opens n watches of them that are never read. A fifth are
// over HTTP. They stay open until ctx ends, or the node closes them.
func (t Target) StallWatchers(ctx context.Context, n int) error {
	conn, err := t.dial(ctx)
	if err != nil {
		return err
	}
	if _, err := pb.NewEventServiceClient(conn).AppendEvents(ctx, fullBatch(2000)); err != nil {
		return err
	}
	for i := range n {
		switch {
		case i%5 == 4:
			err = t.stallOverHTTP(ctx)
		case i%100 == 0:
			conn, err = t.dial(ctx)
			fallthrough
		default:
			err = errors.Join(err, stallOverGRPC(ctx, conn))
		}
		if err != nil {
			return fmt.Errorf("watcher %d: %w", i, err)
		}
	}
	return nil
}

func stallOverGRPC(ctx context.Context, conn *grpc.ClientConn) error {
	watch, err := pb.NewEventServiceClient(conn).WatchEvents(ctx, &pb.WatchEventsRequest{})
	if err != nil {
		return err
	}
	if header, _ := watch.Header(); header == nil { // it was refused, and Recv says why
		_, err = watch.Recv()
	}
	return err
}

func (t Target) stallOverHTTP(ctx context.Context) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", t.HTTP)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	const accepted = "HTTP/1.1 200"
	status := make([]byte, len(accepted))
	_, writeErr := io.WriteString(conn, "GET /v1/events:watch HTTP/1.1\r\nHost: localhost\r\n\r\n")
	if _, err := io.ReadFull(conn, status); err != nil || string(status) != accepted {
		return errors.Join(writeErr, err, fmt.Errorf("the node answered %q", status))
	}
	return nil
}

// Request is an encoded request. Its Route is a gRPC method, or the path of a POST.
type Request struct {
	Route, ContentType string
	Body               []byte
	// Valid says that the node must carry it out in the end. Otherwise it must reject it.
	Valid bool
}

// WorstRequests returns one request of each costly shape, at the largest size divided by shrink.
func WorstRequests(shrink int) ([]Request, error) {
	batch := fullBatch(model.MaxBatch / shrink)
	encoded, encodeErr := proto.Marshal(batch)
	asJSON, jsonErr := protojson.Marshal(batch)
	zeros := func(size int) string { return "[" + strings.Repeat("0,", (size-256)/shrink/2) + "0]" }
	messages, err := proto.Marshal(&pb.AppendMessagesRequest{
		Session: "greedy", Format: "anthropic", Messages: `{"role":"user","content":` + zeros(32<<20) + "}",
	})
	cloudEvent := `{"specversion":"1.0","id":"1","source":"s","type":"t","subject":"s","data":` + zeros(25<<20) + "}"
	emptyEvents := bytes.Repeat([]byte{1<<3 | 2, 0}, 32<<20/shrink)
	return []Request{
		{Route: pb.EventService_AppendEvents_FullMethodName, Body: encoded, Valid: true},
		{Route: "/v1/events", ContentType: "application/json", Body: asJSON, Valid: true},
		{Route: pb.EventService_AppendEvents_FullMethodName, Body: emptyEvents},
		{Route: pb.PromptService_AppendMessages_FullMethodName, Body: messages},
		{Route: "/v1/cloudevents", ContentType: "application/cloudevents+json", Body: []byte(cloudEvent), Valid: true},
	}, errors.Join(encodeErr, jsonErr, err)
}

// Flood sends n of the requests at once, each on a connection of its own. It repeats those that
// are refused with a retry delay, and returns how often that happened. It fails unless each has
// the outcome that it should.
func (t Target) Flood(ctx context.Context, requests []Request, n int) (refusals int, err error) {
	var refused atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for i := range n {
		group.Go(func() error {
			r := requests[i%len(requests)]
			err := t.send(ctx, r)
			for ; err != nil && fault.From(err).RetryDelay > 0 && ctx.Err() == nil; err = t.send(ctx, r) {
				refused.Add(1)
				time.Sleep(fault.From(err).RetryDelay)
			}
			if r.Valid && err == nil || !r.Valid && err != nil && fault.From(err).Code == codes.InvalidArgument {
				return nil
			}
			return errors.Join(fmt.Errorf("%s, of %d bytes, had the wrong outcome", r.Route, len(r.Body)), err)
		})
	}
	err = group.Wait()
	return int(refused.Load()), err
}

func (t Target) send(ctx context.Context, r Request) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if r.ContentType == "" {
		conn, err := t.dial(ctx)
		if err != nil {
			return err
		}
		return conn.Invoke(ctx, r.Route, codec.Raw(r.Body), new(codec.Raw))
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+t.HTTP+r.Route, bytes.NewReader(r.Body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", r.ContentType)
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if resp.StatusCode == http.StatusOK {
		return err
	}
	delay, _ := time.ParseDuration(resp.Header.Get("Retry-After") + "s") // 0 without the header
	return &fault.Error{Code: codes.Unknown, Message: fmt.Sprintf("%s: %s", resp.Status, text), RetryDelay: delay}
}
