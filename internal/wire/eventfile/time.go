package eventfile

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

var (
	decimal = regexp.MustCompile(`^-?\d+(\.\d+)?(E[-+]?\d\d?)?$`)
	// zonedLayouts are RFC 3339, and the unambiguous forms that date, git, Go and PostgreSQL print.
	zonedLayouts = []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00",
		"2006-01-02T15:04:05 Z0700", "2006-01-02T15:04:05 Z07:00", "2006-01-02T15:04:05 UTC",
		"2006-01-02T15:04:05 Z0700 MST",
	}
	// zonelessLayouts are refused, but recognised so that the error can show what to write.
	zonelessLayouts = []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}
)

// ParseTime reads RFC 3339 or Unix seconds. Blank text is nil. It never guesses a zone or a unit.
func ParseTime(text string) (*timestamppb.Timestamp, error) {
	const firstYear, lastYear = 1678, 2261 // the whole years that int64 nanoseconds can hold
	clean := strings.ToUpper(strings.TrimSpace(text))
	if clean == "" {
		return nil, nil
	}
	if seconds, ok := parseDecimal(clean); ok {
		nanos := new(big.Int).Div(new(big.Int).Mul(seconds.Num(), big.NewInt(1e9)), seconds.Denom())
		t := time.Unix(0, nanos.Int64()).UTC()
		if !nanos.IsInt64() || t.Year() < firstYear || t.Year() > lastYear {
			return nil, fmt.Errorf("%s as Unix seconds is outside the years %d to %d; "+
				"if it counts milliseconds, divide it by 1000", clean, firstYear, lastYear)
		}
		return timestamppb.New(t), nil
	}
	if date := len(time.DateOnly); len(clean) > date && clean[date] == ' ' {
		clean = clean[:date] + "T" + clean[date+1:]
	}
	for _, layout := range zonedLayouts {
		if t, err := time.Parse(layout, clean); err == nil {
			if year := t.UTC().Year(); year < firstYear || year > lastYear {
				return nil, fmt.Errorf("%q is outside the years %d to %d", text, firstYear, lastYear)
			}
			return timestamppb.New(t), nil
		}
	}
	for _, layout := range zonelessLayouts {
		if t, err := time.Parse(layout, clean); err == nil {
			return nil, fmt.Errorf("%q has no time zone: for UTC write %s", text, t.Format(time.RFC3339Nano))
		}
	}
	return nil, fmt.Errorf("%.60q is not a time: write RFC 3339, such as 2026-03-02T09:14:07Z, or Unix seconds", text)
}

func parseDecimal(text string) (*big.Rat, bool) {
	if len(text) > 64 || !decimal.MatchString(text) {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}
