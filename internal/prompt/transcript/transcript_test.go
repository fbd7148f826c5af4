package transcript

import (
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

const hi = `{"role":"user","content":"hi"}`

func appendTo(t *testing.T, log Records, document string, opts AppendOptions) (Records, Receipt, error) {
	t.Helper()
	w, err := Load(t.Context(), log, nil, LoadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	batch, err := Prepare(t.Context(), message.Chat, document, "")
	if err != nil {
		return log, Receipt{}, err
	}
	receipt, _, err := w.Append(batch, opts)
	return slices.Concat(log, w.TakeStaged()), receipt, err
}

func TestEveryWayToWriteMessagesGivesTheSameRecords(t *testing.T) {
	const reply = `{"role":"assistant","content":"yo"}`
	want, _, _ := appendTo(t, nil, hi+reply, AppendOptions{})
	for _, document := range []string{
		"[" + hi + "," + reply + "]",
		"\ufeff" + hi + "\r\n\r\n" + reply + "\r\n",
		"{\n  \"model\": \"m\",\n  \"messages\": [\n    {\"role\": \"user\", \"content\": \"hi\"},\n" + reply + "]}",
		hi + `{"id":"c","choices":[{"message":` + reply + `}]}`,
	} {
		got, _, err := appendTo(t, nil, document, AppendOptions{})
		if err != nil || len(got) != 2 || !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("%q: %v\n%q", document, err, got)
		}
	}
}

func TestBadMessageIsRefusedByItsIndex(t *testing.T) {
	for document, want := range map[string]string{
		"[" + hi + `,{"role":"robot","content":"x"}]`:                     `messages[1]: unknown role "robot"`,
		`{"messages":[` + hi + "," + hi + `,{"role":"user","content":}]}`: "messages[2]: malformed JSON on line 1",
		hi + "\n" + `{"role":"user","content":"cut`:                       "messages[1]: malformed JSON on line 2",
		"[" + hi + `,{"role":"user","role":"system"}]`:                    "messages[1]: malformed JSON on line 1: duplicate",
		hi + "\n{\"role\":\"user\",\"content\":\"caf\xe9\"}":              "messages[1]: line 2 is not UTF-8",
		`[{"role":"user","x":` + strings.Repeat("[", 200):                 "messages[0]: JSON is nested more than 128 deep",
		`[` + hi + `,7]`:              "messages[1]: a message must be a JSON object",
		`{"content":"x"}`:             "messages[0]: it has no role",
		`{"role":"user","content":7}`: "messages[0]: content must be a string or a list",
		`{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"f"}]}`: "belongs to the format anthropic",
		`{"role":"assistant","tool_calls":[{"id":"a"}]}`:                           "tool_calls[0] has no function name",
		`{"input":[]}`: `has "input"`,
		`{"messages":[],"tools":[{"type":"function","name":"f"},{"name":"f"}]}`: "tools[1]: there are two",
		" \n": "no messages",
		hi + strings.Repeat(" ", message.MaxBytes): "the limit is 33554432",
	} {
		if _, _, err := appendTo(t, nil, document, AppendOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %q", document, err, want)
		}
	}
}

func TestRetriedAppendStoresNothingAndAHoleIsRefused(t *testing.T) {
	zero, five := uint64(0), uint64(5)
	log, first, _ := appendTo(t, nil, hi+hi, AppendOptions{Key: "k", Expect: &zero})
	again, second, err := appendTo(t, log, hi+hi, AppendOptions{Key: "k", Expect: &zero})
	if err != nil || len(again) != len(log) || second.First != 1 || second.Last != 2 || first.Appended != 2 {
		t.Errorf("the retry: %+v, %v", second, err)
	}
	if _, _, err := appendTo(t, log, hi, AppendOptions{Key: "k"}); !errors.Is(err, ErrKeyReused) {
		t.Errorf("other messages under the key: %v", err)
	}
	if _, _, err := appendTo(t, log, hi, AppendOptions{Expect: &five}); err == nil || !strings.Contains(err.Error(), "resend from position 2") {
		t.Errorf("a node that is behind: %v", err)
	}
	if _, _, err := appendTo(t, log, hi, AppendOptions{Expect: &zero}); err == nil || !strings.Contains(err.Error(), "already has 2") {
		t.Errorf("a caller that is behind: %v", err)
	}
}

func TestRetryCompletesABatchOfWhichOnlyTheStartWasReplicated(t *testing.T) {
	const body = `{"system":"S","tools":[{"name":"f"}],"messages":[` + hi + "," + hi + `]}`
	opts := AppendOptions{Key: "k", Expect: new(uint64)}
	whole, _, _ := appendTo(t, nil, body, opts)
	for n := range whole {
		if got, _, err := appendTo(t, whole[:n], body, opts); err != nil || !slices.EqualFunc(got, whole, slices.Equal) {
			t.Errorf("from %d records: %v\n%q", n, err, got)
		}
	}
}

func TestKnownWindowIsUsedOnlyOnItsOwnBranch(t *testing.T) {
	root, _, _ := appendTo(t, nil, hi, AppendOptions{})
	left, _, _ := appendTo(t, root, `{"role":"user","content":"left"}`, AppendOptions{})
	right, _, _ := appendTo(t, root, `{"role":"user","content":"right"}`, AppendOptions{})
	longerLeft, _, _ := appendTo(t, left, hi, AppendOptions{})
	longerRight, _, _ := appendTo(t, right, hi, AppendOptions{})
	known, _ := Load(t.Context(), left, nil, LoadOptions{})
	for want, log := range map[string]Records{"hi": root, "hi left": left, "hi right": right, "hi left hi": longerLeft, "hi right hi": longerRight} {
		w, err := Load(t.Context(), log, known, LoadOptions{})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, e := range w.Live {
			got = append(got, message.Plain(e.Body.Parts))
		}
		if strings.Join(got, " ") != want || strings.Contains(want, "left") && w.Live[1] != known.Live[1] {
			t.Errorf("got %q, want %q with the known entries reused", got, want)
		}
	}
}

func TestVersionOneRecordsStayReadableAndDamageIsReported(t *testing.T) {
	prefix, _ := hex.DecodeString("0121df9df79e62f6fa0057")
	stored := append(prefix, `{"message":{"number":1,"format":"openai-chat","provenance":"user","tokens":7,"turn":1}}`+hi...)
	if w, err := Load(t.Context(), Records{stored}, nil, LoadOptions{}); err != nil || w.Live[0].Body.JSON != hi || w.Tokens() != 7 {
		fresh, _, _ := appendTo(t, nil, hi, AppendOptions{})
		t.Fatalf("%v; a record now starts %x", err, fresh[0][:11])
	}
	for i := range stored {
		flipped := slices.Clone(stored)
		flipped[i] ^= 0x10
		for _, damaged := range [][]byte{stored[:i], flipped} {
			if _, err := Load(t.Context(), Records{damaged}, nil, LoadOptions{}); !errors.Is(err, ErrDamaged) {
				t.Errorf("%q: got %v", damaged, err)
			}
		}
	}
}

func TestSizeOfChineseTextAndOfALargeImage(t *testing.T) {
	size := func(content string) int {
		batch, err := Prepare(t.Context(), message.Chat, `{"role":"user","content":`+content+`}`, "")
		if err != nil {
			t.Fatal(err)
		}
		return batch.drafts[0].Tokens
	}
	if n := size(`"` + strings.Repeat("请把解析器里的类型改名，并保证测试通过。", 500) + `"`); n < 5000 {
		t.Errorf("10,000 Chinese characters count as %d tokens", n)
	}
	if n := size(`[{"type":"image_url","image_url":{"url":"data:image/png;base64,` + strings.Repeat("QUJD", 700_000) + `"}}]`); n < 500 || n > 2000 {
		t.Errorf("an image of 2 MB counts as %d tokens", n)
	}
}

func TestCacheHoldsNoIdleSessionAndNoMoreThanItsBytes(t *testing.T) {
	w := &Window{}
	c, start := NewCache(budget.New(2*3*w.Bytes())), time.Unix(0, 0)
	has := func(id string) bool { return c.Get(id, false).Window != nil }
	for i, id := range []string{"a", "b", "c", "a", "d"} {
		c.Put(id, Cached{Window: w}, start.Add(time.Duration(i)*time.Minute))
	}
	if n, _ := c.Size(); n != 3 || has("b") {
		t.Errorf("%d windows; b is kept: %v", n, has("b"))
	}
	c.Expire(start.Add(3 * time.Minute))
	if has("c") || !has("a") {
		t.Error("want c expired and a kept")
	}
	c.Expire(start.Add(time.Hour))
	if n, bytes := c.Size(); n != 0 || bytes != 0 {
		t.Errorf("%d windows of %d bytes are left", n, bytes)
	}
}

func TestCacheGivesWayToCallsButKeepsTheTrimmedWindowsOfLongLogs(t *testing.T) {
	short, long := &Window{}, &Window{logBytes: slowLoadBytes}
	size := short.Bytes()
	memory, start := budget.New(2*reserveShare*size), time.Unix(0, 0)
	c := NewCache(memory)
	for _, id := range []string{"a", "b", "c"} {
		c.Put(id, Cached{Window: long.Trim()}, start)
	}
	c.Expire(start.Add(time.Hour))
	c.Put("short", Cached{Window: short.Trim()}, start)
	for i := range 20 {
		c.Put(strconv.Itoa(i), Cached{Window: long}, start)
	}
	// Leave room for one window.
	memory.Open(&budget.Caller{}).Add(memory.Stats().Limit - 2*size)
	if err := memory.Open(&budget.Caller{}).TakeNow(size); err != nil {
		t.Fatal(err)
	}
	has := func(id string) bool { return c.Get(id, true).Window != nil }
	if n, _ := c.Size(); n != 3 || !has("short") || has("a") || !has("b") || !has("c") {
		t.Errorf("%d sessions are kept; want the short one, and the two newest long ones", n)
	}
}
