package schema_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"pgregory.net/rapid"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/schema"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

var (
	openAI    = profile.Profile{}.Rules(message.Chat, "").Schema
	anthropic = profile.Profile{}.Rules(message.Anthropic, "").Schema
)

func TestEachFaultIsMended(t *testing.T) {
	nested := func(s string) string { return `{"type":"object","properties":{"p":` + s + `}}` }
	for _, c := range []struct {
		rules       profile.SchemaRules
		given, want string
	}{
		{openAI, `{"type":"object"}`, `{"type":"object","properties":{}}`},
		{anthropic, `{"type":"object"}`, ""},
		{anthropic, `{"type":["object","null"],"required":null}`, `{"type":"object"}`},
		{anthropic, `{"type":"object","oneOf":[{"properties":{"k":{"const":1}},"required":["k"]},{"properties":{"k":{"const":2}},"required":["k","x"]}]}`,
			`{"type":"object","properties":{"k":{"anyOf":[{"const":1},{"const":2}]}},"required":["k"],"description":"The arguments must also match this schema: ` +
				`{\"oneOf\":[{\"properties\":{\"k\":{\"const\":1}},\"required\":[\"k\"]},{\"properties\":{\"k\":{\"const\":2}},\"required\":[\"k\",\"x\"]}]}"}`},
		{anthropic, `{"anyOf":[{"properties":{"a":{"const":1}},"additionalProperties":false},{"properties":{"b":{"const":2}}}]}`,
			`{"properties":{"a":{"anyOf":[{"const":1},{}]},"b":{"const":2}},"description":"The arguments must also match this schema: ` +
				`{\"anyOf\":[{\"properties\":{\"a\":{\"const\":1}},\"additionalProperties\":false},{\"properties\":{\"b\":{\"const\":2}}}]}","type":"object"}`},
		{anthropic, `{"allOf":[{"properties":{"a":{}},"required":["a"]},{"properties":{"b":{}}}]}`, `{"properties":{"a":{},"b":{}},"required":["a"],"type":"object"}`},
		{openAI, `{"$ref":"#/$defs/A","$defs":{"A":{"properties":{"a":{"$ref":"#/$defs/A"}}}}}`,
			`{"$defs":{"A":{"properties":{"a":{"$ref":"#/$defs/A"}}}},"properties":{"a":{"$ref":"#/$defs/A"}},"type":"object"}`},
		{anthropic, `{"type":"object","properties":{"ids[]":{}},"additionalProperties":false}`,
			`{"type":"object","properties":{},"description":"The arguments also have these properties: {\"ids[]\":{}}"}`},
		{openAI, nested(`{"type":["array","null"]}`), nested(`{"type":["array","null"],"items":{}}`)},
		{anthropic, nested(`{"items":[{"type":"int"}]}`), nested(`{"prefixItems":[{"type":"integer"}]}`)},
		{anthropic, nested(`{"minimum":0,"exclusiveMinimum":true,"type":"any","description":null}`), nested(`{"exclusiveMinimum":0}`)},
		{anthropic, nested(`{"$ref":"#/$defs/Gone"}`), nested(`{}`)},
		{anthropic, nested(`"String"`), nested(`{"type":"string"}`)},
		{anthropic, nested(`{"required":true}`), `{"type":"object","properties":{"p":{}},"required":["p"]}`},
		{openAI, `{"type":"object","properties":{"type":{"anyOf":[{"maximum":1e3}],"default":{"type":"array"}},"items":true},"x-\u00e9":null}`, ""},
	} {
		got := schema.Mend(c.given, c.rules)
		if unchanged := c.want == ""; unchanged && got.JSON != c.given || !unchanged && got.JSON != c.want || unchanged != (len(got.Faults) == 0) {
			t.Errorf("%s\nbecame %s %q\n  want %s", c.given, got.JSON, got.Faults, c.want)
		}
	}
}

