package summarize

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
)

// anthropicVersion is the version of the API that Anthropic's SDK asks for. A test in oracle/ compares the two.
const anthropicVersion = "2026-10-21"

// anthropic asks a model through Anthropic's Messages API.
type anthropic struct {
	provider *provider
	model    string
}

func newAnthropic(base *url.URL, key, model string) anthropic {
	header := http.Header{"Anthropic-Version": {anthropicVersion}, "Authorization": {"Bearer " + key}}
	return anthropic{provider: newProvider(base, header), model: model}
}

func (a anthropic) ask(ctx context.Context, q question) (string, error) {
	request := object{
		"model":      a.model,
		"max_tokens": q.maxTokens,
		"system":     []object{{"type": "text", "text": q.instructions}},
		"messages":   []object{{"role": "user", "content": []object{{"type": "text", "text": q.history}}}},
	}
	var reply anthropicReply
	if err := a.provider.post(ctx, "v1/messages", request, &reply); err != nil {
		return "", err
	}
	return reply.text()
}

type anthropicReply struct {
	StopReason string `json:"stop_reason"`
	// Content is a list of blocks, which text reads one at a time.
	Content json.RawMessage `json:"content"`
}

func (r *anthropicReply) text() (string, error) {
	if r.StopReason != "end_turn" {
		return "", fmt.Errorf("%w (stop_reason %.80q)", errCutOff, r.StopReason)
	}
	var text strings.Builder
	for _, block := range gjson.ParseBytes(r.Content).ForEach {
		if block.Get("type").Str == "text" {
			text.WriteString(block.Get("text").Str)
		}
	}
	return text.String(), nil
}
