package profile

import (
	"regexp"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// Provider names a set of rules for what a request may hold.
type Provider string

// The providers.
const (
	// ByFormat has only the rules of the company that defined the request's format.
	ByFormat Provider = "format"
	// Lenient is a server that takes any tool name, schema and image.
	Lenient Provider = "lenient"
	// Alternating is a server whose chat template needs the user and the assistant to take turns.
	Alternating Provider = "alternating"

	openAI    Provider = "openai"
	anthropic Provider = "anthropic"
	gemini    Provider = "gemini"
	mistral   Provider = "mistral"
)

var providers = []Provider{ByFormat, Lenient, Alternating, openAI, anthropic, gemini, mistral}

// Rules say what a provider accepts. The zero value of a field is no rule.
type Rules struct {
	// CallID is the rule for the id of a tool call, and ToolName for a tool's name.
	CallID, ToolName Word
	// Label is the rule for the name of a Chat message, or for the id of a Responses item.
	Label  Word
	Schema SchemaRules
	Media  MediaRules
	// JSONArguments says that the string of a function call's arguments must hold JSON.
	JSONArguments bool
	// MaxTools is the most tools in a request.
	MaxTools int

	// RoutingKey says that the provider takes prompt_cache_key.
	RoutingKey bool
	// Marks says that the model caches only what a request marks with cache_control.
	Marks bool

	// Alternates says that the user's and the assistant's messages must take turns, with no system
	// message between them.
	Alternates bool
	// AnswersResults says that a user message cannot follow a tool's result.
	AnswersResults bool
	// OneSystem says that only the first message may be a system message.
	OneSystem bool
	// NoDeveloper says that Chat's role "developer" is refused.
	NoDeveloper bool

	// OwnFields says that the provider may need fields of its own back, which the format does not define.
	OwnFields bool
	// RefusedFields are refused in a message. They are those of a response or of another format.
	RefusedFields []string
	// ForeignReasoning is the reasoning_content of a message with calls that came in another format,
	// and ForeignCall is the extra_content of the first of those calls. Both are JSON.
	ForeignReasoning, ForeignCall string
}

// Word is the rule for a name or an id.
type Word struct {
	// Min and Max bound its length in bytes.
	Min, Max int
	// ASCII limits it to ASCII letters, digits and the characters in Symbols.
	ASCII   bool
	Symbols string
	// Not lists characters that it may not hold.
	Not string
}

// Has reports whether the word may hold a character.
func (w Word) Has(c rune) bool {
	if !w.ASCII {
		return !strings.ContainsRune(w.Not, c)
	}
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.ContainsRune(w.Symbols, c)
}

// Allows reports whether text follows the rule.
func (w Word) Allows(text string) bool {
	if len(text) < w.Min || w.Max > 0 && len(text) > w.Max {
		return false
	}
	if !w.ASCII {
		return !strings.ContainsAny(text, w.Not)
	}
	return !strings.ContainsFunc(text, func(c rune) bool { return !w.Has(c) })
}

// SchemaRules say which schemas a tool's parameters may have.
type SchemaRules struct {
	// Checked says that the schema must be valid JSON Schema 2020-12, for an object.
	Checked bool
	// NotAtRoot lists keywords that only nested schemas may have.
	NotAtRoot []string
	// NeedsProperties says that the root must have "properties", and NeedsItems that an array must have "items".
	NeedsProperties, NeedsItems bool
	// Parameter is the rule for the names of the root's properties.
	Parameter Word
	// A strict tool's objects must all forbid other properties. NotInStrict lists keywords that its
	// schema may not have, and StrictRequiresAll says that it may have no optional property.
	NotInStrict       []string
	StrictRequiresAll bool
}

// MediaRules say which images and files a request may hold.
type MediaRules struct {
	// TextOnly says that the model takes no images.
	TextOnly bool
	// ImageTypes and FileTypes list the media types that may be sent as data.
	ImageTypes, FileTypes []string
	// ExactType says that an image's data must be of the very type that it is labelled with.
	ExactType bool
	// Hosted says that images must come from the user or a tool, and their URLs must be on the web.
	Hosted bool
	// MaxImageBytes bounds an image's base64, and MaxSide its width and height in pixels.
	MaxImageBytes, MaxSide int
	// MaxImages is the most images in a request. With more than Many, MaxSideOfMany bounds each.
	MaxImages, Many, MaxSideOfMany int
}

var (
	webImages = []string{"image/jpeg", "image/png", "image/gif", "image/webp"}
	onlyPDF   = []string{"application/pdf"}

	openAISchema = SchemaRules{
		Checked: true, NotAtRoot: []string{"allOf", "anyOf", "oneOf", "enum", "const", "not"},
		NeedsProperties: true, NeedsItems: true, StrictRequiresAll: true,
		NotInStrict: []string{"allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas", "uniqueItems"},
	}
	anthropicSchema = SchemaRules{
		Checked: true, NotAtRoot: []string{"allOf", "anyOf", "oneOf"},
		Parameter:   Word{Min: 1, Max: 64, ASCII: true, Symbols: "_.-"},
		NotInStrict: []string{"oneOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
	}
)

// formatRules holds the rules of each format, which apply unless a provider has its own.
var formatRules = map[message.Format]Rules{
	message.Chat: {
		CallID: Word{Max: 40}, ToolName: Word{Max: 64, ASCII: true, Symbols: "_-"},
		Schema: openAISchema, Media: MediaRules{ImageTypes: webImages}, OwnFields: true, JSONArguments: true,
	},
	message.Responses: {
		CallID: Word{Max: 64}, ToolName: Word{Max: 64, ASCII: true, Symbols: "_-"},
		Schema: openAISchema, Media: MediaRules{ImageTypes: webImages}, OwnFields: true, JSONArguments: true,
	},
	message.Anthropic: {
		CallID: Word{Max: 64, ASCII: true, Symbols: "_-"}, ToolName: Word{Max: 128, ASCII: true, Symbols: "_-"},
		Schema: anthropicSchema, Media: MediaRules{ImageTypes: webImages}, OwnFields: true,
	},
}

// providersByName says whose model a name is, where the profile's family does not. The first match counts.
var providersByName = []struct {
	name     *regexp.Regexp
	provider Provider
}{
	{regexp.MustCompile(`^ft:`), openAI},
	{regexp.MustCompile(`gemini`), gemini},
	{regexp.MustCompile(`(mi|mini|dev|code|magi|math)stral|(mix|pix|vox)tral`), mistral},
	{regexp.MustCompile(`gemma(-?[1237]|:|$)|llama-?2|codellama|(^|/)sonar`), Alternating},
}

// Models with a rule that the rest of their provider's do not have.
var (
	textOnlyModels  = regexp.MustCompile(`gpt-3\.5|gpt-oss|(^|/)o[13]-mini|deepseek-(chat|reasoner|r1)`)
	markedModels    = regexp.MustCompile(`qwen[0-9.]*(-coder)?-(max|plus|flash)$`)
	alternateModels = regexp.MustCompile(`deepseek-(reasoner|r1)`)
	oneSystemModels = regexp.MustCompile(`qwen-?3\.[5-9]`)
	// These are the names that DeepSeek's own API takes.
	noDeveloperModels = regexp.MustCompile(`^deepseek-(chat|reasoner|v4)`)
	// These refuse a tool call that comes without their reasoning, or without a signature of it.
	reasoningModels = regexp.MustCompile(`deepseek-(reasoner|v4)|kimi-k2(-thinking|\.[5-9])`)
	signingModels   = regexp.MustCompile(`gemini-[3-9]`)
	// These are the names of Claude on Bedrock and Vertex, and at routers that may choose either.
	resoldClaude = regexp.MustCompile(`anthropic\.|@|/`)
)

// Rules returns what the model accepts in a format.
func (p Profile) Rules(f message.Format, model string) Rules {
	name := strings.ToLower(model)
	r := formatRules[f]
	r.Media.MaxImages = p.MaxImages
	r.Media.TextOnly = textOnlyModels.MatchString(name)
	r.Marks = markedModels.MatchString(name)
	r.Alternates = alternateModels.MatchString(name)
	r.OneSystem = oneSystemModels.MatchString(name)
	r.NoDeveloper = noDeveloperModels.MatchString(name)
	if reasoningModels.MatchString(name) {
		r.ForeignReasoning = `" "`
	}
	if signingModels.MatchString(name) {
		r.ForeignCall = `{"google":{"thought_signature":"skip_thought_signature_validator"}}`
	}
	switch p.provider(name) {
	case openAI:
		r.addOpenAI(f)
	case anthropic:
		r.addAnthropic(f, name)
	case gemini:
		r.ToolName.Symbols = "_-.:"
		r.Media.ImageTypes = append([]string{"image/heic", "image/heif"}, webImages...)
	case mistral:
		r.CallID = Word{Min: 9, Max: 9, ASCII: true}
		r.Alternates, r.AnswersResults, r.OneSystem = true, true, true
	case Alternating:
		r.Alternates, r.AnswersResults, r.OneSystem = true, true, true
	case Lenient:
		r = Rules{CallID: r.CallID, OwnFields: true, Media: MediaRules{MaxImages: p.MaxImages}}
	case ByFormat:
	}
	r.NoDeveloper = r.NoDeveloper || r.OneSystem
	return r
}

func (r *Rules) addOpenAI(f message.Format) {
	r.RoutingKey = true
	r.OwnFields, r.JSONArguments = false, false
	r.Media.Hosted = true
	r.Media.MaxImageBytes = (20 << 20) / 3 * 4
	switch f {
	case message.Chat:
		r.MaxTools = 128
		r.Media.FileTypes = onlyPDF
		r.Label = Word{Min: 1, Not: " \t\n\v\f\r<|\\/>"}
	case message.Responses:
		r.Label = Word{Min: 1, Max: 64, ASCII: true, Symbols: "_-"}
	case message.Anthropic:
	}
}

// addAnthropic adds Claude's rules, which hold in any format, since gateways pass on what they are given.
func (r *Rules) addAnthropic(f message.Format, name string) {
	own := formatRules[message.Anthropic]
	own.CallID.Max = r.CallID.Max
	r.CallID, r.ToolName, r.Schema = own.CallID, own.ToolName, own.Schema
	r.Marks = true
	r.Media.ExactType, r.Media.Hosted = true, true
	r.Media.MaxSide, r.Media.Many, r.Media.MaxSideOfMany = 8000, 20, 2000
	r.Media.MaxImageBytes = 10 << 20
	if resoldClaude.MatchString(name) {
		r.Media.MaxImageBytes = 5 << 20
	}
	if f == message.Anthropic {
		r.Media.FileTypes = onlyPDF
		r.RefusedFields = []string{
			"id", "type", "model", "usage", "stop_reason", "stop_sequence", "stop_details", "container",
			"context_management", "name",
		}
	}
}

func (p Profile) provider(name string) Provider {
	switch {
	case p.Provider != "":
		return p.Provider
	case p.Family == OpenAI:
		return openAI
	case p.Family == Anthropic:
		return anthropic
	}
	for _, row := range providersByName {
		if row.name.MatchString(name) {
			return row.provider
		}
	}
	return ByFormat
}
