package daemon

import "testing"

func TestTheFilesNameChoosesTheProgram(t *testing.T) {
	for path, want := range map[string]Program{
		"sledd":                  Sled,
		"/opt/gateway/bin/sledd": Sled,
		"./sledd-1.2":            Sled,
		"gateway":                Gateway,
		"/usr/bin/gateway":       Gateway,
		"bin/sledmesh-gateway":   Gateway,
		"gateway.new":            Gateway,
	} {
		if got := ProgramAt(path); got != want {
			t.Errorf("%s runs as %s", path, got.Name)
		}
	}
}
