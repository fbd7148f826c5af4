package e2e

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/e2e/harness"
)

func TestModelSummaryOutlivesItsNodeAndTheKeyIsKeptNowhere(t *testing.T) {
	const key = "sk-e2e-0123456789abcdef"
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			http.Error(w, "no key", http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"choices":[{"message":{"content":"The model's summary."},"finish_reason":"stop"}]}`)
	}))
	defer provider.Close()
	profiles := filepath.Join(t.TempDir(), "profiles.json")
	if err := os.WriteFile(profiles, []byte(`{"tiny": {"window": 4000}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	alpha := harness.Start(t, harness.Options{
		Name: "alpha", Args: []string{"--profiles", profiles, "--summarizer", "openai:writer"},
		Env: []string{"OPENAI_BASE_URL=" + provider.URL, "OPENAI_API_KEY=" + key},
	})
	beta := harness.Start(t, harness.Options{Name: "beta", Join: alpha.Invite(), Args: []string{"--profiles", profiles}})
	harness.Converge(t, alpha, beta)

	add := alpha.Sledctl("messages", "append", "s", "-", "--format", "openai-chat")
	add.Stdin = strings.Repeat(`{"role":"assistant","content":"`+strings.Repeat("word ", 100)+`"}{"role":"user","content":"go on"}`, 40)
	add.Must(t)
	build := []string{"prompt", "s", "--format", "anthropic", "--model", "tiny"}
	first := alpha.Ctl(build...)
	if !strings.Contains(first, "The model's summary.") {
		t.Fatalf("got %.500s", first)
	}
	harness.Eventually(t, "beta has the summary", func() error {
		if beta.Sledctl("messages", "list", "s").Run().Stdout != alpha.Ctl("messages", "list", "s") {
			return errors.New("its list of messages differs")
		}
		return nil
	})
	alpha.Kill()
	if second := beta.Ctl(build...); second != first {
		t.Errorf("beta renders %.500s", second)
	}

	if strings.Contains(alpha.Logs(), key) {
		t.Error("the key is in the log")
	}
	err := filepath.WalkDir(alpha.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(key)) {
			t.Errorf("the key is in %s", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
