// Package bytesize reads and prints a number of bytes as people write it.
package bytesize

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Size is a flag's value, as Go, Docker, systemd or Kubernetes would write it.
type Size uint64

var syntax = regexp.MustCompile(`^(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])i?)?b?$`)

// UnmarshalText takes every unit as a power of 1024, and a plain number as bytes. It refuses less than 1 MiB.
func (s *Size) UnmarshalText(text []byte) error {
	clean := strings.ToLower(strings.TrimSpace(string(text)))
	if clean == "" {
		return nil // an unset variable
	}
	match := syntax.FindStringSubmatch(clean)
	if match == nil {
		return fmt.Errorf("%q is not a size, such as 512MiB or 2GiB", text)
	}
	size, _ := strconv.ParseFloat(match[1], 64) // the syntax allows only numbers
	if unit := match[2]; unit != "" {
		size *= math.Pow(1024, float64(1+strings.Index("kmgt", unit)))
	}
	if size < 1<<20 || size > 1<<50 {
		return fmt.Errorf("%q is out of range: give a size with its unit, such as 512MiB or 2GiB", text)
	}
	*s = Size(size)
	return nil
}

// String gives the size to one decimal place, as in "1.5 GiB".
func (s Size) String() string {
	size, units := float64(s), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[0]
}
