package summarize

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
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
	var reply struct {
		StopReason string `json:"stop_reason"`
		Content    []struct {
			Type string `json:"type"`
			Text string `json:"text"`
		} `json:"content"`
	}
	if err := a.provider.post(ctx, "v1/messages", request, &reply); err != nil {
		return "", err
	}
	if reply.StopReason != "end_turn" {
		return "", fmt.Errorf("%w (stop_reason %q)", errCutOff, reply.StopReason)
	}
	var text strings.Builder
	for _, block := range reply.Content {
		if block.Type == "text" {
			text.WriteString(block.Text)
		}
	}
	return text.String(), nil
}
