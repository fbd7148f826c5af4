//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestCacheSumsUpUsageAndPricesEachMiss(t *testing.T) {
	c, _ := alone(t)
	has(t, c.fails("cache", "s"), `no session "s"`)
	c.ok("session", "set", "s")
	has(t, c.ok("cache", "s"), "No usage has been reported")
	report := func(model string, read, write int) {
		c.given(fmt.Sprintf(`{"input_tokens":100,"cache_read_input_tokens":%d,"cache_creation_input_tokens":%d}`, read, write)).
			ok("usage", "s", "-", "--format", "anthropic", "--model", model)
	}
	report("a", 0, 8000)
	report("b\x1b", 0, 3000)
	report("a", 0, 8000)
	report("b\x1b", 1000, 2000)
	report("a", 0, 8000)
	report("a", 8000, 0)
	c.given(`{}`).ok("usage", "s", "-", "--format", "anthropic", "--model", "a")

	var s cacheSummary
	check(json.Unmarshal([]byte(c.ok("cache", "s", "--json")), &s))
	equal(t, fmt.Sprint(s.Responses, s.Unknown, s.Read, s.Written, s.Uncached, s.Wasted, len(s.Warnings)), "7 1 9000 29000 600 18000 2")
	equal(t, fmt.Sprint(s.Warnings[0].Request, s.Warnings[0].Wasted, s.Warnings[1].Request, s.Warnings[1].Wasted), "3 16000 4 2000")
	has(t, c.ok("cache", "s"), "a hit rate of 23.3%", "18000 tokens processed again", `b\x1b  unknown, which cost 2000 tokens`, "request 3 read 0 tokens")
}

func TestUsageWithItsRequestNamesTheTimeInASystemPrompt(t *testing.T) {
	c, _ := alone(t)
	file := filepath.Join(t.TempDir(), "request.json")
	report := []string{"usage", "s", "-", "--format", "openai-chat", "--model", "gpt-4o", "--request"}
	usage := c.given(`{"prompt_tokens":3000,"prompt_tokens_details":{"cached_tokens":0}}`)
	for minute := range 3 {
		body := fmt.Sprintf("\ufeff"+`{"messages":[{"role":"system","content":"Be brief.\nIt is 09:0%d."},{"role":"user","content":"Hi"}]}`, minute)
		check(os.WriteFile(file, []byte(body), 0o600))
		usage.ok(append(report, file)...)
	}
	has(t, c.ok("cache", "s"), "prefix_changed, which cost 6000 tokens", "the system prompt, in line 2", "move the time")

	has(t, usage.fails(append(report, "-")...), "cannot both be standard input")
	for body, want := range map[string]string{"": "is empty", `{"choices":[]}`: `request: has no list of "messages"`} {
		check(os.WriteFile(file, []byte(body), 0o600))
		has(t, usage.fails(append(report, file)...), want)
	}
	has(t, c.ok("cache", "s", "--json"), `"responses":3`)
}

func TestCacheKeepsTheCostsOfTwoLoopsOnOneModelApart(t *testing.T) {
	c, _ := alone(t)
	file := filepath.Join(t.TempDir(), "request.json")
	for range 3 {
		for _, size := range []int{8000, 3000} {
			check(os.WriteFile(file, fmt.Appendf(nil, `{"tools":[{"name":"f%d"}],"messages":[{"content":"%[1]d"}]}`, size), 0o600))
			c.given(fmt.Sprintf(`{"input_tokens":1,"cache_creation_input_tokens":%d}`, size)).
				ok("usage", "s", "-", "--format", "anthropic", "--model", "m", "--request", file)
		}
	}
	has(t, c.ok("cache", "s"), "provider, which cost 16000 tokens in 2 requests", "provider, which cost 6000 tokens in 2 requests", "a gateway")
}
