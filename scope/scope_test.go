package scope

import (
	"reflect"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
)

var valid = map[string]string{
	"":                              "all",
	" ALL ":                         "all",
	" Sleds: Alpha, beta ":          "sleds:alpha,beta",
	"sleds:b,a,B;":                  "sleds:a,b",
	"label: Deps Met ;project:web":  "all; project:web; label:Deps Met",
	`sleds:a; story:x\,y\;z\ , 4?*`: `sleds:a; story:4?*,x\,y\;z\ `,
	"project:http://x/y":            "all; project:http://x/y",
}

func TestScopesAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range valid {
		if s, err := Parse(text); err != nil || s.String() != want {
			t.Errorf("Parse(%q) = %q, %v; want %q", text, s, err, want)
		}
	}
}

func TestAMalformedScopeNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"alpha":                   `cannot read "alpha"`,
		"all:a":                   `cannot read "all:a"`,
		"sleds:":                  "empty value",
		"sleds:a,,b":              "empty value",
		"sleds:a b":               `"a b" is not a sled name`,
		"sleds:\u212a":            "not a sled name", // the Kelvin sign, which lower-cases to k
		"all; sleds:a":            "sleds twice",
		"label:a; label:b":        "label twice",
		`story:a\`:                "backslash",
		"story:\xff":              "UTF-8",
		strings.Repeat("a", 5000): "limit is 4096",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.20q) = %v; want %q", text, err, want)
		}
	}
}

func TestFiltersMatch(t *testing.T) {
	for _, c := range []struct {
		scope, project, story, label string
		want                         bool
	}{
		{"all", "", "x", "", true},
		{"project:web,api", "api", "x", "", true},
		{"project:web", "", "x", "", false},
		{"project:w*", "web", "x", "", false},
		{"story:web/44_cart", "web", "44_cart", "", true},
		{"story:web/44_*", "web", "44_cart", "", true},
		{"story:web/44_cart", "api", "44_cart", "", false},
		{"story:web/44_cart", "", "44_cart", "", false},
		{"story:web/44_cart", "api", "web/44_cart", "", true},
		{"story:acme/web/fix/1", "acme/web", "fix/1", "", true},
		{`story:web\/44_cart`, "web", "44_cart", "", false},
		{"story:/44_cart", "", "44_cart", "", false},
		{"story:pr-*", "", "pr-", "", true},
		{"story:*/fix*", "", "a/b/fix-1", "", true},
		{"story:*ab", "", "aab", "", true},
		{"story:?", "", "語", "", true},
		{"story:*??", "", "語", "", false},
		{`story:a\*`, "", "a*", "", true},
		{`story:a\*`, "", "ab", "", false},
		{`story:a\*`, "", "a", "", false},
		{"story:a; label:Merged", "", "a", "merged", false},
	} {
		s, err := Parse(c.scope)
		if got := s.Matches(c.project, c.story, c.label); err != nil || got != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range valid {
		f.Add(text, "x,y")
	}
	f.Add("all; story:"+strings.Repeat("a,", 100_000), "a")
	f.Add("all; story:"+strings.Repeat("a,", 2000)+"a", "a")
	f.Fuzz(func(t *testing.T, text, story string) {
		alloctest.Bound(t, len(text), 8, func() { _, _ = Parse(text) })
		s, err := Parse(text)
		if err != nil || len(s.String()) > maxScope {
			return
		}
		again, err := Parse(s.String())
		if err != nil || !reflect.DeepEqual(again, s) || again.Matches(story, story, story) != s.Matches(story, story, story) {
			t.Fatalf("%q was read as %q, and that as %q, %v", text, s, again, err)
		}
	})
}

func TestAScopeIsRefusedIfItsFullFormIsTooLong(t *testing.T) {
	accepted := 0
	for size := 4080; size <= 4096; size++ {
		s, err := Parse("story:" + strings.Repeat("x", size-6))
		if err != nil {
			continue
		}
		accepted++
		if _, err := Parse(s.String()); err != nil {
			t.Errorf("a scope of %d bytes cannot be read back: %v", size, err)
		}
	}
	if accepted != 12 {
		t.Errorf("%d were accepted, want those of 4,080 to 4,091 bytes", accepted)
	}
}
