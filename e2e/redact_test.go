package e2e

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/testing/disktest"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// leak writes a marker, and looks for it.
type leak struct {
	t      *testing.T
	marker string
}

func newLeak(t *testing.T) leak { return leak{t, "sk" + rand.Text()} }

// run runs sledctl with the marker in place of each KEY.
func (l leak) run(n *harness.Node, stdin string, args ...string) string {
	l.t.Helper()
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "KEY", l.marker)
	}
	c := n.Sledctl(args...)
	c.Stdin = strings.ReplaceAll(stdin, "KEY", l.marker)
	return c.Must(l.t)
}

const leakedHistory = `{"system":"Use KEY.","tools":[{"name":"pay","description":"Takes KEY","input_schema":{"type":"object"}}],` +
	`"messages":[{"role":"user","content":"Never print KEY."},` +
	`{"role":"assistant","content":[{"type":"thinking","thinking":"It is KEY","signature":"c2ln"},` +
	`{"type":"tool_use","id":"c1","name":"pay","input":{"KEY":"KEY"}}]},` +
	`{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":"Paid with KEY"}]},` +
	`{"role":"assistant","content":"Done."},{"role":"user","content":"Again."}]}`

// everywhere puts the marker in every kind of text that is stored.
func (l leak) everywhere(n *harness.Node) {
	long := strings.Repeat(" and enough words for Automerge to compress", 40)
	work := harness.Client(l.t, n).Work()
	_, err := work.ReportPresence(l.t.Context(), &pb.ReportPresenceRequest{
		Session: "worker", Name: l.marker, Tool: l.marker, Repository: l.marker, Branch: l.marker,
		State: pb.AgentState_AGENT_STATE_WORKING,
	})
	for _, repository := range []string{l.marker, "plain"} {
		_, claimErr := work.CreateClaim(l.t.Context(), &pb.CreateClaimRequest{
			Session: "worker", Repository: repository, Paths: []string{"src/" + l.marker},
		})
		err = errors.Join(err, claimErr)
	}
	if err != nil {
		l.t.Fatal(err)
	}
	for _, args := range [][]string{
		{"log", "plain", "--to", "backlog", "--note", "use <KEY>", "--id", "KEY", "--request-id", "KEY", "--session", "worker"},
		{"log", "sKEY", "--project", "pKEY", "--from", "fKEY", "--to", "tKEY", "--event", "KEY"},
		{"next", "--stage", "backlog", "--session", "worker"},
		{"claim", "pKEY/sKEY", "--session", "worker"},
		{"brief", "append", "plain", "once KEY" + long, "--session", "worker"},
		{"brief", "edit", "plain", "the plan" + long, "--session", "boss"},
		{"brief", "append", "pKEY/sKEY", "still KEY", "--session", "boss"},
		{"persona", "set", "helper", "--block", "role=once KEY" + long},
		{"persona", "set", "helper", "--block", "role=be brief" + long, "--block", "KEY=KEY"},
		{"session", "set", "talk", "--persona", "helper"},
		{"session", "set", "narrow", "--scope", "story:sKEY"},
		{"memory", "set", "past", "old=once KEY" + long},
		{"memory", "set", "past", "old=nothing" + long},
		{"memory", "set", "talk", "KEY=is KEY"},
		{"mail", "send", "talk", "try KEY", "--session", "worker"},
		{"context", "reader", "--request-id", "KEY"},
	} {
		l.run(n, "", args...)
	}
	l.run(n, leakedHistory, "messages", "sync", "talk", "-", "--format", "anthropic")
	l.run(n, "", "prompt", "talk", "--format", "anthropic", "--model", "claude-opus-4-5", "--context", "KEY=KEY")
	l.run(n, `{"id":"KEY","usage":{"input_tokens":9}}`,
		"usage", "talk", "-", "--format", "anthropic", "--model", "claude-opus-4-5", "--run-id", "KEY")
	l.run(n, `{"role":"user","content":"Never print KEY."}`+strings.Repeat(
		`{"role":"assistant","content":"`+long+`"}{"role":"user","content":"Go on."}`, 20),
		"messages", "append", "long", "-", "--format", "openai-chat", "--id", "KEY")
	l.run(n, "", "compact", "long", "--through", "30")
}

