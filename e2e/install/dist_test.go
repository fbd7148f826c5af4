package install

import (
	"cmp"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestDist(t *testing.T) {
	harness.Require(t, "SLEDMESH_TEST_INSTALL")
	dist, root := t.TempDir(), harness.Root(t)
	tools := cmp.Or(os.Getenv("SLEDMESH_TEST_TOOLS"), filepath.Join(root, "bin", "tools"))
	// Each platform compiles everything again, so one of each system stands for all.
	run(t, root, "make", "dist", "DIST="+dist, "TOOLS="+tools, "VERSION=v1.2.3", "CLIENTS=darwin/arm64 windows/amd64")

	t.Run("every file has its checksum", func(t *testing.T) {
		if out := run(t, dist, "sha256sum", "--check", "--strict", "SHA256SUMS"); strings.Count(out, ": OK\n") != 4 {
			t.Errorf("want four files, got:\n%s", out)
		}
	})

	t.Run("the main job runs from the archive", func(t *testing.T) {
		dir, name := t.TempDir(), "sledmesh_1.2.3_linux_"+runtime.GOARCH
		run(t, dir, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
		checkPrograms(t, filepath.Join(dir, name))
		if read(t, dir, name, "LICENSE") != read(t, root, "LICENSE") {
			t.Error("the archive's licence is not the project's")
		}
	})

	t.Run("the main job runs from the deb's files", func(t *testing.T) {
		dir, deb := t.TempDir(), filepath.Join(dist, "sledmesh_1.2.3_"+runtime.GOARCH+".deb")
		if got := run(t, dir, "dpkg-deb", "--show", deb); got != "sledmesh\t1.2.3\n" {
			t.Errorf("the package is %q", got)
		}
		run(t, dir, "dpkg-deb", "--extract", deb, ".")
		checkPrograms(t, filepath.Join(dir, "usr/bin"))
		checkUnit(t, dir, "sledd.service")
		checkUnit(t, dir, "sledmesh-gateway.service")
		checkCompletions(t, dir)
	})

	t.Run("sledctl and sledhook are built for macOS and Windows", func(t *testing.T) {
		dir := t.TempDir()
		run(t, dir, "tar", "-xzf", filepath.Join(dist, "sledctl_1.2.3_darwin_arm64.tar.gz"))
		run(t, dir, "unzip", filepath.Join(dist, "sledctl_1.2.3_windows_amd64.zip"))
		for system, pattern := range map[string]string{"darwin": "sledctl_1.2.3_darwin_arm64/%s", "windows": "sledctl_1.2.3_windows_amd64/%s.exe"} {
			for _, program := range []string{"sledctl", "sledhook"} {
				file := fmt.Sprintf(pattern, program)
				info, err := buildinfo.ReadFile(filepath.Join(dir, file))
				if err != nil || info.Path != module+"/cmd/"+program || !strings.Contains(info.String(), "GOOS="+system) {
					t.Errorf("%s is not %s for %s: %v, %v", file, program, system, info, err)
				}
			}
		}
	})
}

func checkPrograms(t *testing.T, bin string) {
	for _, program := range programs {
		if got := run(t, bin, "./"+program, "--version"); got != program+" v1.2.3\n" {
			t.Errorf("%s --version prints %q", program, got)
		}
		file, err := elf.Open(filepath.Join(bin, program))
		if err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("%s is not static", program)
		}
		file.Close()
	}
	if target, err := os.Readlink(filepath.Join(bin, "gateway")); target != "sledd" {
		t.Errorf("gateway is not a link to sledd: %q, %v", target, err)
	}
	// A static program must not call glibc's resolver. GODEBUG=netdns=1 would replace the setting to be checked.
	if !strings.Contains(read(t, bin, "sledd"), "netdns=go\x00") {
		t.Error("sledd was linked without netdns=go")
	}
	mainJob(t, bin)
}

// checkUnit has systemd check a unit of the package unpacked in root, and then
// runs its command with its settings and the name that its settings file suggests.
func checkUnit(t *testing.T, root, name string) {
	unit := read(t, root, "usr/lib/systemd/system", name)
	unit = strings.NewReplacer("=/usr/bin/", "="+root+"/usr/bin/", "=/var/", "="+root+"/var/", "=-/etc/", "=-"+root+"/etc/").Replace(unit)
	moved := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(moved, []byte(unit), 0o644); err != nil {
		t.Fatal(err)
	}
	if r := (harness.Command{Args: []string{"systemd-analyze", "verify", moved}}).Run(); r.Err != nil || strings.Contains(r.Stderr, name) {
		t.Errorf("systemd-analyze: %v: %s", r.Err, r.Stderr)
	}
	value := func(text, key string) string {
		match := regexp.MustCompile(`(?m)^` + key + `=-?(.*)`).FindStringSubmatch(text)
		if match == nil {
			t.Fatalf("%s has no %s", name, key)
		}
		return match[1]
	}
	sled := value(read(t, value(unit, "EnvironmentFile")), "#SLEDMESH_NAME")
	node := harness.Command{
		Args: strings.Fields(value(unit, "ExecStart")),
		Env:  []string{value(unit, "Environment"), "SLEDMESH_NAME=" + sled, "SLEDMESH_PORT=0", "HOME=" + t.TempDir()},
	}.Start(t)
	// The unit can write nowhere else.
	state := filepath.Join(root, "var/lib", value(unit, "StateDirectory"))
	if ready := node.WaitLog("msg=ready"); !strings.Contains(ready, "name="+sled+" ") || !strings.Contains(ready, state) {
		t.Errorf("%s logged %q, want the name %s and data in %s", name, ready, sled, state)
	}
	node.Stop()
}

func checkCompletions(t *testing.T, root string) {
	for shell, script := range map[string]string{
		"bash": `. usr/share/bash-completion/completions/sledctl; COMP_LINE="sledctl context --pe" $(complete -p sledctl | sed "s/.*-C '\(.*\)'.*/\1/")`,
		"fish": `source usr/share/fish/vendor_completions.d/sledctl.fish; complete -C "sledctl context --pe"`,
		"zsh":  `compadd() { print -l -- ${(P)2} }; words=(sledctl context --pe); CURRENT=3; f() { . usr/share/zsh/vendor-completions/_sledctl }; f`,
	} {
		env := []string{"HOME=" + t.TempDir(), "PATH=" + root + "/usr/bin:" + os.Getenv("PATH")}
		if got := (harness.Command{Args: []string{shell, "-c", script}, Dir: root, Env: env}).Must(t); got != "--peek\n" {
			t.Errorf("%s completes --pe as %q", shell, got)
		}
	}
}
