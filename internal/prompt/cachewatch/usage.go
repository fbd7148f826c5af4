package cachewatch

import (
	"errors"
	"fmt"
	"math"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Usage is what a provider charged for one request's prompt.
type Usage struct {
	// Input excludes Read and Write, whatever the provider's own convention.
	Input int `json:"input"`
	Read  int `json:"read"`
	Write int `json:"write"`
}

// Total is the size of the prompt.
func (u Usage) Total() int { return u.Input + u.Read + u.Write }

// usageFields gives each format's paths to the input, read and write counts.
var usageFields = map[message.Format][3]string{
	message.Chat: {
		"prompt_tokens", "prompt_tokens_details.cached_tokens", "prompt_tokens_details.cache_write_tokens",
	},
	message.Responses: {
		"input_tokens", "input_tokens_details.cached_tokens", "input_tokens_details.cache_write_tokens",
	},
	message.Anthropic: {"input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"},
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
	doc := gjson.Parse(object)
	for _, wrapper := range []string{"response", "message"} {
		if inner := doc.Get(wrapper); inner.IsObject() {
			doc = inner
		}
	}
	id = doc.Get("id").Str
	if inner := doc.Get("usage"); inner.Exists() {
		doc = inner
		if inner.Type == gjson.Null {
			return u, id, nil
		}
	} else if id != "" || doc.Get("choices").Exists() || doc.Get("error").Exists() {
		return u, id, nil
	}
	if doc.Raw == "{}" {
		return u, id, nil
	}
	u, err = readCounts(f, doc)
	return u, id, err
}

func readCounts(f message.Format, usage gjson.Result) (Usage, error) {
	paths := usageFields[f]
	if f == message.Chat && !usage.Get(paths[1]).Exists() && usage.Get("prompt_cache_hit_tokens").Exists() {
		paths[1] = "prompt_cache_hit_tokens" // DeepSeek's name
	}
	if !usage.Get(paths[1]).Exists() {
		// Read in the wrong format, every request would look like a miss.
		for _, other := range message.Formats {
			theirs := usageFields[other]
			if other != f && usage.Get(theirs[0]).Exists() && usage.Get(theirs[1]).Exists() {
				return Usage{}, fmt.Errorf("the usage has %s, which belongs to the format %s, not %s",
					theirs[1], other, f)
			}
		}
	}
	if !usage.Get(paths[0]).Exists() {
		return Usage{}, fmt.Errorf("the usage has no %s, which the format %s requires", paths[0], f)
	}
	var counts [3]int
	for i, path := range paths {
		v := usage.Get(path)
		isCount := v.Type == gjson.Number && v.Num >= 0 && v.Num <= math.MaxInt32 && v.Num == math.Trunc(v.Num)
		if v.Type != gjson.Null && !isCount {
			return Usage{}, fmt.Errorf("%s is %.40s; want a whole number of tokens", path, v.Raw)
		}
		counts[i] = int(v.Num)
	}
	u := Usage{Input: counts[0], Read: counts[1], Write: counts[2]}
	if f != message.Anthropic { // OpenAI's input count includes the other two
		if u.Read > u.Input {
			return Usage{}, errors.New("the usage has more cached tokens than input tokens")
		}
		u.Write = min(u.Write, u.Input-u.Read) // writes are reported before adjustment, and can overlap reads
		u.Input -= u.Read + u.Write
	}
	return u, nil
}