// questions are commands whose answers hold the marker until it is redacted.
var questions = [][]string{
	{"events"}, {"export"}, {"stories"}, {"agents"}, {"claims"}, {"mail", "list"}, {"session", "list"},
	{"session", "show", "reader"}, {"brief", "show", "plain"}, {"persona", "show", "helper"}, {"memory", "show", "talk"},
	{"messages", "list", "talk"}, {"messages", "list", "long"}, {"messages", "search", "long", "print"},
	{"context", "new", "--peek", "--start", "snapshot"},
	{"prompt", "talk", "--preview", "--format", "openai-chat", "--model", "gpt-4o"},
	{"prompt", "long", "--preview", "--format", "openai-chat", "--model", "gpt-4o"},
}

// inAnswers returns the questions whose answers have the marker. Each must be answered.
func (l leak) inAnswers(n *harness.Node, asked [][]string) (found []string, err error) {
	for _, args := range asked {
		r := n.Sledctl(append([]string{"--json"}, args...)...).Run()
		err = errors.Join(err, r.Err)
		if strings.Contains(r.Stdout+r.Stderr, l.marker) {
			found = append(found, strings.Join(args, " "))
		}
	}
	return found, err
}

// inBackup reports whether a new backup has the marker as it is, and whether it has it in a compressed
// part, as Automerge's history is.
func (l leak) inBackup(n *harness.Node) (plain, deflated bool) {
	file := filepath.Join(l.t.TempDir(), "backup")
	n.Ctl("backup", file)
	data, err := os.ReadFile(file)
	if err != nil {
		l.t.Fatal(err)
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(unzipped)
	}
	if err != nil {
		l.t.Fatal(err)
	}
	inflater := flate.NewReader(nil)
	for i := 0; i < len(data) && !deflated; i++ {
		if data[i]&6 == 0 || data[i]&6 == 6 { // no compressed block starts so
			continue
		}
		_ = inflater.(flate.Resetter).Reset(bytes.NewReader(data[i:]), nil)
		inflated, _ := io.ReadAll(io.LimitReader(inflater, 1<<20)) // most places start none
		deflated = bytes.Contains(inflated, []byte(l.marker))
	}
	return bytes.Contains(data, []byte(l.marker)), deflated
}

func (l leak) inFiles(n *harness.Node) []string {
	files, _ := disktest.FilesWith(vfs.Default, n.Dir, l.marker) // a table that is being written cannot be read yet
	return files
}

// wantEverywhere shows that each way of looking can find the marker.
func (l leak) wantEverywhere(n *harness.Node) {
	harness.Eventually(l.t, n.Name+" has the marker in every answer", func() error {
		found, err := l.inAnswers(n, questions)
		if err == nil && len(found) < len(questions) {
			err = fmt.Errorf("it is only in %q", found)
		}
		return err
	})
	if plain, deflated := l.inBackup(n); !plain || !deflated || l.inFiles(n) == nil {
		l.t.Fatalf("%s: in the backup %v, deflated %v, in the files %q", n.Name, plain, deflated, l.inFiles(n))
	}
}

// wantErased waits, for at most a minute since a moment, until no file has the marker.
func (l leak) wantErased(n *harness.Node, since time.Time) {
	l.t.Helper()
	harness.Eventually(l.t, n.Name+" erases the marker", func() error {
		files, err := disktest.FilesWith(vfs.Default, n.Dir, l.marker)
		if files != nil {
			return fmt.Errorf("it is in %q", files)
		}
		return err
	})
	if took := time.Since(since); took > time.Minute {
		l.t.Errorf("%s took %v to erase the marker", n.Name, took)
	}
	if plain, deflated := l.inBackup(n); plain || deflated || strings.Contains(n.Logs(), l.marker) {
		l.t.Errorf("%s: in the backup %v, deflated %v, or else in the log", n.Name, plain, deflated)
	}
}

