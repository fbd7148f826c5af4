package schema

import (
	"slices"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// union collects the properties of a schema and of those that it is combined from.
type union struct {
	definitions map[string]string
	properties  []property
	index       map[string]int // of each name in properties
	// followed maps each reference that has been followed to its demands.
	followed map[string]demands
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

// demands are what a schema asks of an object, whichever of its alternatives the object matches.
type demands struct {
	// required holds the names that the object must have, as JSON.
	required []string
	// typed holds the names whose values must match one of the schemas collected for them.
	typed []string
	// closed says that the same holds for every name, since the object can have no other properties.
	closed bool
}

func (d *demands) and(other demands) {
	d.required = append(d.required, other.required...)
	d.typed = append(d.typed, other.typed...)
	d.closed = d.closed || other.closed
}

// add adds a schema's properties, and returns its demands.
func (u *union) add(s *object) demands {
	d := demands{
		required: list(s.get("required")),
		closed:   s.get("additionalProperties") == "false" && s.get("patternProperties") == "",
	}
	for _, p := range parse(s.get("properties")).members {
		i, seen := u.index[p.name]
		if !seen {
			i = len(u.properties)
			u.index[p.name] = i
			u.properties = append(u.properties, property{name: p.name, ofRoot: u.depth == 0})
		}
		u.properties[i].schemas = append(u.properties[i].schemas, p.value)
		d.typed = append(d.typed, p.name)
	}
	for _, keyword := range []string{"anyOf", "oneOf", "not", "if", "dependentRequired"} {
		u.partial = u.partial || u.depth > 0 && s.get(keyword) != ""
	}
	const deepest = 16
	if u.depth == deepest {
		return demands{}
	}
	u.depth++
	d.and(u.follow(text(s.get("$ref"))))
	for _, branch := range list(s.get("allOf")) {
		d.and(u.add(parse(branch)))
	}
	d.and(u.addEither(s.get("anyOf")))
	d.and(u.addEither(s.get("oneOf")))
	u.depth--
	return demands{distinct(d.required), distinct(d.typed), d.closed}
}

func (u *union) follow(ref string) demands {
	if _, done := u.followed[ref]; !done && ref != "" {
		u.followed[ref] = demands{} // a schema may refer to itself
		d := u.add(parse(u.definitions[ref]))
		// Many references to one long list would otherwise take quadratic time.
		const most = 256
		u.followed[ref] = demands{d.required[:min(len(d.required), most)], d.typed[:min(len(d.typed), most)], d.closed}
	}
	return u.followed[ref]
}

// addEither adds alternatives, and returns the demands that all of them make.
func (u *union) addEither(alternatives string) demands {
	branches := list(alternatives)
	requiredBy, typedBy := map[string]int{}, map[string]int{}
	var required, typed []string
	open := 0
	for _, branch := range branches {
		d := u.add(parse(branch))
		required = d.required
		for _, name := range required {
			requiredBy[name]++
		}
		if !d.closed {
			open++
			typed = d.typed
			for _, name := range typed {
				typedBy[name]++
			}
		}
	}
	return demands{
		required: slices.DeleteFunc(required, func(name string) bool { return requiredBy[name] < len(branches) }),
		typed:    slices.DeleteFunc(typed, func(name string) bool { return typedBy[name] < open }),
		closed:   len(branches) > 0 && open == 0,
	}
}

// merged returns the properties as one JSON object. Each takes whatever any alternative takes for it.
func (u *union) merged(always demands) string {
	typed := make(map[string]bool, len(always.typed))
	for _, name := range always.typed {
		typed[name] = true
	}
	properties := &object{}
	for _, p := range u.properties {
		schemas := p.schemas
		if !always.closed && !typed[p.name] { // an alternative that does not name it takes any value
			schemas = append(schemas, "{}")
		}
		schemas = distinct(schemas)
		if p.ofRoot || len(schemas) == 1 {
			properties.add(p.name, schemas[0])
		} else {
			properties.add(p.name, `{"anyOf":`+message.List(schemas)+`}`)
		}
	}
	return properties.String()
}
