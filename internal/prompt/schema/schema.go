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
	all := union{definitions: m.definitions, index: map[string]int{}, followed: map[string][]string{}}
	required := all.add(root)
	properties, removed := &object{}, &object{}
	for _, p := range all.properties {
		if schemas := distinct(p.schemas); p.ofRoot || len(schemas) == 1 {
			properties.add(p.name, schemas[0])
		} else {
			properties.add(p.name, `{"anyOf":`+message.List(schemas)+`}`)
		}
	}
	root.set("properties", properties.String())
	if len(required) > 0 {
		root.set("required", message.List(required))
	}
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

// union collects the properties of a schema and of those that it is combined from.
type union struct {
	definitions map[string]string
	properties  []property
	index       map[string]int // of each name in properties
	// followed maps each reference that has been followed to what it requires.
	followed map[string][]string
	depth    int
	// partial says that a nested schema has a constraint which the properties do not express.
	partial bool
}

type property struct {
	name    string
	schemas []string
	// ofRoot says that the first schema is the root's own, which holds whatever the others say.
	ofRoot bool
}

// add adds a schema's properties, and returns the names that it requires in every case, as JSON.
func (u *union) add(s *object) (required []string) {
	for _, p := range parse(s.get("properties")).members {
		i, seen := u.index[p.name]
		if !seen {
			i = len(u.properties)
			u.index[p.name] = i
			u.properties = append(u.properties, property{name: p.name, ofRoot: u.depth == 0})
		}
		u.properties[i].schemas = append(u.properties[i].schemas, p.value)
	}
	for _, keyword := range []string{"anyOf", "oneOf", "not", "if", "dependentRequired"} {
		u.partial = u.partial || u.depth > 0 && s.get(keyword) != ""
	}
	const deepest = 16
	if u.depth == deepest {
		return nil
	}
	u.depth++
	required = slices.Concat(list(s.get("required")), u.follow(text(s.get("$ref"))))
	for _, branch := range list(s.get("allOf")) {
		required = append(required, u.add(parse(branch))...)
	}
	required = slices.Concat(required, u.addEither(s.get("anyOf")), u.addEither(s.get("oneOf")))
	u.depth--
	return distinct(required)
}

func (u *union) follow(ref string) []string {
	if _, done := u.followed[ref]; !done && ref != "" {
		u.followed[ref] = nil // a schema may refer to itself
		required := u.add(parse(u.definitions[ref]))
		// Many references to one long list would otherwise take quadratic time.
		const most = 256
		u.followed[ref] = required[:min(len(required), most)]
	}
	return u.followed[ref]
}

// addEither adds alternatives, and returns the names that all of them require.
func (u *union) addEither(alternatives string) (required []string) {
	branches := list(alternatives)
	count := map[string]int{}
	for _, branch := range branches {
		required = u.add(parse(branch))
		for _, name := range required {
			count[name]++
		}
	}
	return slices.DeleteFunc(required, func(name string) bool { return count[name] < len(branches) })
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
