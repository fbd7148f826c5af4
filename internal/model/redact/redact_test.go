package redact_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sledmesh/sledmesh/internal/model/redact"
)

func setOf(t testing.TB, texts ...string) *redact.Set {
	t.Helper()
	var fingerprints [][]byte
	for _, text := range texts {
		fingerprint, err := redact.Fingerprint(text)
		if err != nil {
			t.Fatal(err)
		}
		fingerprints = append(fingerprints, fingerprint)
	}
	return redact.NewSet(fingerprints)
}

func TestATextThatCannotBeRedactedIsRefusedWithTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"": "empty", " \r\n\t      ": "white space", " hunter2\n": "7 bytes", "not \xff UTF-8": "UTF-8",
		strings.Repeat("x", redact.MaxText+1): "the limit is 65536", `a\\\\\\\\b`: "without its escapes",
		"redacted": "replaces", "a [redacted] b": "replaces",
	} {
		if _, err := redact.Fingerprint(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.20q: got %v, want %q", text, err, cause)
		}
	}
}

func unquoted(quoted string) string { return quoted[1 : len(quoted)-1] }

var escapings = map[string]func(string) string{
	"JSON": func(s string) string { return unquoted(redact.Quote(s)) },
	"JSON for HTML": func(s string) string {
		quoted, _ := json.Marshal(s)
		return strings.ReplaceAll(unquoted(string(quoted)), "/", `\/`)
	},
	"Go":   func(s string) string { return unquoted(strconv.QuoteToASCII(s)) },
	"line": strings.NewReplacer("<", "&lt;", ">", "&gt;", "\n", `\n`, "\t", `\t`, "\x01", `\x01`).Replace,
	"CRLF": strings.NewReplacer("\n", "\r\n    ").Replace,
}

// byNumber writes every character as a JSON escape.
func byNumber(s string) (escaped string) {
	for _, unit := range utf16.Encode([]rune(s)) {
		escaped += fmt.Sprintf(`\u%04X`, unit)
	}
	return escaped
}

func TestATextIsFoundHoweverItWasEscaped(t *testing.T) {
	for _, text := range []string{
		"sk-live-0123", `"p\ass<w/ord>"&1`, "-----BEGIN\nabc/def+\n\tghi\n-----END", "one \\\ntwo lines", "é🔑\x01 clé 🔑",
		`a\u0041&lt;b\n.cde`, "]starts and ends[",
	} {
		set := setOf(t, text)
		if got := set.Replace("(" + byNumber(text) + ")"); got != "([redacted])" && !strings.Contains(text, `\u`) {
			t.Errorf("%q by number: got %q", text, got)
		}
		for inner, first := range escapings {
			for outer, second := range escapings {
				if got := set.Replace("(" + second(first(text)) + ")"); got != "([redacted])" {
					t.Errorf("%q in %s in %s: got %q", text, inner, outer, got)
				}
			}
		}
	}
}

func TestWhatIsAroundATextStays(t *testing.T) {
	set := setOf(t, "rootsecret", "xabcdef123", "secret-and-more", "d]abcdefg")
	for in, want := range map[string]string{
		`C:\rootsecret\xabcdef123`:       `C:\[redacted]\[redacted]`,
		"a  <b>\r\n rootsecret \\n <c>":  "a  <b>\r\n [redacted] \\n <c>",
		"rootsecretrootsecret":           "[redacted][redacted]",
		"rootsecret-and-more!":           "[redacted]!",
		"root secret ROOTSECRET rootsec": "root secret ROOTSECRET rootsec",
		"rootsecretabcdefg":              "[redacted]abcdefg",
	} {
		if got := set.Replace(in); got != want {
			t.Errorf("%q: got %q, want %q", in, got, want)
		}
	}
}

func TestReplacingAgreesWithANaiveSearchAndIsIdempotent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	word := func(n int, alphabet ...string) (s string) {
		for range n {
			s += alphabet[random.IntN(len(alphabet))]
		}
		return s
	}
	for range 300 {
		texts := []string{word(8+random.IntN(3), "a", "b"), word(8+random.IntN(3), "a", "b")}
		set, in := setOf(t, texts...), word(400, "a", "b")
		covered := make([]bool, len(in))
		for _, span := range set.Find(in) {
			for i := span.Start; i < span.End; i++ {
				covered[i] = true
			}
		}
		until := 0
		for i := range in {
			for _, text := range texts {
				if strings.HasPrefix(in[i:], text) {
					until = max(until, i+len(text))
				}
			}
			if covered[i] != (i < until) {
				t.Fatalf("%q in %q: wrong at %d", texts, in, i)
			}
		}
		messy := word(60, texts[0], "a", "b", `\`, "u00", "6", "1", " ", "\n", "<", redact.Mark, "\xff", `\ud83d`)
		if once := set.Replace(messy); set.Holds(once) || strings.Contains(once, texts[0]) {
			t.Fatalf("%q is left in %q", texts[0], once)
		}
	}
}

func TestOnlyTheTextAfterALeadIsReplaced(t *testing.T) {
	set := redact.NewSet([][]byte{redact.FingerprintAfter("12:00 a -> b: ", "ok"), []byte("unreadable")})
	const in, want = `ok\n12:00 a -\u003e b: ok\n13:00 a -> b: ok`, `ok\n12:00 a -\u003e b: [redacted]\n13:00 a -> b: ok`
	if got := set.Replace(in); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJSONStaysValid(t *testing.T) {
	set := setOf(t, "hunter22", "hunter33", "123456789", `"user":"bob"`)
	for in, want := range map[string]string{
		`{"a": "x\u0068unter22"}`:            `{"a": "x[redacted]"}`,
		`{"pin":123456789,"b":1}`:            `{"pin":"[redacted]","b":1}`,
		`{"hunter22":1,"hunter33":2}`:        `{"[redacted]":1}`,
		`[1,{"user":"bob","c":2}]`:           `[1,{"[redacted]":"[redacted]"}]`,
		`[123456789,"{\"n\":123456789}"]`:    `["[redacted]","{\"n\":\"[redacted]\"}"]`,
		`{"never closed":123456789,"user":"`: `{"never closed":[redacted],"user":"`,
	} {
		if got := set.JSON(in); got != want {
			t.Errorf("%s: got %s, want %s", in, got, want)
		}
	}
}

// Hashing the text at each place would take hours.
func TestRepetitiveInputIsNotQuadratic(t *testing.T) {
	run, in := strings.Repeat("a", redact.MaxText/2-1), strings.Repeat("a", 2<<20)
	if setOf(t, run+"b"+run).Holds(in) || setOf(t, run+run).Replace(in) != redact.Mark {
		t.Error("wrong result")
	}
}

func BenchmarkNoMatch(b *testing.B) {
	for _, count := range []int{1, 4000} {
		var texts []string
		for range count {
			texts = append(texts, fmt.Sprintf("sk-%x%x", rand.Uint64(), rand.Uint64()))
		}
		set := setOf(b, texts...)
		for name, separator := range map[string]string{"plain": ". ", "escaped": `\n`} {
			var in strings.Builder
			for in.Len() < 64<<10 {
				fmt.Fprintf(&in, "the build of %x went to review with %d tests%s", rand.Uint64(), rand.Uint32(), separator)
			}
			b.Run(fmt.Sprint(count, "/", name), func(b *testing.B) {
				b.SetBytes(int64(in.Len()))
				b.ReportAllocs()
				for b.Loop() {
					set.Holds(in.String())
				}
			})
		}
	}
}
