package cachewatch

import (
	"fmt"
	"math"
	"time"
)

// wholeShare is how much of the last prompt a read must be to show that all of it was cached.
// Providers cache in blocks, so a read falls a little short.
const wholeShare = 0.9

// judge returns the cache after a report, and fills in the verdict.
func (c Cache) judge(cfg Config, r Report, v Verdict) (Cache, Verdict) {
	gap := r.At.Sub(c.Last)
	c.Last = r.At.UTC()
	if r.Rewritten || r.Cleared != c.Cleared {
		c.Mark, c.Size, c.Cleared = 0, 0, r.Cleared
	}
	v.Mark = c.expected(r)
	if r.Difference != "" || r.dropped > 0 {
		c.Mark = 0 // it measured another prefix
	}
	if r.CacheUnknown || r.Summed {
		c.Size = r.PromptTokens()
		return c, v
	}
	collapse := v.Mark >= cfg.MinPrefixTokens && float64(r.Read) < float64(v.Mark)*cfg.CollapseRatio
	// A change in every request is worth a warning even if it costs the smaller part of the prompt.
	if r.Difference != "" && r.repeated && v.Mark-r.Read >= max(cfg.MinPrefixTokens, Defaults().MinPrefixTokens) {
		collapse = true
	}
	if collapse {
		v.Wasted = min(v.Mark, r.Total()) - r.Read
		w := explain(cfg, r, v, gap)
		blamed := w.Cause == PrefixChanged
		if !c.Collapsed || blamed && !c.Blamed {
			v.Warning, c.WarnedAt = w, v.Request
		} else {
			v.Ongoing = w
		}
		v.WarnedAt = c.WarnedAt
		c.Blamed = blamed || c.Collapsed && c.Blamed
	} else if r.Difference == "" && r.dropped == 0 && c.Size > 0 {
		c.Whole = float64(r.Read) >= wholeShare*float64(c.Size)
	}
	c.Collapsed = collapse
	c.Used = c.Used || r.Read+r.Write > 0
	if !c.Used && !collapse && r.dropped < 0.5 && r.Total() >= max(largePrompt, cfg.MinPrefixTokens) {
		c.Uncached++
		if c.Uncached == uncachedRequests {
			v.Warning = neverCached(v.Request, r.Total())
		}
	}
	c.Writes = c.Writes || r.Write > 0
	c.Mark = max(c.Mark, r.Read+r.Write)
	c.Size = r.PromptTokens()
	return c, v
}

// expected returns how many tokens a request could have read from the cache.
func (c Cache) expected(r Report) int {
	mark := c.Mark
	if !r.Compared {
		return mark
	}
	// Without reported writes, only a read shows what was cached, and a prefix that keeps changing is never read.
	if !c.Writes && (c.Whole || r.Difference != "") {
		mark = max(mark, c.Size)
	}
	if r.dropped > 0 {
		mark = min(mark, int(math.Round((1-r.dropped)*float64(max(c.Size, mark)))))
	}
	if r.Difference != "" || r.dropped > 0 {
		mark = min(mark, r.Total())
	}
	return mark
}

func neverCached(request, tokens int) *Warning {
	return &Warning{Cause: NeverCached, Text: fmt.Sprintf(
		"request %d: %d large prompts in a row (now %d tokens) were neither read from the cache nor written to it; "+
			"check that the model caches prompts and that no proxy removes the cache marks or the routing key",
		request, uncachedRequests, tokens)}
}

// explain returns the warning for a collapse. gap is the time since the request before.
func explain(cfg Config, r Report, v Verdict, gap time.Duration) *Warning {
	w := &Warning{Cause: Unknown, Gap: max(gap, 0), Difference: r.Difference}
	w.Text = fmt.Sprintf("request %d read %d tokens from the cache", v.Request, r.Read)
	if r.Difference == "" {
		w.Text += fmt.Sprintf(", where %d had been cached", v.Mark)
	} else {
		w.Text += fmt.Sprintf(", where it could have read %d", v.Mark)
	}
	switch {
	case r.Difference != "":
		w.Cause = PrefixChanged
		w.Text += "; the prefix changed: it first differs from the request before it at " + r.Difference + r.detail
	case r.Compared:
		w.Cause = Provider
		w.Text += "; it does not differ from the request before it, only extends it"
	}
	switch {
	case gap > cfg.TTL:
		w.Cause = Expired
		w.Text += fmt.Sprintf(
			"; the likely cause is expiry: this model's last request was %.0f s earlier, and the cache lasts %.0f s",
			gap.Seconds(), cfg.TTL.Seconds())
	case w.Cause != PrefixChanged:
		w.Text += "; the cache may have expired or been evicted"
	}
	return w
}
