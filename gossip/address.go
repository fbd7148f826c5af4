package gossip

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
)

// addresses returns the IP addresses to listen on and to advertise. memberlist takes no names.
func addresses(ctx context.Context, c Config, logger *slog.Logger) (bind, advertise netip.Addr, err error) {
	binds, err := resolve(ctx, c.Host)
	if err != nil {
		return bind, advertise, err
	}
	named, err := resolve(ctx, c.AdvertiseHost)
	if err != nil {
		return bind, advertise, err
	}
	bind = binds[0]
	if _, err := netip.ParseAddr(c.AdvertiseHost); err == nil || c.AdvertiseHost == "localhost" {
		return bind, named[0], nil
	}
	advertise, guessed := reachable(bind, named, interfaceAddresses)
	if guessed {
		logger.Warn("the advertised name is loopback on this machine, so gossip guesses its address: "+
			"correct /etc/hosts, or give --advertise an IP address", "name", c.AdvertiseHost, "guess", advertise)
	}
	return bind, advertise, nil
}

// reachable chooses among the addresses of this machine's name. Debian maps that name to 127.0.1.1
// in /etc/hosts, where no other machine would find it.
func reachable(bind netip.Addr, named []netip.Addr, own func() []netip.Addr) (_ netip.Addr, guessed bool) {
	if i := slices.IndexFunc(named, func(a netip.Addr) bool { return a == bind || !a.IsLoopback() }); i >= 0 {
		return named[i], false
	}
	if !bind.IsUnspecified() {
		return bind, false
	}
	return append(own(), named[0])[0], true
}

// interfaceAddresses returns the addresses at which other machines may reach this one, IPv4 first.
func interfaceAddresses() (found []netip.Addr) {
	all, _ := net.InterfaceAddrs() // without them, the caller falls back on the name's address
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			found = append(found, prefix.Addr())
		}
	}
	return ipv4First(found)
}

// resolve returns at least one address, IPv4 first.
func resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, fmt.Errorf("gossip address: %w", err)
	}
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	return ipv4First(ips), nil
}

func ipv4First(ips []netip.Addr) []netip.Addr {
	slices.SortStableFunc(ips, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return ips
}
