package daemon

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sledmesh/sledmesh/internal/platform/secret"
)

type gitHubFlags struct {
	GithubSecret     string `group:"Webhooks" xor:"github" help:"Accept GitHub webhooks that are signed with this secret. Other users of the machine can see a flag, so prefer the variable or the file." placeholder:"SECRET"`
	GithubSecretFile string `group:"Webhooks" xor:"github" help:"The same, with the secret in a file." placeholder:"FILE"`
}

func (f *gitHubFlags) gitHubSecret() (string, error) {
	if f.GithubSecretFile == "" {
		return strings.TrimSpace(f.GithubSecret), nil
	}
	text, err := secret.ReadFile(f.GithubSecretFile)
	if err != nil {
		return "", fmt.Errorf("--github-secret-file: %w", err)
	}
	line := strings.TrimSpace(string(text))
	if line == "" || strings.ContainsAny(line, "\r\n") {
		return "", errors.New("--github-secret-file must hold the secret alone, on one line")
	}
	return line, nil
}
