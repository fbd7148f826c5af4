package summarize

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/sledmesh/sledmesh/internal/prompt/profile"
)

func askOpenAI(model string, family profile.Family, base, key string) func(context.Context, string, string, int) (string, error) {
	service := openai.NewChatCompletionService(option.WithBaseURL(cmp.Or(base, "https://api.openai.com/v1/")), option.WithAPIKey(key))
	return func(ctx context.Context, instructions, history string, maxTokens int) (string, error) {
		params := openai.ChatCompletionNewParams{
			Model:    model,
			Messages: []openai.ChatCompletionMessageParamUnion{openai.SystemMessage(instructions), openai.UserMessage(history)},
		}
		if family == profile.OpenAI {
			params.MaxCompletionTokens = openai.Int(int64(maxTokens))
		} else { // the older name is the one that every compatible server knows
			params.MaxTokens = openai.Int(int64(maxTokens))
		}
		reply, err := service.New(ctx, params)
		var api *openai.Error
		switch {
		case errors.As(err, &api):
			return "", refused(api.StatusCode, api.Message)
		case err != nil:
			return "", err
		case reply == nil || len(reply.Choices) == 0:
			return "", errors.New("the reply has no choices")
		case reply.Choices[0].FinishReason != "stop":
			return "", fmt.Errorf("%w (finish_reason %q)", errCutOff, reply.Choices[0].FinishReason)
		}
		return reply.Choices[0].Message.Content, nil
	}
}
