package cachewatch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Usage is what a provider reported of one request's prompt. It is stored.
type Usage struct {
	// Input excludes Read and Write, whatever the provider's own convention.
	Input int `json:"input"`
	Read  int `json:"read"`
	Write int `json:"write"`
	// CacheUnknown says that the provider did not report its cache, so all tokens count as Input.
	CacheUnknown bool `json:"cache_unknown,omitempty"`
	// Summed says that the counts add up several calls of the model, which the provider made to run
	// its own tools. They are a bill, and say nothing of the prompt.
	Summed bool `json:"summed,omitempty"`
	// Added is how many of the tokens are results that the provider's tools added to the prompt.
	Added int `json:"added,omitempty"`
	// Rewritten says that the provider compacted the conversation itself, which made a new prefix.
	Rewritten bool `json:"rewritten,omitempty"`
	// Cleared is how many tokens the provider's context editing took out. It repeats its edits in
	// each request, so the prefix is new only when this changes.
	Cleared int `json:"cleared,omitempty"`
}

// Total is all the tokens that were reported.
func (u Usage) Total() int { return u.Input + u.Read + u.Write }

// PromptTokens is the size of the prompt, or 0 if the usage does not tell.
func (u Usage) PromptTokens() int {
	if u.Summed {
		return 0
	}
	return u.Total() - u.Added
}

// Anthropic's names for the cache counts, which its input_tokens leaves out.
const anthropicRead, anthropicWrite = "cache_read_input_tokens", "cache_creation_input_tokens"

// dialect lists the paths at which the servers of one format put each count. The format's own is first.
type dialect struct {
	input       string
	read, write []string
}

var dialects = map[message.Format]dialect{
	message.Chat: {
		input: "prompt_tokens",
		read: []string{
			"prompt_tokens_details.cached_tokens",
			"cached_tokens",                      // Kimi
			"prompt_cache_hit_tokens",            // DeepSeek
			"num_cached_tokens",                  // Mistral
			"prompt_token_details.cached_tokens", // Mistral too
			// Gateways pass on other providers' names.
			anthropicRead, "cache_read_tokens", "input_tokens_details.cached_tokens", "cachedContentTokenCount",
		},
		write: append(writeDetails("prompt_tokens_details"), anthropicWrite, "cache_write_tokens"),
	},
	message.Responses: {
		input: "input_tokens",
		read: []string{
			"input_tokens_details.cached_tokens",
			"cached_tokens", "prompt_tokens_details.cached_tokens", "prompt_cache_hit_tokens",
		},
		write: writeDetails("input_tokens_details"),
	},
	message.Anthropic: {input: "input_tokens", read: []string{anthropicRead}, write: []string{anthropicWrite}},
}

// writeDetails returns the paths of a cache write in an object of details: OpenAI's, Qwen's, and those of gateways.
func writeDetails(object string) []string {
	return []string{
		object + ".cache_write_tokens", object + "." + anthropicWrite,
		object + ".cache_creation_tokens", object + ".cached_creation_tokens",
	}
}

// ParseUsage reads a provider's usage object, a whole response, or the stream event that wraps
// one. It also returns the response's id, if there is one. A response without usage gives zeros.
func ParseUsage(f message.Format, text string) (u Usage, id string, err error) {
	if err := f.Check(); err != nil {
		return u, "", err
	}
	object, err := message.Object(text)
	if err != nil {
		return u, "", err
	}
	response := gjson.Parse(object)
	for _, wrapper := range []string{"response", "message"} {
		if inner := response.Get(wrapper); inner.IsObject() {
			response = inner
		}
	}
	id = response.Get("id").Str
	usage := findUsage(response)
	timings := response.Get("timings")
	if usage.Type == gjson.Null || usage.Raw == "{}" {
		u, err = readTimings(timings)
		return u, id, err
	}
	u, err = readCounts(f, usage)
	if err == nil && u.CacheUnknown && timings.Get("cache_n").Exists() {
		u, err = readTimings(timings)
	}
	if err == nil {
		u, err = separateCalls(f, u, usage, response)
	}
	for _, edit := range response.Get("context_management.applied_edits").ForEach {
		u.Cleared += int(edit.Get("cleared_input_tokens").Int())
	}
	return u, id, err
}

// findUsage returns a response's usage, or the object itself if it is not a response.
func findUsage(response gjson.Result) gjson.Result {
	// In a stream's last chunk, Kimi and Groq have places of their own.
	for _, path := range []string{"usage", "choices.0.usage", "x_groq.usage"} {
		if usage := response.Get(path); usage.Type != gjson.Null {
			return usage
		}
	}
	for _, name := range []string{"usage", "id", "choices", "error", "timings"} {
		if response.Get(name).Exists() {
			return gjson.Result{}
		}
	}
	return response
}

// readTimings reads llama-server's own counts, which it also sends in a stream that has no usage.
func readTimings(timings gjson.Result) (Usage, error) {
	read, found, err := largest(timings, "cache_n")
	if !found {
		return Usage{}, err
	}
	input, _, err := largest(timings, "prompt_n")
	return Usage{Input: input, Read: read}, err
}

