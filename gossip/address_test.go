package gossip

import (
	"net/netip"
	"strings"
	"testing"
)

func TestANameThatIsLoopbackHereIsNotAdvertised(t *testing.T) {
	parse := func(list string) (ips []netip.Addr) {
		for _, text := range strings.Fields(list) {
			ips = append(ips, netip.MustParseAddr(text))
		}
		return ips
	}
	for _, c := range []struct {
		bind, named, own, want string
		guessed                bool
	}{
		{"0.0.0.0", "203.0.113.7", "10.0.0.2", "203.0.113.7", false},
		{"0.0.0.0", "127.0.1.1 2001:db8::2", "10.0.0.2", "2001:db8::2", false},
		{"0.0.0.0", "127.0.1.1 ::1", "10.0.0.2", "10.0.0.2", true},
		{"::", "127.0.1.1", "", "127.0.1.1", true},
		{"10.0.0.3", "127.0.1.1", "10.0.0.2", "10.0.0.3", false},
		{"127.0.0.2", "127.0.1.1", "10.0.0.2", "127.0.0.2", false},
		{"127.0.1.1", "127.0.1.1 10.0.0.2", "10.0.0.2", "127.0.1.1", false},
	} {
		got, guessed := reachable(parse(c.bind)[0], parse(c.named), func() []netip.Addr { return parse(c.own) })
		if got.String() != c.want || guessed != c.guessed {
			t.Errorf("%+v: got %s, guessed %v", c, got, guessed)
		}
	}
}
