package cachewatch

import "encoding/binary"

// Parts lists the hashes and sizes of some of a request's parts, at partBytes for each. It is stored.
type Parts []byte

const partBytes = 8

// part is a hash, and the size in bytes of what was hashed.
type part struct{ hash, size uint32 }

// then returns one part that stands for p followed by next.
func (p part) then(next part) part { return part{31*p.hash + next.hash, p.size + next.size} }

func (s Parts) len() int { return len(s) / partBytes }

func (s Parts) at(i int) part {
	return part{binary.BigEndian.Uint32(s[i*partBytes:]), binary.BigEndian.Uint32(s[i*partBytes+4:])}
}

func (s Parts) first(n int) Parts { return s[:min(n, s.len())*partBytes] }

func (s Parts) after(n int) Parts { return s[n*partBytes:] }

func (s Parts) add(p part) Parts {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(s, p.hash), p.size)
}

// addBounded adds a part, or merges it into the last one if there are maxHeadParts.
func (s Parts) addBounded(p part) Parts {
	if last := maxHeadParts - 1; s.len() > last {
		return s.first(last).add(s.at(last).then(p))
	}
	return s.add(p)
}

func (s Parts) size() (n int) {
	for i := range s.len() {
		n += int(s.at(i).size)
	}
	return n
}

// overlap says how much of an older list of parts a newer one has.
type overlap struct {
	// same is how many parts at the start are the same, and sameSize is their size.
	same, sameSize int
	// found is how many of the older parts are anywhere in the newer list, and foundSize is their size.
	found, foundSize int
}

func (s Parts) overlap(newer Parts) (o overlap) {
	for o.same < min(s.len(), newer.len()) && s.at(o.same) == newer.at(o.same) {
		o.sameSize += int(s.at(o.same).size)
		o.same++
	}
	o.found, o.foundSize = o.same, o.sameSize
	if o.same == s.len() {
		return o
	}
	missing := make(map[part]int, s.len()-o.same)
	for i := o.same; i < s.len(); i++ {
		missing[s.at(i)]++
	}
	for i := o.same; i < newer.len(); i++ {
		if p := newer.at(i); missing[p] > 0 {
			missing[p]--
			o.found++
			o.foundSize += int(p.size)
		}
	}
	return o
}
