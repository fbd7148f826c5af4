// Package codec is gRPC's protobuf codec, for the API and the Go client, with less
// copying and fewer allocations. The bytes on the wire, and what they mean, are the same.
package codec

import (
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// Window is the flow-control window of a stream. A fixed one spares each
	// exchange the ping with which gRPC would size it.
	Window = 1 << 20
	// Buffer lets a frame of calls cross a socket in one system call.
	Buffer = 256 << 10
)

// Codec implements encoding.CodecV2.
type Codec struct{}

// Raw is a message that is sent or received encoded. Once sent it must not be changed.
type Raw []byte

// gRPC's own pool clears a whole MiB for any message above 32 KiB.
var pool, _ = mem.NewBinaryTieredBufferPool(11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21) // fails only for a size beyond an int

// Name is that of the codec that this one stands in for.
func (Codec) Name() string { return "proto" }

// Marshal encodes a protobuf message, or passes on a Raw.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	if raw, ok := v.(Raw); ok {
		return mem.BufferSlice{mem.SliceBuffer(raw)}, nil
	}
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("cannot encode a %T: it is no protobuf message", v)
	}
	size := proto.Size(m)
	sized := proto.MarshalOptions{UseCachedSize: true}
	if mem.IsBelowBufferPoolingThreshold(size) {
		b, err := sized.MarshalAppend(make([]byte, 0, size), m)
		return mem.BufferSlice{mem.SliceBuffer(b)}, err
	}
	buf := pool.Get(size)
	if _, err := sized.MarshalAppend((*buf)[:0], m); err != nil {
		pool.Put(buf)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buf, pool)}, nil
}

// Unmarshal decodes into a protobuf message, or fills a *Raw.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch v := v.(type) {
	case *Raw:
		*v = data.Materialize()
		return nil
	case *pb.AppendEventsRequest, *pb.StreamAppendEventsRequest:
		return Decode(data.Materialize(), v.(proto.Message))
	case proto.Message:
		buf := data.MaterializeToBuffer(pool)
		defer buf.Free()
		return proto.Unmarshal(buf.ReadOnlyData(), v)
	}
	return fmt.Errorf("cannot decode into a %T: it is no protobuf message", v)
}
