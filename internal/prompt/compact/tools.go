package compact

import (
	"cmp"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/recall"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// toolsOf returns the tools of the next request.
func toolsOf(w *transcript.Window) []message.Tool {
	if w.Head != nil {
		return w.Head.Tools
	}
	return w.Tools
}

// offersRecall reports whether the model can fetch the messages that a summary replaces. A caller's own
// tool of that name may do something else.
func offersRecall(tools []message.Tool) bool {
	description := func(t message.Tool) string { return gjson.Get(string(t), "description").Str }
	return slices.ContainsFunc(tools, func(t message.Tool) bool {
		return t.Name() == recall.Name && description(t) == description(recall.Tool)
	})
}

// parameters holds the words in the names of the tools' parameters. A value whose key has one of
// them is the sort of thing that a later call takes.
type parameters map[string]bool

func parametersOf(tools []message.Tool) parameters {
	p := parameters{}
	for _, t := range tools {
		p.read(gjson.Parse(string(t)), 0)
	}
	return p
}

// read adds the keys of every "properties" object in a tool's definition.
func (p parameters) read(schema gjson.Result, depth int) {
	if schema.Type != gjson.JSON || depth > maxDepth {
		return
	}
	schema.ForEach(func(key, inner gjson.Result) bool {
		if key.Str == "properties" {
			inner.ForEach(func(name, _ gjson.Result) bool {
				for _, word := range nameWords(name.Str) {
					p[word] = true
				}
				return true
			})
		}
		p.read(inner, depth+1)
		return true
	})
}

// include reports whether a tool takes a parameter that is named like the field. The last word of
// a name says what the thing is: "order_date" is a date.
func (p parameters) include(f *fact, one field) bool {
	if f.Prose || len(p) == 0 {
		return false
	}
	words := nameWords(cmp.Or(one.Label, f.Under))
	return len(words) > 0 && (p[words[len(words)-1]] || one.Label == "" && p[words[0]])
}