func TestStrictModeNeedsClosedObjects(t *testing.T) {
	for given, want := range map[string][2]bool{
		`{"type":"object","properties":{"a":{}},"required":["a"],"additionalProperties":false}`:                {true, true},
		`{"type":"object","properties":{"a":{}},"additionalProperties":false}`:                                 {false, true},
		`{"type":"object","properties":{"a":{"minimum":1}},"required":["a"],"additionalProperties":false}`:     {true, false},
		`{"type":"object","properties":{"a":{"type":"object"}},"required":["a"],"additionalProperties":false}`: {false, false},
	} {
		if got := [2]bool{schema.Mend(given, openAI).Strict, schema.Mend(given, anthropic).Strict}; got != want {
			t.Errorf("%s: strict for OpenAI and Anthropic is %v, want %v", given, got, want)
		}
	}
}

// anySchema draws a valid schema of an object.
func anySchema(t *rapid.T, depth int) string {
	var members, properties []string
	maybe := func(list *[]string, name string, values ...string) {
		if rapid.Bool().Draw(t, name) {
			*list = append(*list, `"`+name+`":`+rapid.SampledFrom(values).Draw(t, "value"))
		}
	}
	for _, name := range []string{"a", "b", "c d"} {
		maybe(&properties, name, `{"type":"string"}`, `{"type":"array"}`, `{"const":1}`, `{}`)
	}
	maybe(&members, "properties", "{"+strings.Join(properties, ",")+"}")
	maybe(&members, "required", `["a"]`, `["b","c d"]`, `[]`)
	maybe(&members, "additionalProperties", "false", "true", "true")
	if depth > 0 {
		switch keyword := rapid.SampledFrom([]string{"anyOf", "oneOf", "allOf", "not", "$ref"}).Draw(t, "keyword"); keyword {
		case "$ref":
			members = append(members, `"$ref":"#/$defs/D"`)
		case "not":
			members = append(members, `"not":`+anySchema(t, 0))
		default:
			members = append(members, `"`+keyword+`":[`+anySchema(t, depth-1)+","+anySchema(t, 0)+"]")
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

func resolve(t *rapid.T, text string) *jsonschema.Resolved {
	var s jsonschema.Schema
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return resolved
}

func TestAMendedSchemaFollowsTheRulesAndTakesAllThatTheOriginalTook(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := rapid.SampledFrom([]profile.SchemaRules{openAI, anthropic}).Draw(t, "rules")
		given := message.Set(anySchema(t, 2), `\$defs`, `{"D":`+anySchema(t, 0)+`}`)
		mended := schema.Mend(given, rules).JSON
		if err := prompttest.ValidateSchema(mended, rules); err != nil {
			t.Fatalf("%s: %v", mended, err)
		}
		if again := schema.Mend(mended, rules); again.JSON != mended || len(again.Faults) > 0 {
			t.Fatalf("%s is mended again: %q", mended, again.Faults)
		}
		before, after := resolve(t, given), resolve(t, mended)
		values := []any{nil, "x", 1.0, []any{}}
		for i := range 64 {
			arguments := map[string]any{}
			for j, name := range []string{"a", "b", "c d"} {
				if v := values[i>>(2*j)&3]; v != nil {
					arguments[name] = v
				}
			}
			if err := after.Validate(arguments); err != nil && before.Validate(arguments) == nil {
				t.Fatalf("%s\nbecame %s,\nwhich refuses %v: %v", given, mended, arguments, err)
			}
		}
	})
}

func FuzzMend(f *testing.F) {
	seeds := []prompttest.Shape{
		{Start: `{"anyOf":[`, Unit: `{"properties":{"#":{}},"required":["#"]},`, End: `{}]}`},
		{Start: `{"properties":{`, Unit: `"# ":{"type":"array","required":true},`, End: `"a":1}}`},
	}
	prompttest.FuzzShapes(f, seeds, 300, func(t *testing.T, text string) {
		if given, err := message.Object(text); err == nil {
			for _, rules := range []profile.SchemaRules{openAI, anthropic} {
				if got := schema.Mend(given, rules).JSON; !json.Valid([]byte(got)) {
					t.Fatalf("%.300s became %.300s", given, got)
				}
			}
		}
	})
}
