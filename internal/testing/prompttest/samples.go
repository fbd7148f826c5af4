package prompttest

import (
	"context"
	"embed"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

//go:embed native
var native embed.FS

// NativeMessages returns a short conversation that uses what is particular to a format:
// its attachments, its reasoning and its tool calls.
func NativeMessages(f message.Format) []string {
	data, err := native.ReadFile("native/" + string(f) + ".jsonl")
	if err != nil {
		panic(err)
	}
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

// Recording is a real conversation, split where its agent sent a request.
type Recording struct {
	Name    string
	Batches []*transcript.Batch
	// Tasks holds, for each request, the user's text that has had no final answer, or "".
	Tasks []string
}

// Recordings reads the twelve conversations in the directory of test data.
func Recordings(t *testing.T, testdata string) []Recording {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(testdata, "transcripts", "*.json"))
	if err != nil || len(paths) != 12 {
		t.Fatalf("found %d transcripts: %v", len(paths), err)
	}
	var recordings []Recording
	for _, path := range paths {
		rec, err := readRecording(path)
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		recordings = append(recordings, rec)
	}
	return recordings
}

func readRecording(path string) (Recording, error) {
	rec := Recording{Name: strings.TrimSuffix(filepath.Base(path), ".json")}
	data, err := os.ReadFile(path)
	if err != nil {
		return rec, err
	}
	format := message.Chat
	if strings.Contains(rec.Name, "-pi-") {
		format = message.Anthropic
	}
	var pending []string
	var task string
	messages := gjson.GetBytes(data, "messages").Array()
	tools := gjson.GetBytes(data, "tools")
	for i, m := range messages {
		role := m.Get("role").Str
		text := m.Get("content").Str + m.Get(`content.#(type=="text").text`).Str
		calls := m.Get("tool_calls.0").Exists() || m.Get(`content.#(type=="tool_use")`).Exists()
		if role == "user" && text != "" {
			task = text
		} else if role == "assistant" && !calls && strings.TrimSpace(text) != "" {
			task = ""
		}
		pending = append(pending, m.Raw)
		if role == "assistant" || i+1 < len(messages) && messages[i+1].Get("role").Str != "assistant" {
			continue
		}
		body := `{"messages":` + message.List(pending) + `}`
		if tools.Exists() {
			body = message.Set(body, "tools", tools.Raw)
		}
		batch, err := transcript.Prepare(context.Background(), format, body, "")
		if err != nil {
			return rec, err
		}
		rec.Batches = append(rec.Batches, batch)
		rec.Tasks = append(rec.Tasks, task)
		pending = nil
	}
	return rec, nil
}
