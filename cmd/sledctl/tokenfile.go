package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/sledmesh/sledmesh/internal/platform/secret"
)

// token returns the API token, or "". The file wins over SLEDMESH_TOKEN, so that an installed hook
// does not depend on the shell in which its agent was started. --token wins over the file.
func (g *globals) token() (string, error) {
	givenAsFlag := g.Token != "" && g.Token != os.Getenv("SLEDMESH_TOKEN")
	if g.TokenFile == "" || givenAsFlag {
		return strings.TrimSpace(g.Token), nil
	}
	text, err := secret.ReadFile(g.TokenFile)
	if err != nil {
		return "", fmt.Errorf("--token-file: %w", err)
	}
	words := strings.Fields(string(text))
	if len(words) != 1 {
		return "", errors.New("--token-file: the file must hold one token and nothing else")
	}
	return words[0], nil
}
