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

func (f promptFlags) prompts() (c conversation.Config, err error) {
	if f.Profiles != "" {
		data, err := os.ReadFile(f.Profiles)
		if err == nil {
			data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
		}
		if err == nil {
			c.Profiles, err = profile.Parse(data)
		}
		if err != nil {
			return c, fmt.Errorf("--profiles %s: %w", f.Profiles, err)
		}
	}
	for _, name := range f.Summarizer {
		offered := conversation.Summarizer{Name: name}
		if name != compact.Extractive {
			if offered.Model, err = summarize.New(name, summarize.Options{Getenv: os.Getenv, Profiles: c.Profiles}); err != nil {
				return c, fmt.Errorf("--summarizer: %w", err)
			}
		}
		c.Summarizers = append(c.Summarizers, offered)
	}
	return c, nil
}
