package message

import (
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/model/redact"
)

var (
	// structureFields pair calls with results, or say what something is. They are never redacted.
	structureFields = []string{
		"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "approval_request_id",
		"status", "phase", "media_type", "detail", "format",
	}
	// freeFields hold JSON of the caller's own, in which any name or value may be redacted.
	freeFields = []string{"input", "arguments", "action", "actions", "operation", "metadata", "default", "const"}
	mediaTypes = []string{"image", "image_url", "input_image", "file", "input_file", "document", "input_audio"}
	// SignedFields are where gateways keep Claude's signed thinking in a Chat message.
	SignedFields = []string{"reasoning_details", "thinking_blocks"}

	// formatName matches the names that a format may give a field.
	formatName = regexp.MustCompile(`^[a-zA-Z_$]+$`)
)

// Redact returns a message's JSON without the texts of a set, and as fit to send as it was. Roles, types,
// ids and tools' names stay, and arguments stay JSON. Thinking that changes loses its signature, and so
// is no longer sent. An image or a file that holds a text becomes a text block, since it could not be read.
func Redact(texts *redact.Set, f Format, raw string) string {
	return redactor{texts, f}.value("", gjson.Parse(raw), 0)
}

// MayHold reports whether Redact could change JSON.
func MayHold(texts *redact.Set, json string) bool {
	return texts != nil && (texts.Holds(json) || hasTextFile(json))
}

// hasTextFile reports whether JSON may have a file in base64 that Part.WrappedText would decode.
func hasTextFile(json string) bool {
	has := func(text string) bool { return strings.Contains(json, text) }
	return has("base64") && (has(`"media_type"`) || has(`"file_data"`) || has(`"file_url"`))
}

// Redacted returns the tool without the texts of a set. Its name and the keywords of its schema stay.
func (t Tool) Redacted(texts *redact.Set) Tool {
	return Tool(redactor{texts: texts}.value("function", gjson.Parse(string(t)), 0))
}

type redactor struct {
	texts  *redact.Set
	format Format
}

// value returns the JSON of v, which is in a field of the given name, or in a list there.
func (r redactor) value(field string, v gjson.Result, depth int) string {
	free := slices.Contains(freeFields, field) || depth > MaxDepth
	switch {
	case !MayHold(r.texts, v.Raw):
		return v.Raw
	case v.Type == gjson.String:
		replaced := r.texts.Replace(v.Str)
		if free {
			replaced = r.texts.JSON(v.Str)
		}
		if replaced == v.Str {
			return v.Raw
		}
		return Quote(replaced)
	case v.Type != gjson.JSON:
		return Quote(redact.Mark)
	case free:
		return r.texts.JSON(v.Raw)
	case v.IsArray():
		return redact.EditJSON(v, func(_, item gjson.Result) (string, string) {
			return "", r.value(field, item, depth+1)
		})
	case (field == "content" || field == "output") && isMedia(v):
		return r.media(v)
	}
	return r.object(field, v, depth)
}

func (r redactor) object(field string, v gjson.Result, depth int) string {
	kind, role := v.Get("type").Str, v.Get("role").Str
	namesTool := role == "function" || role == "tool" ||
		role == "" && (kind != "" || field == "function" || field == "function_call" || field == "custom")
	edited := redact.EditJSON(v, func(name, member gjson.Result) (string, string) {
		structural := slices.Contains(structureFields, name.Str) || name.Str == "name" && namesTool
		switch {
		case field == "properties" || !formatName.MatchString(name.Str): // the name is the caller's own
			return r.value("", name, depth), r.value("", member, depth+1)
		case structural && member.Type == gjson.String:
			return name.Raw, member.Raw
		case slices.Contains(SignedFields, name.Str) && r.texts.Holds(member.Raw):
			return name.Raw, ""
		}
		return name.Raw, r.value(name.Str, member, depth+1)
	})
	if edited != v.Raw && strings.HasSuffix(kind, "thinking") {
		return Delete(Delete(edited, "signature"), "data")
	}
	return edited
}

func isMedia(block gjson.Result) bool {
	source := block.Get("source.type").Str
	return slices.Contains(mediaTypes, block.Get("type").Str) && source != "text" && source != "content"
}

func (r redactor) media(block gjson.Result) string {
	kind := block.Get("type").Str
	var file Part
	switch kind {
	case "document":
		file = anthropicMediaPart(kind, block)
	case "file", "input_file":
		file = openAIFilePart(kind, block)
	}
	switch {
	case !r.texts.Holds(block.Raw) && !r.texts.Holds(file.fileText()):
		return block.Raw
	case r.format == Responses:
		return `{"type":"input_text","text":"` + redact.Mark + `"}`
	}
	return `{"type":"text","text":"` + redact.Mark + `"}`
}
