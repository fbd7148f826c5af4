package daemon

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

type gitHubFlags struct {
	GithubSecret     string `group:"Webhooks" xor:"github" help:"Accept GitHub webhooks that are signed with this secret. Other users of the machine can see a flag, so prefer the variable or the file." placeholder:"SECRET"`
	GithubSecretFile string `group:"Webhooks" xor:"github" help:"The same, with the secret in a file." placeholder:"FILE"`
}

func (f *gitHubFlags) gitHubSecret() (string, error) {
	if f.GithubSecretFile == "" {
		return strings.TrimSpace(f.GithubSecret), nil
	}
	text, err := os.ReadFile(f.GithubSecretFile)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return "", fmt.Errorf("--github-secret-file: %w", err)
	}
	secret := strings.TrimSpace(string(text))
	if secret == "" || strings.ContainsAny(secret, "\r\n") {
		return "", fmt.Errorf("--github-secret-file: %s must hold the secret alone, on one line", f.GithubSecretFile)
	}
	return secret, nil
}
