package daemon

import (
	"fmt"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/service/conversation"
	"github.com/sledmesh/sledmesh/internal/service/summarize"
)

type promptFlags struct {
	Profiles   string   `group:"Prompts" help:"A JSON file that changes the table of models' windows and caches." placeholder:"FILE"`
	Summarizer []string `group:"Prompts" help:"Offer openai:MODEL or anthropic:MODEL for compaction, with the provider's usual API_KEY and BASE_URL variables. The first named is the default; without any, \"extractive\"." placeholder:"NAME"`
}

func (f promptFlags) promptConfig() (c conversation.Config, err error) {
	if f.Profiles != "" {
		c.Profiles, err = readProfiles(f.Profiles)
		if err != nil {
			return c, fmt.Errorf("--profiles %s: %w", f.Profiles, err)
		}
	}
	for _, name := range f.Summarizer {
		offered := conversation.Summarizer{Name: name}
		if name != compact.Extractive {
			offered.Model, err = summarize.New(name, summarize.Options{Getenv: os.Getenv, Profiles: c.Profiles})
			if err != nil {
				return c, fmt.Errorf("--summarizer: %w", err)
			}
		}
		c.Summarizers = append(c.Summarizers, offered)
	}
	return c, nil
}

// readProfiles reads a file in UTF-8, or in the encoding that its byte order mark names.
func readProfiles(path string) (profile.Table, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return profile.Table{}, err
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return profile.Table{}, err
	}
	return profile.Parse(data)
}
