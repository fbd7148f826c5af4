package message

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// Tool is a tool definition as JSON, in any format or MCP's. Its shape says which.
type Tool string

// ParseTools reads a JSON array of tool definitions, as Values returns it.
func ParseTools(list string) ([]Tool, error) {
	array := gjson.Parse(list)
	if !array.IsArray() {
		return nil, errors.New("tools must be a list")
	}
	tools := []Tool{}
	seen := map[string]bool{}
	for i, raw := range items(array) {
		definition, err := withoutCacheMarks(withoutLoneSurrogates(raw.Raw), MaxDepth)
		if err != nil {
			return nil, fmt.Errorf("tools[%d]: %w", i, err)
		}
		// Without the copy, a tool would keep a whole request body in memory.
		t := Tool(strings.Clone(definition))
		name := t.Name()
		if !raw.IsObject() || name == "" {
			return nil, fmt.Errorf("tools[%d]: want an object with a name", i)
		}
		schema := first(raw.Get("function.parameters"), raw.Get("parameters"),
			raw.Get("input_schema"), raw.Get("inputSchema"))
		if schema.Exists() && !schema.IsObject() {
			return nil, fmt.Errorf("tools[%d]: the schema of its parameters must be an object", i)
		}
		if seen[name] {
			return nil, fmt.Errorf("tools[%d]: there are two tools named %.64q", i, name)
		}
		seen[name] = true
		tools = append(tools, t)
	}
	return tools, nil
}

// Name identifies the tool. One that a provider runs itself may go by its type.
func (t Tool) Name() string {
	get := func(path string) string { return gjson.Get(string(t), path).Str }
	if name := cmp.Or(get("function.name"), get("custom.name"), get("name")); name != "" {
		return name
	}
	if kind := get("type"); kind != "function" && kind != "custom" {
		return cmp.Or(get("server_label"), get("mcp_server_name"), kind)
	}
	return ""
}

// anthropicType matches the types of Anthropic's built-in tools, most of which end in a date.
var anthropicType = regexp.MustCompile(`_\d{8}$|^mcp_toolset$`)

// In returns the definition in format f, and false if f cannot express it.
func (t Tool) In(f Format) (string, bool) {
	fields := fieldsOf(gjson.Parse(string(t)))
	kind := fields.get("type").Str
	var nativeFormat Format // stays empty for a bare {name, description, parameters or inputSchema}
	isFunction := kind == "" || kind == "function"
	switch {
	case fields.get("function").IsObject():
		nativeFormat = Chat
		fields = fieldsOf(fields.get("function"))
	case fields.get("custom").IsObject():
		nativeFormat = Chat
	case fields.get("input_schema").Exists():
		nativeFormat = Anthropic
		isFunction = true
	case anthropicType.MatchString(kind):
		nativeFormat = Anthropic
	case kind != "":
		nativeFormat = Responses
	}
	if nativeFormat == f || !isFunction {
		return string(t), nativeFormat == f
	}
	schema := first(fields.get("parameters"), fields.get("input_schema"), fields.get("inputSchema")).Raw
	if !strings.HasPrefix(schema, "{") {
		schema = `{"properties":{}}`
	}
	if !gjson.Get(schema, "type").Exists() {
		schema = Set(schema, "type", `"object"`)
	}
	head := `"name":` + Quote(t.Name())
	if description := fields.get("description"); description.Str != "" {
		head += `,"description":` + description.Raw
	}
	strict := ""
	if fields.get("strict").Bool() {
		strict = `,"strict":true`
	}
	switch f {
	case Chat:
		return `{"type":"function","function":{` + head + `,"parameters":` + schema + strict + `}}`, true
	case Responses: // the only format in which strict is the default
		return `{"type":"function",` + head + `,"parameters":` + schema + cmp.Or(strict, `,"strict":false`) + `}`, true
	default:
		return `{` + head + `,"input_schema":` + schema + strict + `}`, true
	}
}
