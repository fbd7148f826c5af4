package claim

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
	"github.com/sledmesh/sledmesh/internal/wire"
)

func TestTablesAgreeOnTheClaimsThatNobodyRemovedAndKeepNothingOfTheOthers(t *testing.T) {
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 1))
		var tables [3]*wire.Claims
		live := map[uint64]bool{}
		for id := range uint64(40) {
			i := r.IntN(3)
			claims := tables[i].GetClaims()
			switch action := r.IntN(3); {
			case action == 0:
				tables[i] = Merge(tables[i], proto.CloneOf(tables[r.IntN(3)]))
			case action == 1 && len(claims) > 0:
				c := claims[r.IntN(len(claims))]
				tables[i] = Edit(tables[i], uint64(i), []*wire.Claim{c}, nil)
				delete(live, c.GetId())
			default:
				tables[i] = Edit(tables[i], uint64(i), nil, []*wire.Claim{{Id: id, Fence: id}})
				live[id] = true
			}
		}
		one, other := Merge(Merge(tables[0], tables[1]), tables[2]), Merge(tables[1], Merge(tables[2], tables[0]))
		if !proto.Equal(one, other) || Merge(one, other) != one || Check(one) != nil || len(one.GetClaims()) != len(live) {
			t.Fatalf("seed %d: got %v and %v; want %v", seed, one, other, live)
		}
		for _, c := range one.GetClaims() {
			if !live[c.GetId()] {
				t.Fatalf("seed %d: claim %d came back", seed, c.GetId())
			}
		}
	}
}

func TestATableWithAVersionThatItHasNotSeenIsRefused(t *testing.T) {
	if Check(&wire.Claims{Claims: []*wire.Claim{{Writer: 1, Version: 1}}}) == nil {
		t.Error("it was accepted")
	}
}

func TestGlobsThatMatchOneFileOverlap(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	pick := func(parts ...string) string {
		path := make([]string, 1+r.IntN(3))
		for i := range path {
			path[i] = parts[r.IntN(len(parts))]
		}
		return strings.Join(path, "/")
	}
	globParts := []string{"a", "b", "a.go", "*", "**", "*.go", "a*", "?", "[ab]", "{a,b/a}", "{**,b}", `\a`, "a**"}
	checked := 0
	for range 200_000 {
		a, b, file := pick(globParts...), pick(globParts...), pick("a", "b", "a.go", "b.go", "ab")
		matches := doublestar.MatchUnvalidated(a, file)
		if NewGlob(a).Matches(file) != matches {
			t.Fatalf("%q matches %q: want %v", a, file, matches)
		}
		if matches && doublestar.MatchUnvalidated(b, file) {
			checked++
			if !NewGlob(a).Overlaps(NewGlob(b)) {
				t.Fatalf("%q and %q both match %q", a, b, file)
			}
		}
	}
	if checked < 1000 {
		t.Errorf("only %d pairs shared a file", checked)
	}
}

func TestGlobsForDifferentFilesDoNotOverlap(t *testing.T) {
	for _, pair := range [][2]string{
		{"src/a/**", "src/ab/**"}, {"**/*.go", "docs/*.md"}, {"**/*.go", "README.md"}, {"src/*", "src/a/b"},
		{"*/api/**", "*/web/**"}, {"a.go", "b.go"}, {"src/a*.go", "src/b*.go"},
	} {
		if a, b := NewGlob(pair[0]), NewGlob(pair[1]); a.Overlaps(b) || b.Overlaps(a) {
			t.Errorf("%q overlap", pair)
		}
	}
}

func TestAGlobIsCleanedOrRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"./src//a.go": "src/a.go", "src/": "src/**", ".": "**", "a/../b": "b",
		"": "is empty", "/etc/passwd": "is absolute", "../x": "is outside", "a/../../x": "is outside",
		"src/[a": "is not a valid glob", "{a,b": "is not a valid glob", "{a,b}{a,b}{a,b}": "has more than 2",
	} {
		got, err := CleanGlob(text)
		if err == nil && got != want || err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gave %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzGlobs(f *testing.F) {
	f.Add("src/**/*.{go,md}", "*/[a-c]?/**", "src/ab/c.go")
	f.Add(strings.Repeat("**/", 80)+"x", strings.Repeat("*/", 120)+"?", strings.Repeat("a/", 120)+"x")
	f.Fuzz(func(t *testing.T, first, second, file string) {
		a, errA := CleanGlob(first)
		b, errB := CleanGlob(second)
		file, err := CleanPath(file)
		if errors.Join(errA, errB, err) != nil || len(a) > model.MaxField || len(b) > model.MaxField {
			return
		}
		var overlap bool
		alloctest.Bound(t, len(a)+len(b), 64, func() { overlap = NewGlob(a).Overlaps(NewGlob(b)) })
		if !overlap && NewGlob(a).Matches(file) && NewGlob(b).Matches(file) {
			t.Errorf("%q and %q both match %q", a, b, file)
		}
	})
}