// largest returns the largest count at the paths, since a gateway may fill in one and leave 0 in another.
func largest(usage gjson.Result, paths ...string) (n int, found bool, err error) {
	for _, path := range paths {
		v := usage.Get(path)
		if v.Type == gjson.Null {
			continue
		}
		if v.Type != gjson.Number || v.Num < 0 || v.Num > math.MaxInt32 || v.Num != math.Trunc(v.Num) {
			return 0, false, fmt.Errorf("%s is %.40s; want a whole number of tokens", path, v.Raw)
		}
		n, found = max(n, int(v.Num)), true
	}
	return n, found, nil
}

func readCounts(f message.Format, usage gjson.Result) (Usage, error) {
	d := dialects[f]
	input, hasInput, inputErr := largest(usage, d.input)
	read, hasRead, readErr := largest(usage, d.read...)
	write, hasWrite, writeErr := largest(usage, d.write...)
	if err := cmp.Or(inputErr, readErr, writeErr); err != nil {
		return Usage{}, err
	}
	if !hasInput || !hasRead {
		for _, other := range message.Formats {
			theirs := dialects[other]
			if other != f && usage.Get(theirs.input).Type != gjson.Null &&
				usage.Get(theirs.read[0]).Type != gjson.Null {
				return Usage{}, fmt.Errorf("the usage has %s, which belongs to the format %s, not %s",
					theirs.read[0], other, f)
			}
		}
	}
	u := Usage{Input: input, Read: read, Write: write, CacheUnknown: !hasRead && !hasWrite}
	switch {
	case !hasInput && usage.Get(d.input).Exists():
		return Usage{}, fmt.Errorf("%s is null, so the prompt's size is unknown; "+
			"in a stream, report the chunk or event that has the counts", d.input)
	case !hasInput:
		return Usage{}, fmt.Errorf("the usage has no %s, which the format %s requires", d.input, f)
	case f == message.Anthropic:
		return u, nil
	}
	return withoutCached(u, usage)
}

// withoutCached takes the cache counts out of OpenAI's input count, which includes them. A gateway
// to Claude may pass on Anthropic's input count instead, which shows in counts that do not add up.
func withoutCached(u Usage, usage gjson.Result) (Usage, error) {
	if usage.Get(anthropicRead).Exists() || usage.Get(anthropicWrite).Exists() {
		addsUp := usage.Get("total_tokens").Int() == int64(u.Total())+usage.Get("completion_tokens").Int()
		switch {
		case u.Read > u.Input || addsUp:
			return u, nil
		case u.Read+u.Write > u.Input:
			u.Input -= u.Read
			return u, nil
		}
	}
	if u.Read > u.Input {
		return Usage{}, errors.New("the usage has more cached tokens than input tokens")
	}
	u.Write = min(u.Write, u.Input-u.Read) // writes are reported before adjustment, and can overlap reads
	u.Input -= u.Read + u.Write
	return u, nil
}

// separateCalls returns the usage of one prompt, where a provider has called the model several
// times for one request. If it does not list those calls, the usage is marked as their sum.
func separateCalls(f message.Format, total Usage, usage, response gjson.Result) (Usage, error) {
	var first, last gjson.Result
	rewritten := false
	for _, call := range usage.Get("iterations").ForEach {
		switch call.Get("type").Str {
		case "compaction":
			rewritten, first = true, gjson.Result{}
		case "message":
			last = call
			if !first.Exists() {
				first = call
			}
		}
	}
	if !first.Exists() {
		total.Summed = ranTools(usage, response)
		total.Rewritten = rewritten
		return total, nil
	}
	if first.Get("input_tokens").Exists() && f == message.Chat {
		f = message.Anthropic // a gateway has passed the list on as it came
	}
	sent, firstErr := readCounts(f, first)
	u, lastErr := readCounts(f, last)
	if err := cmp.Or(firstErr, lastErr); err != nil {
		return Usage{}, fmt.Errorf("iterations: %w", err)
	}
	// What the last call read beyond the first call's read was written for this request.
	written := max(u.Read-sent.Read, 0)
	u.Read -= written
	u.Write += written
	u.Added = max(u.Total()-sent.Total(), 0)
	u.CacheUnknown = u.CacheUnknown && total.CacheUnknown
	u.Rewritten = rewritten
	return u, nil
}

// hostedCalls are the types of the blocks and items by which a response shows that the provider ran a tool.
var hostedCalls = []string{
	"server_tool_use", "mcp_tool_use",
	"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call",
}

// ranTools reports whether the provider ran a tool of its own for a response.
func ranTools(usage, response gjson.Result) bool {
	for name, value := range usage.ForEach {
		if !strings.Contains(name.Str, "server_tool") && !strings.Contains(name.Str, "server_side_tool") {
			continue
		}
		for _, count := range value.ForEach {
			if count.Num > 0 {
				return true
			}
		}
	}
	for _, list := range []string{"content", "output"} {
		for _, item := range response.Get(list).ForEach {
			if slices.Contains(hostedCalls, item.Get("type").Str) {
				return true
			}
		}
	}
	return false
}