func (l leak) wantInNoAnswer(n *harness.Node) {
	l.t.Helper()
	more := [][]string{{"retention", "show"}, {"cache", "talk"}, {"brief", "show", "p[redacted]/s[redacted]"}}
	if found, err := l.inAnswers(n, slices.Concat(questions, more)); found != nil || err != nil {
		l.t.Errorf("%s: the marker is in %q; %v", n.Name, found, err)
	}
}

func TestARedactedTextIsInNoAnswerLogBackupOrFileOfAnyMember(t *testing.T) {
	t.Parallel()
	nodes := harness.Cluster(t, "alpha", "beta", "sleeper")
	alpha, beta, sleeper := nodes[0], nodes[1], nodes[2]
	l := newLeak(t)
	l.everywhere(alpha)
	for _, n := range []*harness.Node{sleeper, beta, alpha} { // which leaves the sessions at alpha
		l.wantEverywhere(n)
	}
	beta.Restart() // so that its copies are in tables, and alpha's in the log of writes
	l.run(sleeper, "", "log", "late", "--note", "KEY")
	sleeper.Kill()

	redact := alpha.Sledctl("redact", "--match-file", "-")
	redact.Stdin = l.marker + "\r\n"
	started, said := time.Now(), redact.Run()
	if said.Err != nil || strings.Contains(said.Stdout+said.Stderr, l.marker) ||
		!strings.Contains(said.Stderr, "redaction: sleeper;") || !strings.Contains(said.Stderr, "backups") {
		t.Fatalf("redact said %+v", said)
	}
	for _, n := range []*harness.Node{alpha, beta} {
		l.wantErased(n, started)
		l.wantInNoAnswer(n)
	}

	// A client that has not heard of it sends its whole history again.
	synced := l.run(beta, leakedHistory, "--json", "messages", "sync", "talk", "-", "--format", "anthropic")
	if !strings.Contains(synced, `"added":0`) || !strings.Contains(synced, `"rewound":0`) {
		t.Errorf("the sync gave %s", synced)
	}
	for _, format := range []string{"anthropic", "openai-chat", "openai-responses"} {
		body := beta.Ctl("prompt", "talk", "--format", format, "--model", "claude-opus-4-5")
		if err := prompttest.Validate(format, []byte(body)); err != nil || !strings.Contains(body, "Paid with [redacted]") {
			t.Errorf("%s: %v in %s", format, err, body)
		}
	}

	if l.inFiles(sleeper) == nil {
		t.Fatal("the member that slept never had the marker")
	}
	woke := time.Now()
	sleeper.Start()
	l.wantErased(sleeper, woke)
	harness.Converge(t, nodes...)
	for _, n := range nodes {
		l.wantInNoAnswer(n)
		l.wantErased(n, time.Now())
	}
}

func TestADeletedSessionIsInNoFileOfAnyMember(t *testing.T) {
	t.Parallel()
	nodes := harness.Cluster(t, "alpha", "beta", "sleeper")
	alpha, beta, sleeper := nodes[0], nodes[1], nodes[2]
	l := newLeak(t)
	for _, id := range []string{"ci-1", "ci-2", "one"} {
		l.run(alpha, leakedHistory, "messages", "append", id, "-", "--format", "anthropic")
		l.run(alpha, "", "memory", "set", id, "key=KEY")
	}
	for _, n := range nodes {
		harness.Eventually(t, n.Name+" has the sessions", func() error {
			found, err := l.inAnswers(n, [][]string{{"messages", "list", "ci-1"}, {"messages", "list", "one"}})
			if len(found) < 2 || l.inFiles(n) == nil {
				return errors.Join(err, errors.New("not yet"))
			}
			return nil
		})
	}
	beta.Restart()
	sleeper.Kill()
	deleted := time.Now()
	alpha.Ctl("session", "delete", "--prefix", "ci-")
	alpha.Ctl("session", "delete", "one")
	sleeper.Start()
	for _, n := range nodes {
		l.wantErased(n, deleted)
	}
}
