// Package profile holds the table of what differs between models, such as window sizes and cache rules.
package profile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// Family says whose caching rules a model follows.
type Family string

// The families.
const (
	OpenAI    Family = "openai"
	Anthropic Family = "anthropic"
	Other     Family = "other"
)

// Profile describes a model.
type Profile struct {
	Family Family `json:"family"`
	// Provider says whose Rules apply. If it is empty, that follows from the family and the model's name.
	Provider Provider `json:"provider"`
	// Window is the context window, input and output together.
	Window int `json:"window"`
	// OutputReserve is the part of the window left for the reply.
	OutputReserve int `json:"output_reserve"`
	// MaxOutput is the longest reply that may be asked for. 0 means that it is not known.
	MaxOutput int `json:"max_output"`
	// GatewayMarks sends cache marks in OpenAI's formats, for a gateway that passes them on to the model.
	GatewayMarks bool `json:"gateway_marks"`
	// MinPrefixTokens is the shortest prefix that the provider caches.
	MinPrefixTokens int `json:"min_prefix_tokens"`
	// CacheTTLSeconds is how long an unused prefix stays cached.
	CacheTTLSeconds int `json:"cache_ttl_seconds"`
	// Breakpoints is how many cache marks an Anthropic request may carry.
	Breakpoints int `json:"breakpoints"`
	// TokenScale is the model's tokens for each o200k_base token. Reported usage replaces it.
	TokenScale float64 `json:"token_scale"`
	// BindsThinking says that the model refuses a thinking block if the prompt before it has changed.
	BindsThinking bool `json:"binds_thinking"`
	// MaxImages is the most images in one request, with those in tool results. 0 means no limit.
	MaxImages int `json:"max_images"`
	// ImageTokens is the most that one image costs, in the model's own tokens.
	ImageTokens int `json:"image_tokens"`
}

// Table maps prefixes of model names to profiles. The zero Table is the built-in one.
type Table struct {
	rows map[string]Profile
}

func gpt(window, ttl int) Profile {
	return Profile{Family: OpenAI, Window: window, OutputReserve: 8192, MinPrefixTokens: 1024,
		CacheTTLSeconds: ttl, Breakpoints: 4, TokenScale: 1, MaxImages: 500, ImageTokens: 1600}
}

// What an image can cost Claude: before version 4.7, and from then on.
const smallImages, largeImages = 1600, 4784

// claude returns a Claude model's profile. maxImages is 600 if the model has a long context, or else 100.
func claude(minPrefix int, binds bool, maxImages, imageTokens int) Profile {
	return Profile{Family: Anthropic, Window: 200_000, OutputReserve: 8192, MinPrefixTokens: minPrefix,
		CacheTTLSeconds: 300, Breakpoints: 4, TokenScale: 1.2, BindsThinking: binds,
		MaxImages: maxImages, ImageTokens: imageTokens}
}

// replying returns the profile of a model whose replies have at most the given tokens.
func (p Profile) replying(tokens int) Profile {
	p.MaxOutput = tokens
	p.OutputReserve = min(p.OutputReserve, tokens)
	return p
}

// openWeights returns the profile of a model of OpenAI's that other companies serve.
func (p Profile) openWeights() Profile {
	p.Provider = ByFormat
	return p
}

// builtin maps prefixes of model names to profiles. Where in doubt it gives the smaller window: that
// only compacts early, whereas the provider refuses a request that is too large. A Claude model that
// is not listed is assumed to be new, and new ones bind thinking.
var builtin = map[string]Profile{
	"": {Family: Other, Window: 128_000, OutputReserve: 8192, MinPrefixTokens: 1024,
		CacheTTLSeconds: 300, Breakpoints: 4, TokenScale: 1, ImageTokens: 1600},
	"gpt-":         gpt(128_000, 300),
	"gpt-3.5":      gpt(16_385, 300),
	"gpt-4":        gpt(8192, 300),
	"gpt-4-0125":   gpt(128_000, 300),
	"gpt-4-1106":   gpt(128_000, 300),
	"gpt-4-turbo":  gpt(128_000, 300),
	"gpt-4o":       gpt(128_000, 300),
	"gpt-4.5":      gpt(128_000, 300),
	"gpt-4.1":      gpt(1_000_000, 300),
	"gpt-5":        gpt(272_000, 300),
	"gpt-5-chat":   gpt(128_000, 300),
	"gpt-5.1-chat": gpt(128_000, 300),
	"gpt-5.2-chat": gpt(128_000, 300),
	"gpt-5.3-chat": gpt(128_000, 300),
	"gpt-5.6":      gpt(272_000, 1800),
	"gpt-6":        gpt(272_000, 1800),
	"gpt-oss":      gpt(128_000, 300).openWeights(),
	"chatgpt-":     gpt(128_000, 300),
	"codex-":       gpt(200_000, 300),
	"o1":           gpt(128_000, 300),
	"o3":           gpt(200_000, 300),
	"o4":           gpt(200_000, 300),

	"claude-":               claude(1024, true, 100, largeImages),
	"claude-3":              claude(1024, false, 100, smallImages).replying(128_000),
	"claude-3-haiku":        claude(2048, false, 100, smallImages).replying(4096),
	"claude-3-5-haiku":      claude(2048, false, 100, smallImages).replying(8192),
	"claude-3-opus":         claude(1024, false, 100, smallImages).replying(4096),
	"claude-3-sonnet":       claude(1024, false, 100, smallImages).replying(4096),
	"claude-3-5":            claude(1024, false, 100, smallImages).replying(8192),
	"claude-haiku-3-5":      claude(2048, false, 100, smallImages).replying(8192),
	"claude-haiku-3":        claude(2048, false, 100, smallImages).replying(4096),
	"claude-haiku-4":        claude(4096, false, 100, smallImages).replying(64_000),
	"claude-haiku-5-5":      claude(512, true, 100, largeImages),
	"claude-sonnet-4":       claude(1024, false, 100, smallImages).replying(64_000),
	"claude-sonnet-4-6":     claude(1024, false, 600, smallImages),
	"claude-sonnet-5":       claude(1024, true, 600, largeImages),
	"claude-sonnet-5-5":     claude(512, true, 600, largeImages),
	"claude-opus-4":         claude(1024, false, 100, smallImages).replying(32_000),
	"claude-opus-4-5":       claude(4096, false, 100, smallImages).replying(64_000),
	"claude-opus-4-6":       claude(4096, false, 600, smallImages),
	"claude-opus-4-7":       claude(2048, false, 600, largeImages),
	"claude-opus-4-8":       claude(1024, false, 600, largeImages),
	"claude-opus-5":         claude(512, true, 600, largeImages),
	"claude-fable-5":        claude(512, true, 600, largeImages),
	"claude-mythos-5":       claude(512, true, 600, largeImages),
	"claude-mythos-preview": claude(2048, true, 600, largeImages),
}

