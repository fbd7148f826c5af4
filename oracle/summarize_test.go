package oracle

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/google/go-cmp/cmp"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/summarize"
)

// bothReplies is a finished reply in both providers' formats at once.
const bothReplies = `{"choices":[{"message":{"role":"assistant","content":"It went well."},"finish_reason":"stop"}],
	"content":[{"type":"thinking","thinking":"hm"},{"type":"text","text":"It went "},{"type":"text","text":"well."}],
	"stop_reason":"end_turn"}`

// sent is what a provider acts on in a request.
type sent struct {
	Method, URL string
	Header      map[string]string
	Body        any
}

// exchange is a way in which a provider is configured, and answers.
type exchange struct {
	basePath, key string
	status        int
	shouldRetry   string
}

// serve runs call against a provider on loopback, and returns the requests that it made.
func (e exchange) serve(t *testing.T, call func(baseURL string)) []sent {
	t.Helper()
	var requests []sent
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request := sent{Method: r.Method, URL: r.URL.String(), Header: map[string]string{}}
		for _, name := range []string{"Authorization", "X-Api-Key", "Anthropic-Version", "Content-Type", "Accept"} {
			request.Header[name] = r.Header.Get(name)
		}
		if err := json.NewDecoder(r.Body).Decode(&request.Body); err != nil {
			t.Error(err)
		}
		requests = append(requests, request)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Retry-After-Ms", "1")
		w.Header().Set("X-Should-Retry", e.shouldRetry)
		w.WriteHeader(e.status)
		_, _ = io.WriteString(w, bothReplies)
	}))
	call(server.URL + e.basePath)
	server.Close()
	return requests
}

// An sdkCall asks through an SDK, with the texts and the limit that it finds in the summariser's request.
type sdkCall func(ctx context.Context, baseURL, key, model string, ours gjson.Result) (string, error)

func askOpenAI(ctx context.Context, baseURL, key, model string, ours gjson.Result) (string, error) {
	params := openai.ChatCompletionNewParams{Model: model, Messages: []openai.ChatCompletionMessageParamUnion{
		openai.SystemMessage(ours.Get("messages.0.content").Str),
		openai.UserMessage(ours.Get("messages.1.content").Str),
	}}
	if strings.HasPrefix(model, "gpt-") {
		params.MaxCompletionTokens = openai.Int(ours.Get("max_completion_tokens").Int())
	} else {
		params.MaxTokens = openai.Int(ours.Get("max_tokens").Int())
	}
	service := openai.NewChatCompletionService(openaioption.WithBaseURL(baseURL), openaioption.WithAPIKey(key))
	reply, err := service.New(ctx, params)
	if err != nil {
		return "", err
	}
	return reply.Choices[0].Message.Content, nil
}

func askAnthropic(ctx context.Context, baseURL, key, model string, ours gjson.Result) (string, error) {
	// The service, unlike the SDK's client, looks for no credentials in the environment or in files.
	service := anthropic.NewMessageService(anthropicoption.WithBaseURL(baseURL), anthropicoption.WithAPIKey(key),
		anthropicoption.WithRequestTimeout(time.Hour))
	history := anthropic.NewTextBlock(ours.Get("messages.0.content.0.text").Str)
	reply, err := service.New(ctx, anthropic.MessageNewParams{
		Model:     model,
		MaxTokens: ours.Get("max_tokens").Int(),
		System:    []anthropic.TextBlockParam{{Text: ours.Get("system.0.text").Str}},
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(history)},
	})
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, block := range reply.Content {
		text.WriteString(block.Text)
	}
	return text.String(), nil
}

func summarizeThrough(t *testing.T, name, baseURL, key string) (string, error) {
	t.Helper()
	batch, err := transcript.Prepare(t.Context(), message.Chat, `{"role":"user","content":"Fix <b>café</b> & co."}`, "")
	check(t, err)
	conversation := &transcript.Window{}
	_, _, err = conversation.Append(batch, transcript.AppendOptions{})
	check(t, err)
	model, err := summarize.New(name, summarize.Options{Getenv: func(variable string) string {
		if strings.HasSuffix(variable, "_BASE_URL") {
			return baseURL
		}
		return key
	}})
	check(t, err)
	summary, err := model.Summarize(t.Context(), &compact.Plan{Entries: conversation.Live, Tokens: 200})
	return summary.Text, err
}

func TestTheSummariserSendsRetriesAndReadsAsTheSDKsDo(t *testing.T) {
	exchanges := map[string]exchange{
		"no key":            {status: 200},
		"path":              {status: 200, key: "dummy", basePath: "/proxy/v1"},
		"path with a slash": {status: 200, key: "dummy", basePath: "/proxy/v1/"},
		"escaped path":      {status: 200, key: "dummy", basePath: "/a%20b"},
		"query":             {status: 200, key: "dummy", basePath: "/v1?tenant=1"},
		"told to retry":     {status: 400, key: "dummy", shouldRetry: "true"},
		"told not to retry": {status: 500, key: "dummy", shouldRetry: "false"},
	}
	for _, status := range []int{200, 400, 401, 404, 408, 409, 429, 500, 503, 529} {
		exchanges[strconv.Itoa(status)] = exchange{status: status, key: "dummy"}
	}
	calls := map[string]sdkCall{
		"openai:gpt-5": askOpenAI, "openai:llama3": askOpenAI, "anthropic:claude-haiku-4-5": askAnthropic,
	}
	for name, ask := range calls {
		for label, e := range exchanges {
			t.Run(name+"/"+label, func(t *testing.T) {
				var got, want string
				var gotErr, wantErr error
				ours := e.serve(t, func(baseURL string) { got, gotErr = summarizeThrough(t, name, baseURL, e.key) })
				if len(ours) == 0 {
					t.Fatalf("the summariser sent nothing: %v", gotErr)
				}
				body, err := json.Marshal(ours[0].Body)
				check(t, err)
				_, model, _ := strings.Cut(name, ":")
				theirs := e.serve(t, func(baseURL string) {
					want, wantErr = ask(t.Context(), baseURL, e.key, model, gjson.ParseBytes(body))
				})
				if diff := cmp.Diff(theirs, ours); diff != "" {
					t.Errorf("requests differ (-SDK +summariser):\n%s", diff)
				}
				if got != want || (gotErr == nil) != (wantErr == nil) {
					t.Errorf("got %q, %v; the SDK got %q, %v", got, gotErr, want, wantErr)
				}
			})
		}
	}
}
