package gossip

import (
	"bytes"
	"fmt"
	"log/slog"
	"testing"
	"time"
)

type observer struct {
	beacon string
	news   chan string
}

func (o observer) Beacon() []byte   { return []byte(o.beacon) }
func (o observer) Lost(name string) { o.note("lost " + name) }

func (o observer) Heard(name string, beacon []byte) { o.note(fmt.Sprintf("heard %s %s", name, beacon)) }

func (o observer) note(news string) {
	select {
	case o.news <- news:
	default:
	}
}

func (o observer) await(t *testing.T, want string) {
	t.Helper()
	for timeout := time.After(time.Minute); ; {
		select {
		case got := <-o.news:
			if got == want {
				return
			}
		case <-timeout:
			t.Fatalf("never %s", want)
		}
	}
}

func key(b byte) []byte { return bytes.Repeat([]byte{b}, 32) }

func start(t *testing.T, name, cluster string, key []byte) (*Mesh, observer, string) {
	o := observer{name + "'s beacon", make(chan string, 100)}
	m, err := Start(t.Context(), Config{
		Name: name, Cluster: cluster, Key: key, Host: "127.0.0.1", AdvertiseHost: "127.0.0.1", Observer: o, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	return m, o, fmt.Sprint("127.0.0.1:", m.Port())
}

func TestMembersHearEachOthersBeaconsAndDepartures(t *testing.T) {
	a, seen, address := start(t, "a", "c", key(1))
	b, _, _ := start(t, "b", "c", key(1))
	if err := b.Join(address); err != nil {
		t.Fatal(err)
	}
	seen.await(t, "heard b b's beacon")
	if err := b.Close(); err != nil {
		t.Fatal(err)
	}
	seen.await(t, "lost b")
	if a.Alive("b") {
		t.Error("b is still alive")
	}
}

func TestAnotherClusterOrAnOldKeyCannotJoin(t *testing.T) {
	a, _, address := start(t, "a", "c", key(1))
	foreign, _, _ := start(t, "foreign", "other", key(1))
	b, _, _ := start(t, "b", "c", key(1))
	if foreign.Join(address) == nil {
		t.Error("another cluster joined")
	}
	if err := a.SetKey(key(2)); err != nil || b.Join(address) == nil {
		t.Errorf("the old key joined (%v)", err)
	}
	if err := b.SetKey(key(2)); err != nil || b.Join(address) != nil {
		t.Errorf("the new key did not join (%v)", err)
	}
}