// normalize returns a model's name as the table spells it. Routers write Claude's versions with a dot.
func normalize(model string) string {
	name := strings.ToLower(model)
	if router, version, ok := strings.Cut(name, "claude-"); ok {
		return router + "claude-" + strings.ReplaceAll(version, ".", "-")
	}
	return name
}

// Lookup returns the profile with the longest prefix of the model's name, and false if only the
// default matches. Case is ignored, and a router's prefix ("openai/", "us.anthropic.") is optional.
func (t Table) Lookup(model string) (Profile, bool) {
	rows := t.rows
	if rows == nil {
		rows = builtin
	}
	full := normalize(model)
	bare := full[strings.LastIndexByte(full, '/')+1:]
	if _, rest, ok := strings.Cut(bare, "anthropic."); ok {
		bare = rest
	}
	best := ""
	for _, name := range []string{full, bare} {
		for n := len(name); n > len(best); n-- {
			if _, ok := rows[name[:n]]; ok {
				best = name[:n]
			}
		}
	}
	return rows[best], best != ""
}

// Parse returns the built-in table changed by a JSON object of model-name prefixes. An entry
// changes the fields that it names for every model with that prefix; the longest prefix wins.
func Parse(data []byte) (Table, error) {
	var overrides map[string]json.RawMessage
	if err := decode(data, &overrides); err != nil {
		return Table{}, fmt.Errorf("want a JSON object of model-name prefixes: %w", err)
	}
	t := Table{rows: maps.Clone(builtin)}
	shortestFirst := func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(overrides), shortestFirst) {
		prefix := normalize(name)
		t.rows[prefix], _ = t.Lookup(prefix)
		for row, p := range t.rows {
			if !strings.HasPrefix(row, prefix) {
				continue
			}
			err := decode(overrides[name], &p)
			if err == nil {
				err = p.check()
			}
			if err != nil {
				return Table{}, fmt.Errorf("profile %q: %w", name, err)
			}
			t.rows[row] = p
		}
	}
	return t, nil
}

func decode(data []byte, into any) error {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	if err := dec.Decode(into); err != nil {
		return err
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return errors.New("there is more after the object")
	}
	return nil
}

func (p Profile) check() error {
	switch {
	case p.Family != OpenAI && p.Family != Anthropic && p.Family != Other:
		return fmt.Errorf("family %q is not openai, anthropic or other", p.Family)
	case p.Provider != "" && !slices.Contains(providers, p.Provider):
		return fmt.Errorf("provider %q is not one of %v", p.Provider, providers)
	case p.MaxOutput < 0:
		return errors.New("max_output must be 0 or more")
	case p.Window <= 0:
		return errors.New("window must be over 0")
	case p.OutputReserve <= 0:
		return errors.New("output_reserve must be over 0")
	case p.MinPrefixTokens < 0:
		return errors.New("min_prefix_tokens must be 0 or more")
	case p.CacheTTLSeconds <= 0:
		return errors.New("cache_ttl_seconds must be over 0")
	case p.Breakpoints < 0 || p.Breakpoints > 4:
		return errors.New("breakpoints must be 0 to 4")
	case p.TokenScale < 0.5 || p.TokenScale > 2:
		return errors.New("token_scale must be 0.5 to 2")
	case p.MaxImages < 0:
		return errors.New("max_images must be 0 or more")
	case p.ImageTokens <= 0:
		return errors.New("image_tokens must be over 0")
	}
	return nil
}
