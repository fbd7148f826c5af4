package feed

import (
	"math"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/scope"
)

// scopeIndex finds the scopes that an event may match, without looking at the others. An event must
// pass every clause of a scope, so each scope is filed under the values of just one of its clauses.
// The zero scopeIndex is empty.
type scopeIndex[T comparable] struct {
	filed map[indexKey]map[T]struct{}
	// affixes counts the keys of each length among those that hold the start or the end of a story.
	affixes map[affix]int
}

// indexKey is a value that one part of an event must have.
type indexKey struct {
	part part
	text string
}

type part int

const (
	anything part = iota
	wholeStory
	storyStart
	storyEnd
	inProject
	withLabel
	onSled
)

type affix struct {
	part   part
	length int
}

// add files item under the clause of sc that the fewest others share, and returns the keys for remove.
func (x *scopeIndex[T]) add(sc scope.Scope, item T) []indexKey {
	if x.filed == nil {
		x.filed, x.affixes = map[indexKey]map[T]struct{}{}, map[affix]int{}
	}
	best, fewest := []indexKey{{part: anything}}, math.MaxInt
	for _, keys := range [][]indexKey{
		storyKeys(sc.Stories()), plainKeys(inProject, sc.Projects()), plainKeys(withLabel, sc.Labels()),
		plainKeys(onSled, sc.Sleds()),
	} {
		others := 0
		for _, key := range keys {
			others += len(x.filed[key])
		}
		if len(keys) > 0 && others < fewest {
			best, fewest = keys, others
		}
	}
	for _, key := range best {
		if x.filed[key] == nil {
			x.filed[key] = map[T]struct{}{}
			x.countAffix(key, 1)
		}
		x.filed[key][item] = struct{}{}
	}
	return best
}

func (x *scopeIndex[T]) remove(keys []indexKey, item T) {
	for _, key := range keys {
		items, filed := x.filed[key]
		delete(items, item)
		if filed && len(items) == 0 {
			delete(x.filed, key)
			x.countAffix(key, -1)
		}
	}
}

func (x *scopeIndex[T]) countAffix(key indexKey, change int) {
	if key.part != storyStart && key.part != storyEnd {
		return
	}
	a := affix{key.part, len(key.text)}
	x.affixes[a] += change
	if x.affixes[a] == 0 {
		delete(x.affixes, a)
	}
}

// each visits every item whose scope may match e, perhaps more than once. visit may remove items.
func (x *scopeIndex[T]) each(e *crdt.Event, visit func(T)) {
	under := func(p part, text string) {
		for item := range x.filed[indexKey{p, text}] {
			visit(item)
		}
	}
	under(anything, "")
	under(inProject, e.Project)
	under(withLabel, e.Label)
	under(onSled, e.Sled)
	underName := func(name string) {
		under(wholeStory, name)
		for a := range x.affixes {
			switch {
			case a.length > len(name):
			case a.part == storyStart:
				under(storyStart, name[:a.length])
			default:
				under(storyEnd, name[len(name)-a.length:])
			}
		}
	}
	underName(e.Story)
	if e.Project != "" {
		underName(model.PrintedName(e.Project, e.Story))
	}
}

func plainKeys(p part, values []string) (keys []indexKey) {
	for _, value := range values {
		keys = append(keys, indexKey{p, literals(value, false)[0]})
	}
	return keys
}

// storyKeys returns a key for each glob, or nil if one both starts and ends with a wildcard.
func storyKeys(globs []string) (keys []indexKey) {
	for _, glob := range globs {
		texts := literals(glob, true)
		first, last := texts[0], texts[len(texts)-1]
		switch {
		case len(texts) == 1:
			keys = append(keys, indexKey{wholeStory, first})
		case len(last) > len(first):
			keys = append(keys, indexKey{storyEnd, last})
		case first != "":
			keys = append(keys, indexKey{storyStart, first})
		default:
			return nil
		}
	}
	return keys
}

// literals returns the plain texts before, between and after the wildcards of a value in a scope.
func literals(value string, hasWildcards bool) (texts []string) {
	var text []byte
	for i := 0; i < len(value); i++ {
		switch c := value[i]; {
		case c == '\\':
			i++ // no value ends in a lone backslash
			text = append(text, value[i])
		case hasWildcards && (c == '*' || c == '?'):
			texts = append(texts, string(text))
			text = text[:0]
		default:
			text = append(text, c)
		}
	}
	return append(texts, string(text))
}
