package layout

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
)

// reasoningFields are where providers put a Chat message's reasoning. Some need it back even if it is empty.
var reasoningFields = []string{"reasoning_content", "reasoning", "reasoning_text"}

// withFields returns a rebuilt JSON object with the fields of the objects that it was built from,
// except those named. A provider may need them back, whether or not they are known here. Where
// several have a field, lists and reasoning are joined; of other values the first counts.
func withFields(rebuilt string, sources []string, except ...string) string {
	var names []gjson.Result
	values := map[string][]gjson.Result{}
	for _, source := range sources {
		for name, value := range gjson.Parse(source).ForEach {
			if value.Type == gjson.Null || value.Raw == "[]" || slices.Contains(except, name.Str) {
				continue
			}
			if values[name.Str] == nil {
				names = append(names, name)
			}
			values[name.Str] = append(values[name.Str], value)
		}
	}
	if len(names) == 0 {
		return rebuilt
	}
	var out strings.Builder
	out.WriteString(rebuilt[:len(rebuilt)-1])
	for _, name := range names {
		out.WriteString("," + name.Raw + ":" + joinValues(name.Str, values[name.Str]))
	}
	return out.String() + "}"
}

func joinValues(name string, values []gjson.Result) string {
	var pieces []string
	switch first := values[0]; {
	case len(values) > 1 && first.IsArray():
		for _, value := range values {
			if value.IsArray() {
				pieces = append(pieces, value.Raw[1:len(value.Raw)-1])
			}
		}
		return message.List(pieces)
	case len(values) > 1 && slices.Contains(reasoningFields, name):
		for _, value := range values {
			if value.Str != "" {
				pieces = append(pieces, value.Str)
			}
		}
		return message.Quote(strings.Join(pieces, "\n\n"))
	default:
		return first.Raw
	}
}
