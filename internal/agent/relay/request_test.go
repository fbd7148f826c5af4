package relay

import (
	"bytes"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
)

var request = Request{
	Args: []string{"claude", "--scope=a b", ""}, Started: time.Unix(5, 6), Input: []byte("{\x00}"),
	Process: Process{Dir: "/web", Env: []string{"GIT_X=1\n2"}},
}

func TestARequestIsDecodedOnlyByTheSameBuild(t *testing.T) {
	encoded := request.Append(nil)
	if got, err := Decode(encoded); err != nil || !reflect.DeepEqual(*got, request) {
		t.Errorf("got %+v, %v", got, err)
	}
	other := bytes.Replace(encoded, []byte(format+" "), []byte(format+" v0.0.1"), 1)
	if _, err := Decode(other); err == nil || !strings.Contains(err.Error(), "version") {
		t.Errorf("another version gave %v", err)
	}
	for size := range len(encoded) - len(request.Input) {
		if _, err := Decode(encoded[:size]); err == nil {
			t.Errorf("the first %d bytes passed", size)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(request.Append(nil)[len(identity()):])
	f.Fuzz(func(t *testing.T, rest []byte) {
		encoded := append([]byte(identity()), rest...)
		alloctest.Bound(t, len(encoded), 100, func() { _, _ = Decode(encoded) })
	})
}

func TestSledhookLinksNothingThatIsSlowToStart(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "../../../cmd/sledhook").Output()
	if err != nil || !bytes.Contains(out, []byte("agent/relay")) {
		t.Fatal(err, string(out))
	}
	for name := range strings.Lines(string(out)) {
		for _, slow := range []string{"google.golang.org/", "regexp", "crypto/", "net\n", "encoding/json"} {
			if strings.HasPrefix(name, slow) {
				t.Errorf("sledhook imports %s", name)
			}
		}
	}
}
