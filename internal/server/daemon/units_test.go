package daemon

import (
	"os"
	"strings"
	"testing"
)

// A Go panic exits with 2, as a wrong setting does, unless GOTRACEBACK turns it into a signal.
func TestSystemdRestartsANodeAfterAnyFailureButAWrongSetting(t *testing.T) {
	for _, name := range []string{"sledd", "sledmesh-gateway"} {
		unit, err := os.ReadFile("../../../packaging/systemd/" + name + ".service")
		if err != nil {
			t.Fatal(err)
		}
		for _, line := range []string{"Restart=on-failure", "RestartPreventExitStatus=2", "Environment=GOTRACEBACK=crash", "LimitCORE=0"} {
			if !strings.Contains(string(unit), "\n"+line+"\n") {
				t.Errorf("%s lacks %s", name, line)
			}
		}
	}
}
