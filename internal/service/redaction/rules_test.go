package redaction_test

import (
	"cmp"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/sledmesh/sledmesh/assemble"
	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/claim"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/prompt/compact"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/wire"
)

const secret = "hunter22"

func rulesOf(t testing.TB) *redaction.Rules {
	rule, err := redaction.ForText(secret)
	if err != nil {
		t.Fatal(err)
	}
	return redaction.New([]*wire.Redaction{rule})
}

func TestEveryTextOfAnEventIsRedactedButItsIdentities(t *testing.T) {
	e := crdt.Event{Mail: &crdt.Mail{}}
	shared := e.Mail
	structs := func() []reflect.Value {
		return []reflect.Value{reflect.ValueOf(&e).Elem(), reflect.ValueOf(e.Mail).Elem()}
	}
	for _, v := range structs() {
		for _, field := range v.Fields() {
			if field.Kind() == reflect.String {
				field.SetString(secret)
			}
		}
	}
	if rules := rulesOf(t); !rules.Event(&e) || rules.Event(&e) || shared.ToAgent != secret {
		t.Fatal("want one change, and none to the shared Mail")
	}
	var left []string
	for _, v := range structs() {
		for about, field := range v.Fields() {
			if field.Kind() == reflect.String && field.String() != "[redacted]" {
				left = append(left, v.Type().Name()+"."+about.Name)
			}
		}
	}
	if got := strings.Join(left, " "); got != "Event.Sled Event.Session Mail.To" {
		t.Errorf("the text is left in %s", got)
	}
}

func TestAFieldThatGrowsKeepsItsLimit(t *testing.T) {
	e := crdt.Event{Story: secret + "x" + strings.Repeat("é", 123) + "x", Note: strings.Repeat(secret, model.MaxNote/8)}
	rules := rulesOf(t)
	key := entity.BriefKey("a/b", e.Story).Redacted(rules.Name)
	rules.Event(&e)
	if len(e.Story) != model.MaxField-1 || !utf8.ValidString(e.Story) || len(e.Note) != model.MaxNote {
		t.Errorf("the story has %d bytes, and the note %d", len(e.Story), len(e.Note))
	}
	if key != entity.BriefKey("a/b", e.Story) {
		t.Errorf("the brief of %q is at %q", e.Story, key)
	}
}

func TestRedactingAnEventReachesItsCopiesAndNothingElse(t *testing.T) {
	long := "the key is <" + strings.Repeat("k3y ", 100) + "last>"
	for _, note := range []string{"ok", long} {
		e := crdt.Event{Sled: "a", Pos: crdt.Pos{Run: 7, Seq: 2}, Story: "s", To: "done", Agent: "otter", Note: note}
		other := e
		other.Pos.Seq, other.UnixNano, other.Note = 3, int64(time.Hour), "ok"
		rules := redaction.New([]*wire.Redaction{redaction.ForEvent(&e)})
		block := assemble.Render([]crdt.Event{e, other}, 0, false, 8000)
		w := &transcript.Window{}
		for _, text := range []string{block.Text, model.WithAuthor(block.Lines[0], "otter")} {
			if err := w.Tell(text, transcript.Stored{Provenance: transcript.FromReminder}, time.Time{}); err != nil {
				t.Fatal(err)
			}
		}
		summary := compact.EventLine(block.Lines[0]) + "\nand it said: " + long
		if err := w.StageCompaction(transcript.Compaction{}, summary); err != nil {
			t.Fatal(err)
		}
		var all string
		for _, record := range w.TakeStaged() {
			stub, _ := rules.Record(record)
			all += string(stub)
		}
		if strings.Count(all, "done: [redacted]") != 3 || strings.Count(all, "done: ok") != 1 ||
			strings.Contains(all, "k3y") == (note == long) {
			t.Errorf("the records are %q", all)
		}
		if !rules.Event(&e) || e.Note != "[redacted]" || rules.Event(&other) || rules.Text(long) != long {
			t.Errorf("the notes are %q and %q", e.Note, other.Note)
		}
	}
}

func TestTheLinesOfAKeyAreRedactedInASummaryThatListsThemApart(t *testing.T) {
	const line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
	rule, err := redaction.ForText("-----BEGIN-----\n" + line + "\n-----END-----\n")
	w := &transcript.Window{}
	if err := cmp.Or(err, w.StageCompaction(transcript.Compaction{}, "- user: "+line)); err != nil {
		t.Fatal(err)
	}
	rules := redaction.New([]*wire.Redaction{rule})
	if stub, _ := rules.Record(w.TakeStaged()[0]); !strings.HasSuffix(string(stub), "user: [redacted]") || rules.Holds(line) {
		t.Errorf("the record is %q", stub)
	}
}

func TestEveryTextOfAnEntityIsRedacted(t *testing.T) {
	fields := map[string][2]string{
		"persona":     {secret, secret},
		"scope":       {"sleds:hunter22; story:hunter22*", "sleds:hunter22; story:[redacted]*"},
		"hook_scopes": {`["label:hunter22"]`, `["label:[redacted]"]`},
		"order":       {`["hunter22","[redacted]","b"]`, `["[redacted]","b"]`},
		"tools":       {`[{"name":"hunter22","description":"hunter22"}]`, `[{"name":"hunter22","description":"[redacted]"}]`},
		"memory/a":    {"is hunter22", "is [redacted]"},
	}
	edits := map[string][]byte{"block/" + secret: []byte("b")}
	for name, content := range fields {
		edits[name] = []byte(content[0])
	}
	held := &wire.Claim{Agent: secret, Project: secret, Story: secret, Repository: secret, RequestId: secret, Paths: []string{secret}}
	receipt := &wire.Receipt{RequestId: secret}
	st := entity.State{Claims: claim.Edit(nil, 1, nil, []*wire.Claim{held}), Receipts: []*wire.Receipt{receipt}, Last: receipt}
	st.Doc, _ = st.Doc.Set(edits)
	st.Text, _ = st.Text.Edit(crdt.TextEdit{Text: secret + "\n", Author: secret})
	if changed, err := rulesOf(t).State(&st); !changed || err != nil {
		t.Fatal(changed, err)
	}
	if changed, err := rulesOf(t).State(&st); changed || err != nil || held.GetStory() != secret {
		t.Fatal("a second time, or in place:", changed, err)
	}
	if encoded := string(wire.Encode(st.ToWire(nil))); strings.Contains(encoded, secret) || st.Text.Info().Text != "[redacted]\n" {
		t.Errorf("the state is %q", encoded)
	}
	fields["block/[redacted]"] = [2]string{1: "b"}
	for name, content := range fields {
		if got, _ := st.Doc.Get(name); got != content[1] {
			t.Errorf("%s is %q, not %q", name, got, content[1])
		}
	}
}

func BenchmarkEventThatHoldsNothing(b *testing.B) {
	rules := rulesOf(b)
	e := crdt.Event{Project: "web", Story: "1042_login_page", From: "coding", To: "review", Label: "TestsPassed",
		Note: "all 412 tests pass on the second try, and the reviewer has been asked"}
	b.ReportAllocs()
	for b.Loop() {
		rules.Event(&e)
	}
}
