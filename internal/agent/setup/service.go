package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/sledmesh/sledmesh/internal/agent/settings"
)

const (
	unitName = "sledd.service"
	// unitMark begins a unit that setup wrote. Any other unit is the person's.
	unitMark = `# "sledctl setup" wrote this file, and "sledctl setup --undo" removes it.` + "\n"
	// unitText takes the lines that set variables, and the program.
	unitText = unitMark + `[Unit]
Description=sledmesh sled

[Service]
Type=exec
%sEnvironmentFile=-%%E/sledmesh/sledd.env
ExecStart=%s
Restart=on-failure
RestartSec=2
RestartPreventExitStatus=2

[Install]
WantedBy=default.target
`
	systemctlTimeout = time.Minute
)

// Service plans to run sledd as a systemd user service, which starts when the user logs in.
// Its error says why this machine cannot have one.
func Service(ctx context.Context, sledctl string) (Plan, error) {
	// The sledd beside this sledctl is of the same release.
	sledd, err := exec.LookPath(filepath.Join(filepath.Dir(sledctl), "sledd"))
	if err != nil {
		sledd, err = exec.LookPath("sledd")
	}
	if err != nil {
		return nil, errors.New("sledd is not installed")
	}
	if err := systemctl(ctx, "show-environment"); err != nil {
		return nil, errors.New("systemd does not run user services here")
	}
	text, err := unit(sledd)
	if err != nil {
		return nil, err
	}
	step := Step{
		Subject: "service", Action: "run " + sledd + " now, and at each login",
		edit: func() (*settings.File, error) {
			file, err := readUnit()
			if err != nil {
				return nil, err
			}
			if file.Text() != "" && !strings.HasPrefix(file.Text(), unitMark) {
				return nil, fmt.Errorf(`%s is your own; start it with "systemctl --user start sledd"`, file.Path)
			}
			file.SetText(text)
			return file, nil
		},
		afterSave: func(ctx context.Context) error {
			if err := systemctl(ctx, "daemon-reload"); err != nil {
				return err
			}
			return systemctl(ctx, "enable", "--now", unitName)
		},
	}
	var plan Plan
	plan.add(step)
	if len(plan) == 0 { // The unit is there, and only has to be started.
		step.Path, _ = unitPath()
		plan = Plan{step}
	}
	return plan, nil
}

// unit returns the text of the service. It uses the data directory that "sledd" would use in this shell.
func unit(sledd string) (string, error) {
	if strings.ContainsAny(sledd, `"'\$`) || strings.ContainsFunc(sledd, unicode.IsControl) {
		return "", fmt.Errorf("systemd cannot run a program whose path is %q", sledd)
	}
	var variables strings.Builder
	for _, name := range []string{"XDG_STATE_HOME", "SLEDMESH_DATA"} {
		if value := os.Getenv(name); value != "" {
			path, err := filepath.Abs(value)
			if err != nil {
				return "", err
			}
			fmt.Fprintf(&variables, "Environment=%s\n", quoteForUnit(name+"="+path))
		}
	}
	return fmt.Sprintf(unitText, &variables, quoteForUnit(sledd)), nil
}

// quoteForUnit makes text one word. systemd reads C's escapes in quotes, and "%" starts a specifier.
func quoteForUnit(text string) string { return strings.ReplaceAll(fmt.Sprintf("%q", text), "%", "%%") }

func removeService() Plan {
	file, err := readUnit()
	if err != nil || !strings.HasPrefix(file.Text(), unitMark) {
		return nil
	}
	file.SetText("")
	var plan Plan
	plan.add(Step{
		Subject: "service", Action: "stop and remove the service, and keep the sled's data",
		edit:       func() (*settings.File, error) { return file, nil },
		beforeSave: func(ctx context.Context) error { return systemctl(ctx, "disable", "--now", unitName) },
		afterSave:  func(ctx context.Context) error { return systemctl(ctx, "daemon-reload") },
	})
	return plan
}

func unitPath() (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "systemd", "user", unitName), err
}

func readUnit() (*settings.File, error) {
	path, err := unitPath()
	if err != nil {
		return nil, err
	}
	return settings.ReadFile(path)
}

func systemctl(ctx context.Context, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, systemctlTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "systemctl", append([]string{"--user"}, args...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", strings.Join(cmd.Args, " "), err, strings.TrimSpace(string(out)))
	}
	return nil
}
