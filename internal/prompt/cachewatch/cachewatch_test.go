package cachewatch

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func use(read, write int) Report { return Report{Usage: Usage{Input: 10, Read: read, Write: write}} }

func on(model string, second int64, r Report) Report {
	r.Model, r.At = model, time.Unix(second, 0)
	return r
}

func TestWarnings(t *testing.T) {
	strict := Config{CollapseRatio: 1, MinPrefixTokens: 100, TTL: time.Minute}
	unknown := Report{Usage: Usage{Input: 9000, CacheUnknown: true}}
	cleared := Report{Usage: Usage{Write: 9000, Cleared: 71_000}}
	large := Report{Usage: Usage{Input: 9000}}
	for name, c := range map[string]struct {
		cfg     Config
		reports []Report
		want    []int
		text    string
	}{
		"collapse":            {Defaults(), []Report{use(0, 8000), use(8000, 200), use(500, 0)}, []int{3}, "request 3 read 500 tokens from the cache, where 8200 had been cached; the cache may have expired"},
		"steady":              {Defaults(), []Report{use(0, 8000), use(8000, 200), use(8200, 0)}, nil, ""},
		"small":               {Defaults(), []Report{use(0, 500), use(500, 0), use(10, 0)}, nil, ""},
		"tuned":               {strict, []Report{use(0, 200), use(150, 0)}, []int{2}, ""},
		"latched on nothing":  {Defaults(), []Report{use(0, 8000), use(0, 0), use(0, 0)}, []int{2}, ""},
		"latched on rewrites": {Defaults(), []Report{use(0, 8000), use(0, 2000), use(0, 2000), use(0, 2000)}, []int{2}, ""},
		"recovers":            {Defaults(), []Report{use(0, 8000), use(100, 0), use(8000, 200), use(100, 0)}, []int{2, 4}, ""},
		"two models":          {Defaults(), []Report{on("A", 0, use(0, 8000)), on("B", 0, use(0, 0))}, nil, ""},
		"expired": {Defaults(), []Report{on("A", 0, use(0, 8000)), on("B", 250, use(0, 8000)), on("A", 400, use(100, 0))}, []int{3},
			"the likely cause is expiry: this model's last request was 400 s earlier"},
		"no usage":        {Defaults(), []Report{use(0, 8000), {}, use(8000, 0)}, nil, ""},
		"new run":         {Defaults(), []Report{use(0, 8000), {Run: "2", Usage: Usage{Write: 8000}}, {Run: "2", Usage: Usage{Input: 1}}}, []int{2}, ""},
		"never cached":    {Defaults(), []Report{large, large, large, large, large, large}, []int{3}, "neither read"},
		"no cache counts": {Defaults(), []Report{use(0, 8000), unknown, unknown, unknown, use(0, 8000)}, []int{5}, ""},
		"never counted":   {Defaults(), []Report{unknown, unknown, unknown, unknown}, nil, ""},
		"summed":          {Defaults(), []Report{use(0, 8000), {Usage: Usage{Read: 40_000, Summed: true}}, use(8000, 0), use(0, 0)}, []int{4}, "where 8000 had"},
		"rewritten":       {Defaults(), []Report{use(0, 80_000), {Usage: Usage{Write: 3000, Rewritten: true}}, use(3000, 0)}, nil, ""},
		"cleared":         {Defaults(), []Report{use(0, 80_000), cleared, cleared}, []int{3}, "where 9000 had"},
		"cached late":     {Defaults(), []Report{large, large, use(8960, 0), use(8960, 0)}, nil, ""},
	} {
		var s State
		var got []int
		for _, r := range c.reports {
			var v Verdict
			s, v = s.Observe(c.cfg, r)
			if v.Warning != nil {
				got = append(got, v.Request)
				if !strings.Contains(v.Warning.Text, c.text) {
					t.Errorf("%s: got %q, want %q", name, v.Warning.Text, c.text)
				}
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: warned of %v, want %v", name, got, c.want)
		}
	}
}

func TestCompactionResetsTheMarkAndWasteIsCounted(t *testing.T) {
	s, _ := State{}.Observe(Defaults(), use(0, 100_000))
	s, v := s.Compacted().Observe(Defaults(), use(0, 8000))
	if v.Warning != nil {
		t.Errorf("after a compaction: %s", v.Warning.Text)
	}
	s, v = s.Observe(Defaults(), use(1000, 7500))
	s, _ = s.Observe(Defaults(), use(0, 9000))
	if v.Warning == nil || v.Wasted != 7000 || s.Wasted != 7000+8500 {
		t.Errorf("got %+v, and %d wasted in all", v, s.Wasted)
	}
}

func TestBadValueIsRefusedByName(t *testing.T) {
	for cfg, name := range map[Config]string{
		{0, 0, 1}: "collapse_ratio", {1.1, 0, 1}: "collapse_ratio", {math.NaN(), 0, 1}: "collapse_ratio",
		{1, -1, 1}: "min_prefix_tokens", {1, 0, 0}: "cache_ttl",
	} {
		if err := cfg.Check(); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%+v: got %v", cfg, err)
		}
	}
}
