package daemon

import (
	"os"
	"strings"
	"testing"
)

// A Go panic exits with 2, as a wrong setting does, so no status may be exempt.
func TestSystemdRestartsANodeAfterAnyFailure(t *testing.T) {
	for _, name := range []string{"sledd", "sledmesh-gateway"} {
		unit, err := os.ReadFile("../../../packaging/systemd/" + name + ".service")
		if text := string(unit); err != nil || !strings.Contains(text, "\nRestart=on-failure\n") || strings.Contains(text, "ExitStatus=") {
			t.Errorf("%s: %v\n%s", name, err, unit)
		}
	}
}
