package summarize

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/sledmesh/sledmesh/internal/prompt/profile"
)

// openAI asks a model through OpenAI's Chat Completions API, which many other servers also offer.
type openAI struct {
	provider *provider
	model    string
	// limitField is the request's name for the limit on the reply.
	limitField string
}

func newOpenAI(base *url.URL, key, model string, family profile.Family) openAI {
	header := http.Header{}
	if key != "" {
		header.Set("Authorization", "Bearer "+key)
	}
	// OpenAI's reasoning models refuse the older name, but it is the one that every compatible server knows.
	limitField := "max_tokens"
	if family == profile.OpenAI {
		limitField = "max_completion_tokens"
	}
	return openAI{provider: newProvider(base, header), model: model, limitField: limitField}
}

func (o openAI) ask(ctx context.Context, q question) (string, error) {
	request := object{
		"model":      o.model,
		"messages":   []object{{"role": "system", "content": q.instructions}, {"role": "user", "content": q.history}},
		o.limitField: q.maxTokens,
	}
	var reply openAIReply
	if err := o.provider.post(ctx, "chat/completions", request, &reply); err != nil {
		return "", err
	}
	return reply.text()
}

type openAIReply struct {
	// Choices is an array, so that any after the first are skipped.
	Choices [1]*struct {
		FinishReason string `json:"finish_reason"`
		Message      struct {
			Content string `json:"content"`
		} `json:"message"`
	} `json:"choices"`
}

func (r *openAIReply) text() (string, error) {
	choice := r.Choices[0]
	if choice == nil {
		return "", errors.New("the reply has no choices")
	}
	if choice.FinishReason != "stop" {
		return "", fmt.Errorf("%w (finish_reason %.80q)", errCutOff, choice.FinishReason)
	}
	return choice.Message.Content, nil
}
