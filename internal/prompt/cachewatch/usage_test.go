package cachewatch

import (
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

func TestParseUsage(t *testing.T) {
	hit, unknown, summed := Usage{Input: 200, Read: 700}, Usage{Input: 900, CacheUnknown: true}, Usage{Input: 9, Read: 700, Summed: true}
	for _, c := range []struct {
		format     message.Format
		json       string
		want       Usage
		id, refuse string
	}{
		{message.Chat, `{"prompt_tokens":900,"prompt_tokens_details":{"cached_tokens":700,"cache_write_tokens":150}}`, Usage{Input: 50, Read: 700, Write: 150}, "", ""},
		{message.Chat, `{"id":"c","choices":[],"usage":{"prompt_tokens":900,"prompt_cache_hit_tokens":700}}`, Usage{Input: 200, Read: 700, Write: 0}, "c", ""},
		{message.Responses, `{"type":"response.completed","response":{"id":"r","usage":{"input_tokens":900,"input_tokens_details":{"cached_tokens":700}}}}`, Usage{Input: 200, Read: 700, Write: 0}, "r", ""},
		{message.Anthropic, "\ufeff" + `{"input_tokens":9,"cache_read_input_tokens":700,"cache_creation_input_tokens":null}`, Usage{Input: 9, Read: 700, Write: 0}, "", ""},
		{message.Chat, `{"id":"c","usage":null}`, Usage{}, "c", ""},
		{message.Chat, `{"prompt_tokens":900,"cached_tokens":700}`, hit, "", ""},
		{message.Chat, `{"prompt_tokens":900,"num_cached_tokens":700}`, hit, "", ""},
		{message.Chat, `{"id":"c","choices":[{"usage":{"prompt_tokens":900,"cached_tokens":700}}],"usage":null}`, hit, "c", ""},
		{message.Chat, `{"id":"c","choices":[],"timings":{"cache_n":700,"prompt_n":200}}`, hit, "c", ""},
		{message.Chat, `{"usage":{"prompt_tokens":900},"timings":{"cache_n":700,"prompt_n":200}}`, hit, "", ""},
		{message.Chat, `{"prompt_tokens":900,"prompt_tokens_details":{"cached_tokens":0},"cache_read_input_tokens":700}`, hit, "", ""},
		{message.Chat, `{"prompt_tokens":900,"prompt_tokens_details":{"cache_creation_input_tokens":800}}`, Usage{Input: 100, Write: 800}, "", ""},
		// Gateways to Claude whose prompt_tokens leaves out both cache counts, or only the write.
		{message.Chat, `{"prompt_tokens":200,"cache_read_input_tokens":700}`, hit, "", ""},
		{message.Chat, `{"prompt_tokens":900,"completion_tokens":5,"total_tokens":1605,"cache_read_input_tokens":700}`, Usage{Input: 900, Read: 700}, "", ""},
		{message.Chat, `{"prompt_tokens":900,"cache_read_input_tokens":700,"cache_creation_input_tokens":5000}`, Usage{Input: 200, Read: 700, Write: 5000}, "", ""},
		{message.Anthropic, `{"input_tokens":200,"cache_read_input_tokens":700,"prompt_tokens":900,"cached_tokens":700}`, hit, "", ""},

		{message.Chat, `{"prompt_tokens":900,"prompt_tokens_details":null}`, unknown, "", ""},
		{message.Chat, `{"prompt_tokens":900,"prompt_tokens_details":{"cached_tokens":null,"audio_tokens":0}}`, unknown, "", ""},
		{message.Responses, `{"input_tokens":900}`, unknown, "", ""},
		{message.Anthropic, `{"input_tokens":900,"cache_read_input_tokens":null}`, unknown, "", ""},

		{message.Anthropic, `{"input_tokens":9,"cache_read_input_tokens":700,"server_tool_use":{"web_fetch_requests":1}}`, summed, "", ""},
		{message.Anthropic, `{"input_tokens":200,"cache_read_input_tokens":700,"server_tool_use":{"web_fetch_requests":0},"iterations":[]}`, hit, "", ""},
		{message.Anthropic, `{"content":[{"type":"mcp_tool_use"}],"usage":{"input_tokens":9,"cache_read_input_tokens":700}}`, summed, "", ""},
		{message.Responses, `{"output":[{"type":"web_search_call"}],"usage":{"input_tokens":709,"input_tokens_details":{"cached_tokens":700}}}`, summed, "", ""},
		{message.Responses, `{"input_tokens":709,"input_tokens_details":{"cached_tokens":700},"num_server_side_tools_used":2}`, summed, "", ""},
		{message.Anthropic, `{"input_tokens":4,"cache_read_input_tokens":1400,"server_tool_use":{"web_search_requests":1},"iterations":[
			{"type":"message","input_tokens":2,"cache_read_input_tokens":700},{"type":"advisor_message","input_tokens":9000},
			{"type":"message","input_tokens":2,"cache_read_input_tokens":700,"cache_creation_input_tokens":300}]}`,
			Usage{Input: 2, Read: 700, Write: 300, Added: 300}, "", ""},
		{message.Anthropic, `{"usage":{"input_tokens":9,"cache_read_input_tokens":0},"context_management":{"applied_edits":[{"cleared_input_tokens":70}]}}`,
			Usage{Input: 9, Cleared: 70}, "", ""},
		// The first call missed the cache, and the second read what the first had written.
		{message.Anthropic, `{"input_tokens":4,"iterations":[{"type":"message","input_tokens":2,"cache_creation_input_tokens":700},
			{"type":"message","input_tokens":2,"cache_read_input_tokens":700}]}`, Usage{Input: 2, Write: 700}, "", ""},
		{message.Anthropic, `{"input_tokens":2,"iterations":[{"type":"compaction","input_tokens":90000},
			{"type":"message","input_tokens":2,"cache_creation_input_tokens":700}]}`, Usage{Input: 2, Write: 700, Rewritten: true}, "", ""},

		{message.Chat, `{"prompt_tokens":null,"prompt_tokens_details":{"cached_tokens":2}}`, Usage{}, "", "prompt_tokens is null"},
		{message.Anthropic, `{"input_tokens":1,"iterations":[{"type":"message","input_tokens":"2"}]}`, Usage{}, "", "iterations: input_tokens"},
		{message.Anthropic, `{}`, Usage{}, "", ""},
		{message.Responses, `{"input_tokens":9,"cache_read_input_tokens":700}`, Usage{}, "", "belongs to the format anthropic"},
		{message.Chat, `{"input_tokens":9}`, Usage{}, "", "no prompt_tokens"},
		{message.Chat, `{"prompt_tokens":-1}`, Usage{}, "", "whole number"},
		{message.Chat, `{"prompt_tokens":1,"prompt_tokens_details":{"cached_tokens":2}}`, Usage{}, "", "more cached tokens"},
	} {
		got, id, err := ParseUsage(c.format, c.json)
		if got != c.want || id != c.id || (err == nil) != (c.refuse == "") || err != nil && !strings.Contains(err.Error(), c.refuse) {
			t.Errorf("%s: got %+v, %q, %v", c.json, got, id, err)
		}
	}
}
