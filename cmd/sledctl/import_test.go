//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/e2e/harness"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

// contents returns an export's events, less where they are, in a fixed order.
func contents(export string) string {
	position := regexp.MustCompile(`,"sled":"[^"]*","run":"[^"]*","seq":\d+`)
	return strings.Join(slices.Sorted(strings.Lines(position.ReplaceAllString(export, ""))), "")
}

func TestARealHistoryOverThreeSledsIsToldOnceAndSurvivesExport(t *testing.T) {
	dir := harness.Require(t, "SLEDMESH_TESTDATA")
	var parts [3]string
	want := map[string]int{}
	for i, line := range slices.Collect(strings.Lines(string(must(os.ReadFile(filepath.Join(dir, "pipeline-events.jsonl")))))) {
		parts[i%3] += line
		want[gjson.Get(line, "id").Str]++
	}
	equal(t, len(want), 3490)
	cluster := nodetest.New(t, "gw", "a", "b", "c")
	gw := on(t, cluster.Node("gw"))
	for round, field := range []string{"imported", "duplicates"} {
		for i, name := range []string{"a", "b", "c"} {
			reply := on(t, cluster.Node(name)).given(parts[i]).ok("--json", "import", "-")
			equal(t, int(gjson.Get(reply, field).Int()), strings.Count(parts[i], "\n"))
		}
		cluster.Converge()
		told := 0
		for page := gw.ok("--json", "context", "s"); gjson.Get(page, "text").Str != ""; page = gw.ok("--json", "context", "s") {
			for _, key := range gjson.Get(page, "events.#.idempotency_key").Array() {
				equal(t, want[key.Str], 1)
				want[key.Str], told = 0, told+1
			}
		}
		equal(t, told, []int{3490, 0}[round])
	}

	export := gw.ok("export")
	empty, _ := alone(t)
	equal(t, empty.given(export).ok("import", "-"), "Imported 3490 events.\n")
	if contents(empty.ok("export")) != contents(export) {
		t.Error("the copy's events differ")
	}
}

func TestAnExportImportsWholeThoughSledsSharedKeys(t *testing.T) {
	cluster := nodetest.New(t, "a", "b")
	a := on(t, cluster.Node("a"))
	long := strings.Repeat("k", 256)
	a.given(`{"sled":"a","story":"x","id":"1"} {"sled":"b","story":"y","id":"1"}
		{"sled":"a","story":"same","id":"2","note":"first"} {"sled":"B","story":"same","id":"2","note":"second"}
		{"sled":"a","story":"p","id":"`+long+`"} {"sled":"b","story":"q","id":"`+long+`"}`).ok("import", "-")
	cluster.Converge()
	export := a.ok("export")
	equal(t, strings.Count(export, `"sled":"b"`), 3)
	equal(t, a.given(export).ok("import", "-"), "Imported 0 events; 6 already there.\n")

	empty, _ := alone(t)
	r := empty.given(export).try("import", "-")
	equal(t, r.out, "Imported 6 events.\n")
	has(t, r.err, `sled "b" is not in this cluster`, "in use for other events")
	equal(t, empty.given(export).ok("import", "-"), "Imported 0 events; 6 already there.\n")
	keys := regexp.MustCompile(`,"id":"[^"]*"`)
	equal(t, contents(keys.ReplaceAllString(empty.ok("export"), "")), contents(keys.ReplaceAllString(export, "")))

	// One sled's export after another's meets the keys in the log, not in the file.
	inTurn, _ := alone(t)
	for _, scope := range []string{"sleds:a; story:x,p", "sleds:b; story:y,q", "sleds:b; story:y,q"} {
		inTurn.given(a.ok("export", "--scope", scope)).ok("import", "-")
	}
	equal(t, strings.Count(inTurn.ok("export"), "\n"), 4)
}

func TestABadRecordStopsTheImportAndSaysHowToGoOn(t *testing.T) {
	var good strings.Builder
	for i := range 2500 {
		fmt.Fprintf(&good, `{"story":%d}`+"\r\n", i)
	}
	for bad, cause := range map[string]string{
		`{"story":"x","at":"soon"}`:                             `"at": "soon" is not a time`,
		`{"story":"x","to":"` + strings.Repeat("t", 300) + `"}`: "to: is 300 bytes long",
		`{"story":"other","id":"k"}`:                            `id: sled "alpha" has logged another event`,
	} {
		c, _ := alone(t)
		before, after := "\ufeff"+`{"story":"first","id":"k"}`+"\n\n"+good.String(), "\n"+`{"story":"last"}`
		has(t, c.given(before+bad+after).fails("import", "-"), "line 2503: "+cause, "2501 events, up to line 2502", "--skip 2501")
		equal(t, strings.Count(c.ok("export"), "\n"), 2501)
		equal(t, c.given(before+`{"story":"mended"}`+after).ok("import", "-", "--skip", "2501"), "Imported 2 events.\n")
	}
}

func TestAnImportWhoseBatchMayBeStoredSaysSo(t *testing.T) {
	t.Parallel()
	cluster := nodetest.New(t, "a", "b")
	cluster.Cut("b")
	c := on(t, cluster.Node("a"))
	has(t, c.given(`{"story":1}`).fails("--timeout", "1s", "import", "-", "--copies", "2"), "perhaps the next 1", "--skip 1 if they are there, or --skip 0")
}

func TestImportReportsIgnoredFieldsAndFillsGaps(t *testing.T) {
	c, _ := alone(t)
	r := c.given(`[{"story":"a","form":"x"},{"story":"b","form":"x","project":"own"}]`).try("import", "-", "--project", "web")
	equal(t, r, result{"Imported 2 events.\n", "sledctl: line 1: ignoring the field \"form\", here and below\n", 0})
	has(t, c.ok("stories"), "web/a", "own/b")
	equal(t, c.ok("import", "-"), "Imported 0 events.\n")
}

func TestASlowPipeIsLoggedAsItComesWithProgress(t *testing.T) {
	t.Parallel()
	c, _ := alone(t)
	in, pipe := io.Pipe()
	var out syncBuffer
	done := make(chan int)
	go func() { done <- execute(t.Context(), []string{"--addr", c.addr, "import", "-"}, in, &out, &out) }()
	must(io.WriteString(pipe, `{"story":"early"}`+"\n"))
	out.await(t, "1 event so far")
	has(t, c.ok("events"), "early")
	pipe.Close()
	equal(t, <-done, 0)
}
