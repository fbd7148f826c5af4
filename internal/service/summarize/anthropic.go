package summarize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
)

func askAnthropic(model, base, key string) func(context.Context, string, string, int) (string, error) {
	// The service, unlike the SDK's client, looks for no credentials in files. The context bounds
	// a call; without a request timeout the SDK refuses a large max_tokens.
	service := anthropic.NewMessageService(option.WithBaseURL(cmp.Or(base, "https://api.anthropic.com/")),
		option.WithAPIKey(key), option.WithRequestTimeout(time.Hour))
	return func(ctx context.Context, instructions, history string, maxTokens int) (string, error) {
		reply, err := service.New(ctx, anthropic.MessageNewParams{
			Model:     model,
			MaxTokens: int64(maxTokens),
			System:    []anthropic.TextBlockParam{{Text: instructions}},
			Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(history))},
		})
		var api *anthropic.Error
		switch {
		case errors.As(err, &api):
			return "", refused(api.StatusCode, api.RawJSON())
		case err != nil:
			return "", err
		case reply == nil:
			return "", errors.New("the reply is empty")
		case reply.StopReason != anthropic.StopReasonEndTurn:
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
}
