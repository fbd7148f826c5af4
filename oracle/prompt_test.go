package oracle

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// replay appends each batch to a new conversation, and has the SDK decode the request that is
// then built. Every third request carries an event.
func replay(t *testing.T, batches []*transcript.Batch, format message.Format, window int) {
	t.Helper()
	model := "gpt-4o"
	if format == message.Anthropic {
		model = "claude-opus-4-5"
	}
	target := prompt.Target{Format: format, Model: model, Window: window}
	target.Profile, _ = profile.Table{}.Lookup(model)
	conversation := &transcript.Window{}
	var previous []string
	for i, batch := range batches {
		_, _, err := conversation.Append(batch, transcript.AppendOptions{})
		check(t, err)
		request := prompt.Request{Target: target, At: time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)}
		if i%3 == 2 && !conversation.Waiting() {
			request.Reminder = fmt.Sprintf("<system-reminder>\nalpha %d_login: backlog -> coding\n</system-reminder>\n", i)
		}
		built, err := prompt.Build(t.Context(), conversation, request)
		check(t, err)
		items := prompttest.Items(built.Body)
		// The first two items are the tools and the system prompt. Messages that an earlier request had are skipped.
		if err := decodeWithSDK(format, built.Body, max(prompttest.Shared(previous, items)-2, 0)); err != nil {
			t.Fatalf("%s request %d, in a window of %d: %v", format, i, window, err)
		}
		previous = items
	}
}

func TestTheSDKsReadEachFormatConvertedToEveryOther(t *testing.T) {
	for _, from := range message.Formats {
		t.Run(string(from), func(t *testing.T) {
			batch, err := transcript.Prepare(t.Context(), from, strings.Join(prompttest.NativeMessages(from), "\n"), "")
			check(t, err)
			for _, to := range message.Formats {
				replay(t, []*transcript.Batch{batch}, to, 16_000)
			}
		})
	}
}

func TestTheSDKsReadEveryRequestOfRealConversations(t *testing.T) {
	for _, recording := range prompttest.Recordings(t, harness.Require(t, "SLEDMESH_TESTDATA")) {
		t.Run(recording.Name, func(t *testing.T) {
			for _, format := range message.Formats {
				replay(t, recording.Batches, format, 128_000)
				replay(t, recording.Batches, format, 16_000)
			}
		})
	}
}
