package profile

import (
	"strings"
	"testing"
)

func TestLongestPrefixWinsBehindAnyRouter(t *testing.T) {
	for model, want := range map[string]Profile{
		"openai/GPT-4.1-mini":                  gpt(1_000_000, 300),
		"us.anthropic.claude-opus-4-5-2025-v1": claude(4096, false),
		"claude-fable-5-1":                     claude(1024, true),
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
	want := claude(4096, false)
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
