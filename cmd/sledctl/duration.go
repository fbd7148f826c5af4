package main

import (
	"fmt"
	"time"

	"github.com/xhit/go-str2duration/v2"
	"google.golang.org/protobuf/types/known/durationpb"
)

// duration is a flag's length of time. It also accepts days, as in "1d12h".
type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := str2duration.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a length of time, such as 90s, 15m, 2h or 7d", text)
	}
	*d = duration(parsed)
	return nil
}

// proto returns nil for a flag that was not given.
func (d *duration) proto() *durationpb.Duration {
	if d == nil {
		return nil
	}
	return durationpb.New(time.Duration(*d))
}
