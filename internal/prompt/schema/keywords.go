package schema

import (
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// A shape is what JSON Schema 2020-12 wants as the value of a keyword.
type shape uint8

const (
	anything shape = iota
	aSchema
	schemaList
	schemaMap
	aString
	aNumber
	aBool
	aList
)

var shapes = byKeyword(map[shape]string{
	aSchema: "items additionalProperties unevaluatedProperties unevaluatedItems propertyNames contains " +
		"not if then else",
	schemaList: "allOf anyOf oneOf prefixItems",
	schemaMap:  "properties patternProperties dependentSchemas $defs definitions",
	aString:    "title description format pattern $ref $schema $id $comment",
	aNumber: "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength " +
		"minItems maxItems minProperties maxProperties",
	aBool: "uniqueItems deprecated readOnly writeOnly",
	aList: "enum examples required",
})

func byKeyword(keywords map[shape]string) map[string]shape {
	out := map[string]shape{}
	for s, names := range keywords {
		for name := range strings.FieldsSeq(names) {
			out[name] = s
		}
	}
	return out
}

// types maps each of JSON Schema's types, and what programming languages call it, to the type.
var types = map[string]string{
	"string": "string", "str": "string", "integer": "integer", "int": "integer",
	"number": "number", "float": "number", "double": "number", "boolean": "boolean", "bool": "boolean",
	"array": "array", "list": "array", "object": "object", "dict": "object", "null": "null",
}

// mend returns a nested schema, mended.
func (m *mender) mend(json string) string {
	switch {
	case isBool(json):
		return json
	case isString(json): // a type's name, in place of a schema
		m.fault("a value that is not a schema")
		json = `{"type":` + json + `}`
	case !isObject(json):
		m.fault("a value that is not a schema")
	}
	s := parse(json)
	m.mendKeywords(s)
	return s.String()
}

// mendKeywords mends a schema and those within it. A keyword whose value means nothing is removed.
func (m *mender) mendKeywords(s *object) {
	m.upgrade(s)
	m.mendType(s)
	for i, k := range s.members {
		value := m.mendValue(shapes[k.name], k.value)
		if value == "" && k.value != "" {
			m.fault("an invalid %s", k.name)
		}
		s.setAt(i, value)
	}
	if names := list(s.get("required")); len(names) > 0 {
		valid := distinct(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isString(name) }))
		if len(valid) < len(names) {
			m.fault("an invalid required")
			s.set("required", message.List(valid))
		}
	}
	if m.dangles(text(s.get("$ref"))) {
		m.fault("a $ref to nothing")
		s.set("$ref", "")
	}
	if m.NeedsItems && hasType(s, "array") && s.get("items") == "" {
		m.fault("an array without items")
		s.set("items", "{}")
	}
	m.checkStrict(s)
}

// mendValue returns a keyword's value, mended, or "" if it does not have the shape.
func (m *mender) mendValue(want shape, json string) string {
	switch {
	case want == aSchema && isSchema(json):
		return m.mend(json)
	case want == schemaList && isList(json) && json != "[]":
		schemas := list(json)
		for i, s := range schemas {
			schemas[i] = m.mend(s)
		}
		return message.List(schemas)
	case want == schemaMap && isObject(json):
		schemas := parse(json)
		for i, s := range schemas.members {
			schemas.setAt(i, m.mend(s.value))
		}
		return schemas.String()
	case want == anything, want == aString && isString(json), want == aNumber && isNumber(json),
		want == aBool && isBool(json), want == aList && isList(json):
		return json
	}
	return ""
}

// upgrade rewrites what older drafts of JSON Schema had in another form.
func (m *mender) upgrade(s *object) {
	if tuple := s.get("items"); isList(tuple) {
		m.fault("a list as items")
		s.set("prefixItems", tuple)
		s.set("items", s.get("additionalItems"))
		s.set("additionalItems", "")
	}
	for _, pair := range [][2]string{{"exclusiveMinimum", "minimum"}, {"exclusiveMaximum", "maximum"}} {
		if exclusive, bound := pair[0], pair[1]; s.get(exclusive) == "true" {
			m.fault("an invalid %s", exclusive)
			s.set(exclusive, s.get(bound))
			s.set(bound, "")
		}
	}
	// Draft 3 marked a required property in the property's own schema.
	if properties := s.get("properties"); strings.Contains(properties, `"required":true`) {
		var marked []string
		for _, p := range parse(properties).members {
			if parse(p.value).get("required") == "true" {
				marked = append(marked, p.quoted)
			}
		}
		if len(marked) > 0 {
			s.set("required", message.List(distinct(append(list(s.get("required")), marked...))))
		}
	}
}

// mendType corrects the names of types. If one is not known, the schema takes any type.
func (m *mender) mendType(s *object) {
	given := s.get("type")
	if name := text(given); given == "" || name != "" && types[name] == name {
		return
	}
	names := list(given)
	if !isList(given) {
		names = []string{given}
	}
	for i, name := range names {
		names[i] = message.Quote(types[strings.ToLower(strings.Trim(name, `"`))])
	}
	names = distinct(names)
	mended := message.List(names)
	switch {
	case len(names) == 0 || slices.Contains(names, `""`):
		mended = ""
	case !isList(given):
		mended = names[0]
	}
	if mended != given {
		m.fault("the type %.40s", given)
		s.set("type", mended)
	}
}

// dangles reports whether a reference names a definition that the root does not have.
func (m *mender) dangles(ref string) bool {
	// A longer or an escaped path is not followed.
	if strings.Count(ref, "/") != 2 || strings.ContainsAny(ref, "~%") || m.definitions[ref] != "" {
		return false
	}
	return slices.ContainsFunc(definitionKeywords, func(k string) bool { return strings.HasPrefix(ref, "#/"+k+"/") })
}
