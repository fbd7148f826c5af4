package store

import (
	"fmt"

	"github.com/golang/snappy"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire"
)

// An entity's state is stored as an encoded wire.SessionState. A long one is mostly the same marks,
// once for each receipt. So in format 2 it is compressed, behind a byte with which no message starts.
const (
	compressedState = 0
	compressFrom    = 2 << 10
)

// packState returns the value that stores an encoded state.
func (s *Store) packState(encoded []byte) []byte {
	if len(encoded) < compressFrom || !s.FormatRaised() {
		return encoded
	}
	return append([]byte{compressedState}, snappy.Encode(nil, encoded)...)
}

// decodeState reads a stored value. It also returns the state's encoding, which is what members hash.
func decodeState(value []byte, into *wire.SessionState) (encoded []byte, err error) {
	encoded = value
	if len(value) > 0 && value[0] == compressedState {
		encoded, err = snappy.Decode(nil, value[1:])
	}
	if err == nil {
		err = proto.Unmarshal(encoded, into)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return encoded, nil
}
