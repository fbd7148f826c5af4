package daemon

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheGitHubSecretIsReadAsEditorsSaveIt(t *testing.T) {
	for content, want := range map[string]string{
		"a b": "a b", "a b\n": "a b", "\ufeffa b \r\n\r\n": "a b", "\xff\xfea\x00 \x00b\x00\r\x00\n\x00": "a b",
		"": "", "\n": "", "# ours\na b\n": "",
	} {
		flags := gitHubFlags{GithubSecretFile: filepath.Join(t.TempDir(), "secret")}
		if err := os.WriteFile(flags.GithubSecretFile, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := flags.gitHubSecret(); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %q, %v; want %q", content, got, err, want)
		}
	}
}
