package connlimit

import (
	"net/netip"
	"testing"
)

func TestOneMachineCannotTakeEveryPlace(t *testing.T) {
	l := Listen(nil, 4, "test", nil).(*listener)
	greedy, other, local := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), netip.IPv6Loopback()
	for i, step := range []struct {
		host netip.Addr
		want bool
	}{{greedy, true}, {greedy, true}, {greedy, false}, {other, true}, {local, true}, {local, false}} {
		if l.take(step.host) != step.want {
			t.Fatalf("connection %d, from %v: want %v", i, step.host, step.want)
		}
	}
	for _, host := range []netip.Addr{greedy, greedy, other, local} {
		l.release(host)
	}
	if l.open != 0 || len(l.byHost) != 0 {
		t.Errorf("%d are still counted: %v", l.open, l.byHost)
	}
}
