package mcpserver

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/agent"
)

// geminiArgument is one that Gemini CLI adds to every tool, for its own use.
const geminiArgument = "wait_for_previous"

// apiNames gives the argument for each name that the API uses for the same thing.
var apiNames = map[string]string{"from_stage": "from", "to_stage": "to", "label": "event", "idempotency_key": "id"}

// extraArguments is what a call holds besides its tool's arguments.
type extraArguments struct {
	// session is what the agent's hook added.
	session string
	unknown []string
}

// decodeArguments reads arguments as models really send them, which is more loosely than a schema allows.
// Names ignore case, null means absent, and a value of the wrong type is taken if its meaning is plain.
func decodeArguments(raw json.RawMessage, schema *jsonschema.Schema, into any) (extraArguments, error) {
	var extra extraArguments
	given, err := argumentsByName(raw)
	if err != nil {
		return extra, err
	}
	values := map[string]any{}
	for _, spelling := range slices.Sorted(maps.Keys(given)) {
		name := strings.ToLower(strings.TrimSpace(spelling))
		name = cmp.Or(apiNames[name], name)
		property := schema.Properties[name]
		switch value := given[spelling]; {
		case value.Type == gjson.Null, name == geminiArgument:
		case name == agent.SessionArgument:
			extra.session = value.Str
		case property == nil:
			extra.unknown = append(extra.unknown, spelling)
		default:
			converted, err := convert(value, property.Type)
			if err != nil {
				return extra, fmt.Errorf("%s %w", name, err)
			}
			if earlier, ok := values[name]; ok && !reflect.DeepEqual(earlier, converted) {
				return extra, fmt.Errorf("%s is given twice, with different values", name)
			}
			values[name] = converted
		}
	}
	for _, name := range schema.Required {
		if values[name] == nil {
			return extra, fmt.Errorf("%s is required", name)
		}
	}
	strict, err := json.Marshal(values)
	if err != nil {
		return extra, err
	}
	return extra, json.Unmarshal(strict, into)
}

func argumentsByName(raw json.RawMessage) (map[string]gjson.Result, error) {
	arguments := gjson.ParseBytes(raw)
	if text := arguments.Str; arguments.Type == gjson.String && (text == "" || gjson.Valid(text)) {
		arguments = gjson.Parse(text) // The object was encoded twice.
	}
	if arguments.Type != gjson.Null && !arguments.IsObject() {
		return nil, errors.New("the arguments must be a JSON object")
	}
	return arguments.Map(), nil
}

// convertList returns a list of texts. A lone text is a list of one, unless it holds a list that was encoded twice.
func convertList(value gjson.Result) (list []string, err error) {
	if inner := gjson.Parse(value.Str); gjson.Valid(value.Str) && inner.IsArray() {
		value = inner
	} else if value.Raw == `""` {
		return nil, nil
	}
	for _, item := range value.Array() {
		if item.Type == gjson.JSON {
			return nil, errors.New("must be a list of texts")
		}
		list = append(list, item.String())
	}
	return list, nil
}

// convert returns a value as one of a schema's types.
func convert(value gjson.Result, schemaType string) (any, error) {
	text := value.Raw
	if value.Type == gjson.String {
		text = value.Str
	}
	word := strings.ToLower(strings.TrimSpace(text))
	if slices.Contains([]string{"", "null", "none"}, word) {
		word = "0" // For a number or a switch, zero asks for the default.
	}
	switch schemaType {
	case "array":
		return convertList(value)
	case "integer":
		number, err := strconv.ParseFloat(word, 64)
		if err != nil || number != math.Trunc(number) || math.Abs(number) > math.MaxInt32 {
			return nil, errors.New("must be a whole number")
		}
		return int(number), nil
	case "boolean":
		on, err := strconv.ParseBool(word)
		if err != nil {
			return nil, errors.New("must be true or false")
		}
		return on, nil
	}
	if value.Type == gjson.JSON {
		return nil, errors.New("must be text, not a list or an object")
	}
	return text, nil
}
