package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/platform/secret"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// marshal returns m as JSON on one line.
func marshal(m proto.Message) (string, error) {
	loose, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(m)
	if err != nil {
		return "", err
	}
	var compact bytes.Buffer // protojson varies its spacing on purpose
	err = json.Compact(&compact, loose)
	return phrase.SafeJSON(compact.Bytes()), err
}

func (a *app) printJSON(m proto.Message) error {
	text, err := marshal(m)
	if err == nil {
		_, err = fmt.Fprintln(a.stdout, text)
	}
	return err
}

// say prints one line.
func (a *app) say(format string, args ...any) error {
	_, err := fmt.Fprintln(a.stdout, phrase.Safe(fmt.Sprintf(format, args...)))
	return err
}

// reply prints m under --json, and otherwise one line.
func (a *app) reply(m proto.Message, format string, args ...any) error {
	if a.JSON {
		return a.printJSON(m)
	}
	return a.say(format, args...)
}

// table prints rows in columns. An empty cell shows as "-", except at the end of its row.
func (a *app) table(rows ...[]string) error {
	out := bufio.NewWriter(a.stdout)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			switch {
			case i == len(row)-1:
				fmt.Fprintln(w, phrase.Safe(cell))
			case cell == "":
				fmt.Fprint(w, "-\t")
			default:
				fmt.Fprint(w, phrase.Safe(cell), "\t")
			}
		}
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return out.Flush()
}

// notice prints one line on standard error.
func (a *app) notice(format string, args ...any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	fmt.Fprintln(a.stderr, "sledctl:", phrase.Safe(secret.Hide(fmt.Sprintf(format, args...))))
}

// noticeOnce prints a notice unless the same text was printed before, as on an earlier page or retry.
func (a *app) noticeOnce(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	a.mu.Lock()
	if a.noticed == nil {
		a.noticed = map[string]bool{}
	}
	repeated := a.noticed[text]
	a.noticed[text] = true
	a.mu.Unlock()
	if !repeated {
		a.notice("%s", text)
	}
}

// hint is a notice that only a person at a terminal gets.
func (a *app) hint(format string, args ...any) {
	if isTerminal(a.stderr) {
		a.notice(format, args...)
	}
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

func (a *app) noticeCaveats(reply proto.Message) {
	for _, text := range phrase.Caveats(reply) {
		a.noticeOnce("%s", text)
	}
}

func formatTime(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}

// count returns "1 event" or "2 events".
func count[N ~int | ~int32 | ~int64 | ~uint32 | ~uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// storyName is a story as a block's lines name it.
func storyName(e *pb.Event) string {
	if e.GetProject() == "" {
		return e.GetStory()
	}
	return e.GetProject() + "/" + e.GetStory()
}
