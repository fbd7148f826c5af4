package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/platform/secret"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// unsafeRune reports whether r could control a terminal, start a new line or reorder text.
func unsafeRune(r rune) bool {
	const nonJoiner, joiner = '\u200c', '\u200d' // needed in emoji and in many scripts
	if r >= ' ' && r <= '~' || r == nonJoiner || r == joiner {
		return false
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

// escapeUnsafe replaces each unsafe rune, and each byte that is not UTF-8.
func escapeUnsafe(text string, escape func(rune) string) string {
	text = strings.ToValidUTF8(text, "\ufffd")
	if !strings.ContainsFunc(text, unsafeRune) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if unsafeRune(r) {
			b.WriteString(escape(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// safe returns text as one line, with every character that a terminal could act on escaped.
func safe(text string) string {
	return escapeUnsafe(text, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// safeJSON is like safe for compact JSON. It uses JSON's escapes, so the value stays the same.
func safeJSON(compact []byte) string {
	return escapeUnsafe(string(compact), func(r rune) (escaped string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
}

// marshal returns m as JSON on one line.
func marshal(m proto.Message) (string, error) {
	loose, err := protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}.Marshal(m)
	if err != nil {
		return "", err
	}
	var compact bytes.Buffer // protojson varies its spacing on purpose
	err = json.Compact(&compact, loose)
	return safeJSON(compact.Bytes()), err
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
	_, err := fmt.Fprintln(a.stdout, safe(fmt.Sprintf(format, args...)))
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
				fmt.Fprintln(w, safe(cell))
			case cell == "":
				fmt.Fprint(w, "-\t")
			default:
				fmt.Fprint(w, safe(cell), "\t")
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
	fmt.Fprintln(a.stderr, "sledctl:", safe(secret.Hide(fmt.Sprintf(format, args...))))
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

// caveats describes the ways in which a reply may be incomplete or may repeat events.
func caveats(reply proto.Message) (texts []string) {
	if r, ok := reply.(interface{ GetCoverage() *pb.Coverage }); ok {
		for _, name := range r.GetCoverage().GetDown() {
			texts = append(texts, fmt.Sprintf("sled %q is down: its latest events may be missing", name))
		}
		for _, name := range r.GetCoverage().GetAway() {
			texts = append(texts, fmt.Sprintf("sled %q is away: what it logs meanwhile comes when it returns", name))
		}
		if r.GetCoverage().GetCatchingUp() {
			texts = append(texts, agent.CatchingUp)
		} else {
			for _, name := range r.GetCoverage().GetAhead() {
				texts = append(texts, fmt.Sprintf("sled %q has events that have not reached this node yet", name))
			}
		}
		for _, name := range r.GetCoverage().GetUnknown() {
			texts = append(texts,
				fmt.Sprintf("sled %q is not in this cluster; the scope covers it once it is adopted", name))
		}
	}
	if r, ok := reply.(interface{ GetMayRepeat() bool }); ok && r.GetMayRepeat() {
		texts = append(texts, "some of these events may have been delivered before")
	}
	if r, ok := reply.(interface{ GetMayDiverge() bool }); ok && r.GetMayDiverge() {
		texts = append(texts, "the node that last served this session cannot be reached; "+
			"the conversation goes on from this node's copy")
	}
	return texts
}

func (a *app) noticeCaveats(reply proto.Message) {
	for _, text := range caveats(reply) {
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
