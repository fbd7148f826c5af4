package oracle

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

// decodeWithSDK decodes a body into the provider's request type, leaving out its first skip
// messages. The SDKs drop what they do not recognise without an error, so it also encodes the
// result again and looks for every text, id and argument.
func decodeWithSDK(f message.Format, body string, skip int) error {
	var params any
	list := "messages"
	switch f {
	case message.Chat:
		params = &openai.ChatCompletionNewParams{}
	case message.Responses:
		params, list = &responses.ResponseNewParams{}, "input"
	case message.Anthropic:
		params = &anthropic.MessageNewParams{}
	}
	var messages []string
	for _, m := range gjson.Get(body, list).Array()[skip:] {
		// The SDK's union reads every message as an input message, so an output message is read by itself.
		if m.Get("content.0.type").Str != "output_text" {
			messages = append(messages, m.Raw)
		} else if err := roundTrip(m.Raw, &responses.ResponseOutputMessageParam{}); err != nil {
			return err
		}
	}
	return roundTrip(message.Set(body, list, message.List(messages)), params)
}

func roundTrip(sent string, params any) error {
	if err := json.Unmarshal([]byte(sent), params); err != nil {
		return fmt.Errorf("the SDK cannot decode the request: %w", err)
	}
	encoded, err := json.Marshal(params)
	if err != nil {
		return fmt.Errorf("the SDK cannot encode the request: %w", err)
	}
	kept := prompttest.Strings(string(encoded))
	// A tool message's name and reasoning_content are the caller's own additions, which are passed on.
	for _, s := range prompttest.Strings(sent, "name", "reasoning_content") {
		if s != "" && !slices.Contains(kept, s) {
			return fmt.Errorf("the SDK's types have no place for %.80q in %.2000s", s, sent)
		}
	}
	return nil
}
