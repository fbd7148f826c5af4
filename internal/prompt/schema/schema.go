// Package schema turns the JSON Schema of a tool's parameters into one that a provider accepts.
//
// A schema that is accepted keeps its bytes. A mended one takes every object of arguments that the
// original took, under the same names, so the tool needs no change. What it can no longer state as a
// constraint at its root, it states in its description, where the model still reads it.
package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
)

// Mended is a schema that a provider accepts.
type Mended struct {
	JSON string
	// Faults says what was wrong with the original, with no repeats.
	Faults []string
	// Strict says that a tool with this schema may ask for strict mode.
	Strict bool
}

type mender struct {
	profile.SchemaRules
	Mended
	// definitions maps a reference such as "#/$defs/Van" to its schema.
	definitions map[string]string
}

// Mend returns a schema that follows the rules.
func Mend(schema string, rules profile.SchemaRules) Mended {
	if !rules.Checked {
		return Mended{JSON: schema, Strict: true}
	}
	m := &mender{SchemaRules: rules, definitions: map[string]string{}}
	root := parse(schema)
	for _, keyword := range definitionKeywords {
		for _, d := range parse(root.get(keyword)).members {
			m.definitions["#/"+keyword+"/"+d.name] = d.value
		}
	}
	m.mendRoot(root)
	m.Strict = true
	m.mendKeywords(root)
	m.JSON = root.String()
	return m.Mended
}

var definitionKeywords = []string{"$defs", "definitions"}

func (m *mender) fault(format string, args ...any) {
	const most = 4
	if text := fmt.Sprintf(format, args...); len(m.Faults) < most && !slices.Contains(m.Faults, text) {
		m.Faults = append(m.Faults, text)
	}
}

// mendRoot makes the root a plain object.
func (m *mender) mendRoot(root *object) {
	refused := slices.DeleteFunc(slices.Clone(m.NotAtRoot), func(k string) bool { return root.get(k) == "" })
	if root.get("$ref") != "" && m.NeedsProperties && root.get("properties") == "" {
		refused = append(refused, "$ref")
	}
	if len(refused) > 0 {
		m.fault("%s at the top level", strings.Join(refused, " and "))
		m.flatten(root, refused)
	}
	if text(root.get("type")) != "object" {
		m.fault(`a type other than "object"`)
		root.set("type", `"object"`)
	}
	if m.NeedsProperties && !isObject(root.get("properties")) {
		m.fault("no properties")
		root.set("properties", "{}")
	}
	m.describeRefusedParameters(root)
}

// flatten removes keywords from the root, which takes over the properties of the schemas under them.
func (m *mender) flatten(root *object, keywords []string) {
	all := union{definitions: m.definitions, index: map[string]int{}, followed: map[string]demands{}}
	always := all.add(root)
	root.set("properties", all.merged(always))
	if len(always.required) > 0 {
		root.set("required", message.List(always.required))
	}
	removed := &object{}
	for _, keyword := range keywords {
		// The properties and the required ones say all that "allOf" and "$ref" usually do.
		if keyword != "$ref" && (keyword != "allOf" || all.partial) {
			removed.add(keyword, root.get(keyword))
		}
		root.set(keyword, "")
	}
	if len(removed.members) > 0 {
		describe(root, "The arguments must also match this schema: "+removed.String())
	}
}

// describeRefusedParameters moves properties whose names are refused into the description. Under
// another name, the tool would not recognise them.
func (m *mender) describeRefusedParameters(root *object) {
	if m.Parameter == (profile.Word{}) {
		return
	}
	properties, moved := parse(root.get("properties")), &object{}
	for i, p := range properties.members {
		if !m.Parameter.Allows(p.name) {
			m.fault("the parameter name %.64q", p.name)
			moved.add(p.name, p.value)
			properties.setAt(i, "")
		}
	}
	if len(moved.members) == 0 {
		return
	}
	root.set("properties", properties.String())
	root.set("additionalProperties", "")
	root.set("unevaluatedProperties", "")
	describe(root, "The arguments also have these properties: "+moved.String())
}

func describe(s *object, sentence string) {
	s.set("description", message.Quote(strings.TrimSpace(text(s.get("description"))+"\n"+sentence)))
}

// checkStrict notes whether one schema, apart from those within it, keeps a tool from being strict.
func (m *mender) checkStrict(s *object) {
	if !m.Strict {
		return
	}
	m.Strict = !slices.ContainsFunc(m.NotInStrict, func(k string) bool { return s.get(k) != "" })
	if !m.Strict || !hasType(s, "object") {
		return
	}
	m.Strict = s.get("additionalProperties") == "false"
	if m.Strict && m.StrictRequiresAll {
		required := map[string]bool{}
		for _, name := range list(s.get("required")) {
			required[text(name)] = true
		}
		properties := parse(s.get("properties")).members
		m.Strict = !slices.ContainsFunc(properties, func(p member) bool { return !required[p.name] })
	}
}

func hasType(s *object, name string) bool { return strings.Contains(s.get("type"), `"`+name+`"`) }
