package entity

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// mergeUnknown merges the encoded fields that this version does not know, so that every replica
// ends with the same bytes, and so with the same hash.
//
// For each field number the greater value wins: the longer encoding, then the higher number, then
// the later bytes. That is the right merge for a flag, a counter and a set that only grows. A new
// field that must merge in another way needs a feature, so that every member knows it.
func mergeUnknown(a, b []byte) []byte {
	if len(b) == 0 {
		return a
	}
	fields := splitFields(a)
	for number, theirs := range splitFields(b) {
		if compareFields(theirs, fields[number]) > 0 {
			fields[number] = theirs
		}
	}
	var merged []byte
	for _, number := range slices.Sorted(maps.Keys(fields)) {
		merged = append(merged, fields[number]...)
	}
	return merged
}

// splitFields groups encoded fields, with their tags, by number. The protobuf decoder has
// checked them.
func splitFields(encoded []byte) map[protowire.Number][]byte {
	fields := map[protowire.Number][]byte{}
	for len(encoded) > 0 {
		number, _, size := protowire.ConsumeField(encoded)
		fields[number] = append(fields[number], encoded[:size]...)
		encoded = encoded[size:]
	}
	return fields
}

func compareFields(a, b []byte) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(numberIn(a), numberIn(b)), bytes.Compare(a, b))
}

// numberIn returns the value of an encoded field, or 0 if it is not a number.
func numberIn(field []byte) uint64 {
	_, kind, tagSize := protowire.ConsumeTag(field)
	if tagSize < 0 {
		return 0
	}
	var value uint64
	switch kind {
	case protowire.VarintType:
		value, _ = protowire.ConsumeVarint(field[tagSize:])
	case protowire.Fixed64Type:
		value, _ = protowire.ConsumeFixed64(field[tagSize:])
	case protowire.Fixed32Type:
		short, _ := protowire.ConsumeFixed32(field[tagSize:])
		value = uint64(short)
	}
	return value
}
