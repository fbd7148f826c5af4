// Package cachewatch notices when a provider's prompt cache stops being read, and says why. It
// reads no clock and keeps nothing: its State is a value that is stored with the session.
//
// For each model it tracks a mark: the length of the longest prefix known to have been cached. A
// collapse is a request that reads far fewer tokens from the cache than the mark. Where a caller
// builds its own requests and reports them, there is a mark for each Thread instead.
package cachewatch

import (
	"errors"
	"slices"
	"time"
)

// Config tunes the monitor.
type Config struct {
	// CollapseRatio is the share of the mark below which a read is a collapse.
	CollapseRatio float64
	// MinPrefixTokens is the smallest mark that can collapse.
	MinPrefixTokens int
	// TTL is how long the provider keeps an unused prefix.
	TTL time.Duration
}

// Defaults returns the default Config.
func Defaults() Config {
	return Config{CollapseRatio: 0.5, MinPrefixTokens: 1024, TTL: 300 * time.Second}
}

// Check refuses a bad value by name.
func (c Config) Check() error {
	switch {
	case !(c.CollapseRatio > 0 && c.CollapseRatio <= 1):
		return errors.New("collapse_ratio must be over 0 and at most 1")
	case c.MinPrefixTokens < 0:
		return errors.New("min_prefix_tokens must be 0 or more")
	case c.TTL <= 0:
		return errors.New("cache_ttl must be over 0")
	}
	return nil
}

const (
	// MaxModels is how many models a session remembers; the least recently used is forgotten.
	MaxModels = 8
	// largePrompt is a size in tokens that every provider should cache.
	largePrompt = 4096
	// uncachedRequests is how many large prompts must go uncached before a warning. OpenAI reports
	// no cache writes, so one or two prove nothing.
	uncachedRequests = 3
)

// Key names a cache.
type Key struct {
	Provider string `json:"provider"`
	Model    string `json:"model"`
}

// State is all that the monitor remembers of a session. It is stored.
type State struct {
	Run      string `json:"run,omitempty"`
	Requests int    `json:"requests,omitempty"`
	Wasted   int64  `json:"wasted,omitempty"`
	// Caches is in order of last use.
	Caches []Cache `json:"caches,omitempty"`
}

// Cache is the state of one model's cache.
type Cache struct {
	Key
	// Mark is the longest prefix known to have been cached.
	Mark int `json:"mark,omitempty"`
	// Collapsed is set while a collapse lasts, so that it is reported once.
	Collapsed bool      `json:"latch,omitempty"`
	Last      time.Time `json:"last"`
	// Used says that something was once cached; Uncached counts large prompts before then.
	Used     bool `json:"used,omitempty"`
	Uncached int  `json:"uncached,omitempty"`
	// Size is the tokens of the last prompt.
	Size int `json:"size,omitempty"`
	// Cleared is the last Usage.Cleared.
	Cleared int `json:"cleared,omitempty"`
	// Writes says that the provider has reported a cache write. Where it reports none, Whole says that
	// it has been seen to cache whole prompts.
	Writes bool `json:"writes,omitempty"`
	Whole  bool `json:"whole,omitempty"`
	// WarnedAt is the request that got the latest warning of a collapse. Blamed says that the collapse
	// has been reported as a change of prefix.
	WarnedAt int  `json:"warned_at,omitempty"`
	Blamed   bool `json:"blamed,omitempty"`
}

// Report is one response.
type Report struct {
	Key
	Usage
	Run string
	At  time.Time
	Comparison
}

// Cause classifies a warning.
type Cause string

// The causes.
const (
	// Expired: the cache went unused for longer than its TTL.
	Expired Cause = "expired"
	// PrefixChanged: the request does not extend the one before it.
	PrefixChanged Cause = "prefix_changed"
	// Provider: the request extends the one before it, within the TTL.
	Provider Cause = "provider"
	// Unknown: the requests were neither built here nor reported.
	Unknown Cause = "unknown"
	// NeverCached: large prompts are neither written to the cache nor read from it.
	NeverCached Cause = "never_cached"
)

// Warning describes a miss. It is stored.
type Warning struct {
	Cause      Cause         `json:"cause"`
	Gap        time.Duration `json:"gap,omitempty"`
	Difference string        `json:"difference,omitempty"`
	Text       string        `json:"text"`
}

// Verdict is what the monitor makes of a Report. It is stored.
type Verdict struct {
	// Request is the report's number in its run, from 1.
	Request int `json:"request"`
	// Skipped says that the response had no usage.
	Skipped bool `json:"skipped,omitempty"`
	// Mark is the mark that the read was compared with.
	Mark int `json:"mark,omitempty"`
	// Wasted is the tokens that could have been read from the cache and were not.
	Wasted  int      `json:"wasted,omitempty"`
	Warning *Warning `json:"warning,omitempty"`
	// WarnedAt is the request whose warning covers this miss. If that is an earlier one, Ongoing
	// describes this miss.
	WarnedAt int      `json:"warned_at,omitempty"`
	Ongoing  *Warning `json:"ongoing,omitempty"`
}

// Observe returns the state after a report, and the verdict on it. It leaves s unchanged.
func (s State) Observe(cfg Config, r Report) (State, Verdict) {
	s, v := s.count(r)
	if v.Skipped {
		return s, v
	}
	c := Cache{Key: r.Key}
	s.Caches = slices.Clone(s.Caches)
	if i := slices.IndexFunc(s.Caches, func(c Cache) bool { return c.Key == r.Key }); i >= 0 {
		c = s.Caches[i]
		s.Caches = slices.Delete(s.Caches, i, i+1)
	}
	c, v = c.judge(cfg, r, v)
	s.Wasted += int64(v.Wasted)
	s.Caches = append(s.Caches[max(0, len(s.Caches)-MaxModels+1):], c)
	return s, v
}

// count gives a report its number in its run.
func (s State) count(r Report) (State, Verdict) {
	if r.Run != s.Run {
		s = State{Run: r.Run}
	}
	s.Requests++
	return s, Verdict{Request: s.Requests, Skipped: r.Total() == 0}
}

// Compacted returns the state after a compaction, which makes every prefix new.
func (s State) Compacted() State {
	s.Caches = slices.Clone(s.Caches)
	for i := range s.Caches {
		s.Caches[i].Mark = 0
		s.Caches[i].Size = 0
		s.Caches[i].Collapsed = false
	}
	return s
}
