// Package codec is gRPC's protobuf codec, for the API and the Go client, with less
// copying and fewer allocations. The bytes on the wire, and what they mean, are the same.
package codec

import (
	"fmt"
	"math/bits"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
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

// gRPC's own pool clears a whole MiB for any message above 32 KiB. Making this one fails only for a
// size beyond an int.
var pool, _ = mem.NewBinaryTieredBufferPool(11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21)

// Name is that of the codec that this one stands in for.
func (Codec) Name() string { return "proto" }

// Marshal encodes a protobuf message, or passes on a Raw or the result of EncodeSized.
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case Raw:
		return mem.BufferSlice{mem.SliceBuffer(v)}, nil
	case mem.Buffer:
		return mem.BufferSlice{v}, nil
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

// The sizes of the pool's smallest and largest buffers.
const (
	smallestPooled = 1 << 11
	largestPooled  = 1 << 21
)

// Capacity returns the bytes that EncodeSized holds for a message of size bytes.
func Capacity(size int) int {
	if size > largestPooled {
		return size
	}
	return 1 << bits.Len(uint(max(size, smallestPooled)-1))
}

// EncodeSized encodes m, for which proto.Size has just returned size. It calls freed once gRPC has
// written the result or dropped it. If a connection closes first, gRPC may never do either.
func EncodeSized(m proto.Message, size int, freed func()) (mem.Buffer, error) {
	var buf *[]byte
	if size > largestPooled {
		buf = new(make([]byte, size))
	} else {
		buf = pool.Get(Capacity(size)) // gRPC never frees a buffer that is smaller
	}
	encoded, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buf)[:0], m)
	*buf = encoded
	return mem.NewBuffer(buf, notifyingPool(freed)), err
}

// Write encodes m, for which proto.Size has just returned size, after room bytes. It lends the result to write.
func Write(m proto.Message, room, size int, write func([]byte) error) error {
	buf := pool.Get(Capacity(room + size))
	defer notifyingPool(func() {}).Put(buf)
	encoded, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buf)[:room], m)
	if err != nil {
		return err
	}
	return write(encoded)
}

// notifyingPool is the pool, but it calls itself when it gets a buffer back.
type notifyingPool func()

func (notifyingPool) Get(size int) *[]byte { return pool.Get(size) }

func (freed notifyingPool) Put(buf *[]byte) {
	if cap(*buf) <= largestPooled {
		pool.Put(buf)
	}
	freed()
}

// Unmarshal decodes into a protobuf message, or fills a *Raw.
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	switch v := v.(type) {
	case *Raw:
		*v = data.Materialize()
		return nil
	case proto.Message:
		buf := data.MaterializeToBuffer(pool)
		defer buf.Free()
		return proto.Unmarshal(buf.ReadOnlyData(), v)
	}
	return fmt.Errorf("cannot decode into a %T: it is no protobuf message", v)
}
