package layout

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
	"github.com/sledmesh/sledmesh/internal/prompt/schema"
)

// tools returns the definitions of the head's tools, as the provider accepts them.
func (r *renderer) tools() []string {
	var definitions []string
	for _, t := range r.w.Head.Tools {
		if definition, ok := t.In(r.Format); ok {
			definitions = append(definitions, r.mendTool(definition))
		} else {
			r.note(nil, fmt.Sprintf("the tool %.64q is left out: the format %s cannot express it", t.Name(), r.Format))
		}
	}
	if most := r.rules.MaxTools; most > 0 && len(definitions) > most {
		r.note(nil, fmt.Sprintf("the request has %d tools, and the provider refuses more than %d; remove some",
			len(definitions), most))
	}
	return definitions
}

// nameTools chooses the name that each of the head's tools is sent under. A name that is refused has
// its illegal characters replaced, and also gets a hash if it would then be too long or another tool's.
func (r *renderer) nameTools() {
	r.toolNames = make(map[string]string, len(r.w.Head.Tools))
	r.sentNames = map[string]bool{}
	uses := make(map[string]int, len(r.w.Head.Tools))
	for _, t := range r.w.Head.Tools {
		name := t.Name()
		r.toolNames[name] = legalCharacters(r.rules.ToolName, name)
		uses[r.toolNames[name]]++
	}
	for name, legal := range r.toolNames {
		if !r.rules.ToolName.Allows(legal) || legal != name && uses[legal] > 1 {
			r.toolNames[name] = r.hashedName(name)
		}
		if r.toolNames[name] != name {
			r.sentNames[r.toolNames[name]] = true
		}
	}
}

func legalCharacters(rule profile.Word, name string) string {
	return strings.Map(func(c rune) rune {
		if rule.Has(c) {
			return c
		}
		return '_'
	}, name)
}

func (r *renderer) hashedName(name string) string {
	digest := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("_%x", digest[:4])
	legal := legalCharacters(r.rules.ToolName, name)
	return legal[:min(len(legal), r.rules.ToolName.Max-len(suffix))] + suffix
}

// toolName returns the name that a tool is sent under. The name of a tool that the head does not
// define always gets a hash, so that it does not pass for one that the head does define.
func (r *renderer) toolName(name string) string {
	if r.rules.ToolName.Allows(name) {
		return name
	}
	return cmp.Or(r.toolNames[name], r.hashedName(name))
}

// withToolName returns a JSON object with the tool's name at a path replaced, if it must be.
func (r *renderer) withToolName(object, path string) string {
	name := gjson.Get(object, path).Str
	if sent := r.toolName(name); sent != name {
		return message.Set(object, path, message.Quote(sent))
	}
	return object
}

// mcpFields are the fields of an MCP tool that no provider's tool has.
var mcpFields = map[string]bool{
	"title": true, "annotations": true, "icons": true, "execution": true, "_meta": true, "meta": true,
	"outputSchema": true, "output_schema": true,
}

// mendTool returns a definition in the request's format with a legal name and schema.
func (r *renderer) mendTool(definition string) string {
	for name, value := range gjson.Parse(definition).ForEach {
		switch {
		case r.Format == message.Chat && (name.Str == "function" || name.Str == "custom") && value.IsObject():
			return splice(definition, value, r.mendFunction(value.Raw))
		case r.Format == message.Responses && name.Str == "tools" && value.IsArray(): // a namespace
			var tools []string
			for _, tool := range value.ForEach {
				tools = append(tools, r.mendFunction(tool.Raw))
			}
			definition = splice(definition, value, message.List(tools))
			return r.withToolName(definition, "name")
		}
	}
	return r.mendFunction(definition)
}

// splice returns JSON with one of its values replaced.
func splice(json string, old gjson.Result, value string) string {
	if value == old.Raw {
		return json
	}
	return json[:old.Index] + value + json[old.Index+len(old.Raw):]
}

// mendFunction mends the object that holds a tool's name, description and schema.
func (r *renderer) mendFunction(tool string) string {
	var name string
	var parameters gjson.Result
	var strict bool
	var refused []string
	for field, value := range gjson.Parse(tool).ForEach {
		switch {
		case field.Str == "name":
			name = value.Str
		case field.Str == "strict":
			strict = value.Bool()
		case (field.Str == "parameters" || field.Str == "input_schema") && value.IsObject():
			parameters = value
		case r.Format == message.Anthropic && r.rules.Schema.Checked &&
			(mcpFields[field.Str] || field.Str == "description" && value.Type != gjson.String):
			refused = append(refused, field.Str)
		}
	}
	// OpenAI reads an empty schema as "no parameters".
	if parameters.Exists() && (parameters.Raw != "{}" || r.Format == message.Anthropic) {
		mended := schema.Mend(parameters.Raw, r.rules.Schema)
		tool = splice(tool, parameters, mended.JSON)
		if len(mended.Faults) > 0 {
			r.note(nil, fmt.Sprintf("the schema of the tool %.64q is mended: the provider refuses one with %s",
				name, strings.Join(mended.Faults, ", or ")))
		}
		if strict && !mended.Strict {
			r.note(nil, fmt.Sprintf("the tool %.64q is not sent as strict: its schema does not allow that", name))
			tool = message.Set(tool, "strict", "false")
		}
	}
	for _, field := range refused {
		r.note(nil, fmt.Sprintf("a tool's field %q is left out: the provider refuses it", field))
		tool = message.Delete(tool, field)
	}
	if sent := r.toolName(name); sent != name {
		r.note(nil, fmt.Sprintf("the tool %.160q is sent as %q, and the model will call it that: "+
			"the provider refuses its name", name, sent))
		tool = message.Set(tool, "name", message.Quote(sent))
	}
	return tool
}

// renameToolChoice makes the tool_choice in Params use the names that the tools are sent under.
func (r *renderer) renameToolChoice() {
	choice := gjson.Get(r.Params, "tool_choice")
	if !choice.IsObject() {
		return
	}
	rename := func(object string) string {
		for _, path := range []string{"name", "function.name", "custom.name"} {
			object = r.withToolName(object, path)
		}
		return object
	}
	renamed := rename(choice.Raw)
	for _, path := range []string{"tools", "allowed_tools.tools"} {
		if allowed := gjson.Get(renamed, path); allowed.IsArray() {
			var tools []string
			for _, tool := range allowed.ForEach {
				tools = append(tools, rename(tool.Raw))
			}
			renamed = splice(renamed, allowed, message.List(tools))
		}
	}
	r.Params = splice(r.Params, choice, renamed)
}
