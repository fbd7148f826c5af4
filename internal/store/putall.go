package store

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// PutAll is Put for segments of sleds' logs, of which those of different sleds share one sync. One that
// is refused does not stop the others. It reports whether any was left out because it would leave a gap.
func (s *Store) PutAll(segments []*wire.Segment) (gap bool, err error) {
	for len(segments) > 0 {
		firsts, later := map[string]*wire.Segment{}, []*wire.Segment{}
		for _, seg := range segments {
			sled := seg.GetLog().GetSled()
			switch nameErr := checkSledName(sled); {
			case nameErr != nil:
				err = cmp.Or(err, nameErr)
			case seg.GetExpired():
				gap = true
			case firsts[sled] == nil:
				firsts[sled] = seg
			default:
				later = append(later, seg)
			}
		}
		gapNow, errNow := s.putTogether(firsts)
		gap, err, segments = gap || gapNow, cmp.Or(err, errNow), later
	}
	return gap, err
}

// putTogether stores one segment for each of some sleds, as one write.
func (s *Store) putTogether(bySled map[string]*wire.Segment) (gap bool, refused error) {
	defer s.Hold().Release()
	var parts []*write
	all := &write{}
	for _, sled := range slices.Sorted(maps.Keys(bySled)) { // all callers take the locks in one order
		defer s.lockPuts(sled)()
		part, head, _, err := s.preparePut(bySled[sled])
		switch {
		case part != nil:
			parts, all.size = append(parts, part), all.size+part.size
		case errors.Is(err, crdt.ErrNoParent) || err == nil && head < bySled[sled].GetFirst():
			gap = true
		default:
			refused = cmp.Or(refused, err)
		}
	}
	if parts == nil {
		return gap, refused
	}
	all.stage = func(g *group) {
		for _, part := range parts {
			part.stage(g)
			refused = cmp.Or(refused, part.err)
		}
	}
	all.publish = func() {
		for _, part := range parts {
			if part.err == nil {
				part.publish()
			}
		}
	}
	err := s.commit(all)
	return gap, cmp.Or(err, refused)
}
