package eventfile

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	first  = `{"story":"42","from":"a","to":"b","event":"Go","note":"é } \" {","at":"2026-03-02T09:14:07Z"}`
	second = `{"story":"x","id":"k"}`
)

func readAll(r io.Reader) (records []Record, err error) {
	for reader := NewReader(r); ; {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return records, err
		}
		records = append(records, record)
	}
}

func TestFilesAsPeopleSaveThemGiveTheSameEvents(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first + "\r\n" + second + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(first) + "\n" + second }
	want := []*pb.Event{
		{Story: "42", FromStage: "a", ToStage: "b", Label: "Go", Note: `é } " {`, Time: timestamppb.New(time.Unix(1772442847, 0))},
		{Story: "x", IdempotencyKey: "k"},
	}
	for name, tc := range map[string]struct {
		text       string
		secondLine int
	}{
		"clean":           {first + "\n" + second + "\n", 2},
		"CRLF":            {first + "\r\n" + second + "\r\n", 2},
		"CR":              {first + "\r" + second, 2},
		"BOM":             {"\ufeff" + first + "\n" + second, 2},
		"joined files":    {"\ufeff" + first + "\n\x1a\ufeff" + second, 2},
		"UTF-16":          {utf16, 2},
		"blank lines":     {"\n" + first + "\n \t\n\n" + second + "\n\n", 5},
		"array":           {"[" + first + "," + second + "]", 1},
		"trailing comma":  {"[\n" + first + ",\n" + second + ",\n]\n", 3},
		"indented":        {with(`,"`, ",\n  \""), 7},
		"number as story": {with(`"42"`, `42`), 2},
		"data frame":      {with(`"42"`, `42.0,"project":null`), 2},
		"Unix seconds":    {with(`"2026-03-02T09:14:07Z"`, `1772442847`), 2},
		"capitals":        {with(`"story"`, `"Story"`), 2},
		"API names":       {with(`"from"`, `"from_stage"`, `"to"`, `"toStage"`, `"event"`, `"label"`, `"at"`, `"time"`), 2},
	} {
		t.Run(name, func(t *testing.T) {
			for _, r := range []io.Reader{strings.NewReader(tc.text), iotest.OneByteReader(strings.NewReader(tc.text))} {
				got, err := readAll(r)
				if err != nil || len(got) != 2 || !proto.Equal(got[0].Event, want[0]) || !proto.Equal(got[1].Event, want[1]) {
					t.Fatalf("got %v, %v", got, err)
				}
				if got[1].Line != tc.secondLine {
					t.Errorf("the second record is on line %d, want %d", got[1].Line, tc.secondLine)
				}
			}
		})
	}
}

func TestABadRecordIsNamedByLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		`{"story":"a"` + "\n" + second:               "line 2: the record is not valid JSON",
		`{"story":"a"`:                               "line 2: the file ends in the middle",
		`{'story':'a'}`:                              "line 2: the record is not valid JSON",
		`{"title":"a"}`:                              `line 2: "story" is missing or empty (the record has ["title"])`,
		`{"story":" "}`:                              `line 2: "story" is missing`,
		`{"story":true}`:                             `line 2: "story" is true`,
		`{"story":"a","note":["x"]}`:                 `line 2: "note" is a list`,
		`{"story":"a","story":"b"}`:                  `line 2: "story" gives a second value`,
		`{"story":"a","at":"yesterday"}`:             `line 2: "at": "yesterday" is not a time`,
		"{\"story\":\"caf\xe9\"}":                    "line 2: the text is not UTF-8",
		"story,from,to\n":                            `line 2: found "story,from,to" where a record`,
		"[\n" + second:                               "line 3: the file ends before the array of line 2 is closed",
		`{"note":"` + strings.Repeat("x", maxRecord): "line 2: the record is longer than 1 MiB",
	} {
		got, err := readAll(strings.NewReader(first + "\n" + text))
		if len(got) == 0 || err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.40q: got %d records and %v, want %q", text, len(got), err, want)
		}
	}
}

func TestTimesAreReadExactlyOrRefused(t *testing.T) {
	for text, want := range map[string]string{
		"2026-03-02T10:14:07.5+01:00":   "2026-03-02T09:14:07.5Z",
		" 2026-03-02t09:14:07z ":        "2026-03-02T09:14:07Z",
		"2026-03-02 09:14:07+00":        "2026-03-02T09:14:07Z",
		"2026-03-02 01:14:07 -0800":     "2026-03-02T09:14:07Z",
		"2026-03-02 09:14:07 +0000 UTC": "2026-03-02T09:14:07Z",
		"1772442847.123456789":          "2026-03-02T09:14:07.123456789Z",
		"1.772442847e9":                 "2026-03-02T09:14:07Z",
		"0":                             "1970-01-01T00:00:00Z",
		"-1.5":                          "1969-12-31T23:59:58.5Z",
		"1772442847000":                 "milliseconds",
		"2026-03-02T09:14:07":           "has no time zone: for UTC write 2026-03-02T09:14:07Z",
		"2026-03-02":                    "has no time zone",
		"0001-01-01T00:00:00Z":          "outside the years",
		"03/02/2026":                    "is not a time",
		"2026-02-30T00:00:00Z":          "is not a time",
	} {
		at, err := ParseTime(text)
		if got := at.AsTime().Format(time.RFC3339Nano); err == nil && got != want || err != nil && (want[0] <= '9' || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

// FuzzReader checks that any input ends in records or in an error with a line,
// and that what was read is read the same after being written.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{first + "\r\n" + second, "[" + second + ",]", "\xff\xfe{\x00}\x00", `{"story":1,"at":1e9,"x":{"y":[]}}`} {
		f.Add(seed)
	}
	f.Add(`{"story":"s"` + strings.Repeat(`,"x":0`, 30_000) + "}")
	f.Add(`{"story":"s","x":[` + strings.Repeat("0,", 100_000) + "0]}")
	namesLine := regexp.MustCompile(`^line [1-9]\d*: .+$`)
	f.Fuzz(func(t *testing.T, text string) {
		alloctest.Bound(t, min(len(text), maxRecord), 100, func() { _, _ = NewReader(strings.NewReader(text)).Next() })
		records, err := readAll(strings.NewReader(text))
		if err != nil && !namesLine.MatchString(err.Error()) {
			t.Errorf("the error is not one line that names a line: %q", err)
		}
		for _, r := range records {
			if r.Event.Time == nil {
				r.Event.Time = &timestamppb.Timestamp{}
			}
			line, err := Marshal(r.Event)
			if err != nil {
				t.Fatal(err)
			}
			again, err := readAll(strings.NewReader(fmt.Sprintf("%s\n", line)))
			if len(line) < maxRecord && (err != nil || len(again) != 1 || !proto.Equal(again[0].Event, r.Event)) {
				t.Errorf("%v was written as %s and read as %v, %v", r.Event, line, again, err)
			}
		}
	})
}
