package profile

import (
	"strings"
	"testing"
)

func TestLongestPrefixWinsBehindAnyRouter(t *testing.T) {
	for model, want := range map[string]Profile{
		"openai/GPT-4.1-mini":                  gpt(1_000_000, 300),
		"us.anthropic.claude-opus-4-5-2025-v1": claude(4096, false, 100, smallImages).replying(64_000),
		"claude-fable-5-1":                     claude(512, true, 600, largeImages),
	} {
		if got, known := (Table{}).Lookup(model); got != want || !known {
			t.Errorf("%s: got %+v", model, got)
		}
	}
	if got, known := (Table{}).Lookup("qwen3"); known || got.Family != Other {
		t.Errorf("an unknown model: got %+v", got)
	}
}

func TestOverrideChangesOnlyTheFieldsThatItNames(t *testing.T) {
	table, err := Parse([]byte(`{"claude-opus-4-5-x":{"window":7},"claude-":{"cache_ttl_seconds":3600},"Qwen/":{"window":32768}}`))
	if err != nil {
		t.Fatal(err)
	}
	want := claude(4096, false, 100, smallImages).replying(64_000)
	want.CacheTTLSeconds, want.Window = 3600, 7
	if got, _ := table.Lookup("claude-opus-4-5-x1"); got != want {
		t.Errorf("got %+v", got)
	}
	if got, known := table.Lookup("qwen/qwen3"); !known || got.Window != 32768 {
		t.Errorf("got %+v", got)
	}
	for file, want := range map[string]string{`{"m":{"windw":1}}`: "windw", `{"m":{"window":0}}`: `profile "m": window`, `[]`: "JSON object", `{}{}`: "more after"} {
		if _, err := Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", file, err)
		}
	}
}

func TestClaudeHasItsDocumentedLimitsHoweverItsVersionIsWritten(t *testing.T) {
	for model, want := range map[string][3]int{
		"claude-opus-5":              {512, 600, 4784},
		"claude-mythos-5-1":          {512, 600, 4784},
		"claude-sonnet-5":            {1024, 600, 4784},
		"claude-sonnet-5.5":          {512, 600, 4784},
		"claude-mythos-preview":      {2048, 600, 4784},
		"claude-opus-4-8":            {1024, 600, 4784},
		"anthropic/claude-opus-4.7":  {2048, 600, 4784},
		"anthropic/claude-opus-4.5":  {4096, 100, 1600},
		"claude-sonnet-4-6":          {1024, 600, 1600},
		"claude-haiku-4.5":           {4096, 100, 1600},
		"anthropic/claude-3.5-haiku": {2048, 100, 1600},
	} {
		p, _ := Table{}.Lookup(model)
		if got := [3]int{p.MinPrefixTokens, p.MaxImages, p.ImageTokens}; got != want {
			t.Errorf("%s: the shortest prefix, the most images and an image's tokens are %v, want %v", model, got, want)
		}
	}
	table, err := Parse([]byte(`{"claude-opus-4.5":{"window":7}}`))
	if p, _ := table.Lookup("claude-opus-4-5"); err != nil || p.Window != 7 {
		t.Errorf("an override with a dot: got %+v, %v", p, err)
	}
}
