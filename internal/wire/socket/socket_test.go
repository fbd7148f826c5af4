package socket

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/wire/socket/locate"
)

func inEmptyTempDir(t *testing.T) {
	tmp, err := os.MkdirTemp("", "s") //nolint:usetesting // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(tmp) })
	t.Setenv("TMPDIR", tmp)
}

func mustListen(t *testing.T, address string) *net.UnixListener {
	t.Helper()
	l, err := Listen(t.Context(), address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l.(tidyListener).Listener.(*net.UnixListener)
}

func reaches(address string) bool {
	c, err := Dial(address)
	return err == nil && c.Close() == nil
}

func TestASocketAnswersForTheAddressesThatReachItsPort(t *testing.T) {
	inEmptyTempDir(t)
	mustListen(t, "127.0.0.1:1")
	mustListen(t, "[::]:2")
	mustListen(t, "127.0.0.2:3")
	for address, want := range map[string]bool{
		"127.0.0.1:1": true, "localhost:1": true, "127.0.0.1:2": true, "127.0.0.2:3": true,
		"127.0.0.2:1": false, "127.0.0.1:3": false, "[::1]:1": false, "192.0.2.1:2": false, "example.net:1": false, "": false,
	} {
		if reaches(address) != want {
			t.Errorf("%q reaches a socket: %v", address, !want)
		}
	}
	if _, err := Listen(t.Context(), "192.0.2.1:4"); !errors.Is(err, ErrRemote) {
		t.Errorf("got %v", err)
	}
}

func TestTheSocketOfAKilledNodeIsRefusedAndThenReplaced(t *testing.T) {
	inEmptyTempDir(t)
	killed := mustListen(t, "127.0.0.1:1")
	killed.SetUnlinkOnClose(false)
	killed.Close()
	if reaches("127.0.0.1:1") {
		t.Error("a dead socket answers")
	}
	info, err := os.Stat(mustListen(t, "127.0.0.1:1").Addr().String())
	if err != nil || info.Mode().Perm() != 0o600 || !reaches("127.0.0.1:1") {
		t.Errorf("the new socket: %v, %v", info, err)
	}
}

func TestADirectoryThatOthersCouldUseIsNotTrusted(t *testing.T) {
	for name, spoil := range map[string]func() error{
		"open": func() error { return os.Chmod(locate.Dir(), 0o777) },
		"a link": func() error {
			return errors.Join(os.Rename(locate.Dir(), locate.Dir()+"x"), os.Symlink(locate.Dir()+"x", locate.Dir()))
		},
	} {
		inEmptyTempDir(t)
		mustListen(t, "127.0.0.1:1")
		if err := spoil(); err != nil {
			t.Fatal(err)
		}
		if _, err := Listen(t.Context(), "127.0.0.1:2"); reaches("127.0.0.1:1") || err == nil || !strings.Contains(err.Error(), "mode 700") {
			t.Errorf("a directory that is %s is used: %v", name, err)
		}
	}
}
