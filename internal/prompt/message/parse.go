package message

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// Parse reads a stored message. raw must be valid JSON without insignificant white space, as Values
// returns it. Parse must never refuse what was once accepted, except with ErrTooManyParts.
func Parse(f Format, raw string) (*Message, error) {
	r := reader{format: f, maxParts: maxStoredParts, maxDepth: MaxDepth}
	return r.read(raw)
}

// ParseNew is Parse for a message that a caller wants to store. It has stricter rules and limits.
func ParseNew(f Format, raw string) (*Message, error) {
	r := reader{format: f, maxParts: MaxParts, maxDepth: MaxContentDepth}
	m, err := r.read(raw)
	if err != nil {
		return nil, err
	}
	return m, m.checkNew()
}

func (r *reader) read(raw string) (*Message, error) {
	if !strings.HasPrefix(raw, "{") {
		return nil, errors.New("a message must be a JSON object")
	}
	raw, err := withoutCacheMarks(withoutLoneSurrogates(raw), r.maxDepth)
	if err != nil {
		return nil, err
	}
	f := r.format
	m := &Message{Format: f, JSON: raw}
	fields := fieldsOf(gjson.Parse(raw))
	if c := fields.get("content"); c.Exists() {
		m.content = [2]int{c.Index, c.Index + len(c.Raw)}
	}
	if label := fields.get(f.LabelField()); label.Type != gjson.Null {
		m.Label = label.Raw
	}
	if kind := fields.get("type").Str; kind != "" && kind != "message" && !fields.get("role").Exists() {
		if f != Responses {
			return nil, fmt.Errorf("it has no role; if it is a %.40q item, use the format %s", kind, Responses)
		}
		err := r.readItem(m, kind, fields)
		m.ServerParts = r.serverParts
		return m, err
	}
	if f != Chat && (fields.get("tool_calls").IsArray() || fields.get("role").Str == "tool") {
		return nil, fmt.Errorf("tool_calls and the role \"tool\" belong to the format %s, not %s", Chat, f)
	}
	m.Parts, err = r.readContent(fields.get("content"), 1)
	if err != nil {
		return nil, err
	}
	m.ServerParts = r.serverParts
	err = r.readRole(m, fields)
	switch {
	case err != nil:
		return nil, err
	case m.Role != Assistant && m.Has(Call, Thinking):
		return nil, errors.New("only an assistant message can hold tool calls or thinking")
	case m.Role != User && m.Has(Result):
		return nil, errors.New("only a user message can hold tool results")
	}
	return m, nil
}

// readRole sets the message's role, and reads the fields that only that role has.
func (r *reader) readRole(m *Message, fields *fields) error {
	switch role := fields.get("role"); {
	case role.Str == "system" || role.Str == "developer":
		m.Role = System
	case role.Str == "user":
		m.Role = User
	case role.Str == "assistant":
		m.Role = Assistant
		m.Commentary = fields.get("phase").Str == "commentary"
		if m.Format == Chat {
			return r.readChatAssistant(m, fields)
		}
	case m.Format == Chat && (role.Str == "tool" || role.Str == "function"):
		m.Role = User
		m.legacy = role.Str == "function"
		id := fields.get("tool_call_id").String()
		m.Parts = []Part{{Kind: Result, Type: "tool", JSON: m.JSON, ID: id, Content: m.Parts}}
	case !role.Exists():
		return errors.New("it has no role")
	default:
		return fmt.Errorf("unknown role %.40s for the format %s", role.Raw, m.Format)
	}
	return nil
}

// readChatAssistant adds the parts that Chat keeps outside a message's content.
func (r *reader) readChatAssistant(m *Message, fields *fields) error {
	for _, name := range []string{"reasoning_content", "reasoning"} {
		if thought := fields.get(name); thought.Str != "" {
			m.Parts = append([]Part{{Kind: Thinking, Type: name, Quoted: thought.Raw}}, m.Parts...)
			break
		}
	}
	if refusal := fields.get("refusal"); refusal.Str != "" {
		m.Parts = append(m.Parts, textPart("refusal", "", refusal))
	}
	if audio := fields.get("audio"); audio.IsObject() {
		p := Part{Kind: Opaque, Type: "audio", Data: audio.Get("data").Str, Quoted: audio.Get("transcript").Raw}
		m.Parts = append(m.Parts, p)
	}
	if old := fields.get("function_call"); old.IsObject() {
		m.legacy = true
		call := callPart("function", old.Raw, gjson.Result{}, old.Get("name").Str, old.Get("arguments"))
		m.Parts = append(m.Parts, call)
	}
	calls := fields.get("tool_calls")
	if calls.Type != gjson.Null && !calls.IsArray() {
		return errors.New("tool_calls must be a list")
	}
	for i, c := range items(calls) {
		if err := r.countPart(); err != nil {
			return err
		}
		p := callPart("function", c.Raw, c.Get("id"), c.Get("function.name").Str, c.Get("function.arguments"))
		if c.Get("custom").IsObject() {
			p = callPart("custom", c.Raw, c.Get("id"), c.Get("custom.name").Str, c.Get("custom.input"))
		}
		if p.Name == "" {
			return fmt.Errorf("tool_calls[%d] has no function name", i)
		}
		m.Parts = append(m.Parts, p)
	}
	return nil
}

// readItem reads a Responses item that is not a message.
func (r *reader) readItem(m *Message, kind string, fields *fields) error {
	p := Part{Kind: Opaque, Type: kind, JSON: m.JSON}
	m.Role = Assistant
	switch kind {
	case "function_call", "custom_tool_call":
		args := first(fields.get("arguments"), fields.get("input"))
		p = callPart(kind, m.JSON, fields.get("call_id"), fields.get("name").Str, args)
		if p.Name == "" {
			return fmt.Errorf("the %s has no name", kind)
		}
	case "computer_call", "local_shell_call", "shell_call", "apply_patch_call":
		args := first(fields.get("action"), fields.get("actions"), fields.get("operation"))
		p = callPart(kind, m.JSON, fields.get("call_id"), strings.TrimSuffix(kind, "_call"), args)
	case "function_call_output", "custom_tool_call_output", "computer_call_output",
		"local_shell_call_output", "shell_call_output", "apply_patch_call_output":
		m.Role = User
		p.Kind = Result
		p.ID = first(fields.get("call_id"), fields.get("id")).String()
		output := fields.get("output")
		if output.Get("type").Str == Screenshot {
			image := mediaPart(Image, Screenshot, output.Raw, output.Get("image_url").Str)
			image.FileID = output.Get("file_id").Str
			p.Content = []Part{image}
			break
		}
		var err error
		p.Content, err = r.readContent(output, 1)
		if err != nil {
			if kind == "function_call_output" || kind == "custom_tool_call_output" {
				return fmt.Errorf("output: %w", err)
			}
			p.Content = []Part{NewText(output.Raw)}
		}
	case "reasoning":
		p.Kind = Thinking
		p.Quoted = Quote(joinTexts(fields.get("summary"), fields.get("content")))
		p.joined = true
		p.Data = fields.get("encrypted_content").Str
	case "image_generation_call":
		p.Data = fields.get("result").Str
	case "mcp_approval_response", "additional_tools", "configuration_update", "compaction_trigger", "item_reference":
		m.Role = User
	}
	if p.Kind == Opaque {
		r.readServerRole(&p)
	}
	m.Parts = []Part{p}
	return nil
}

// joinTexts returns the "text" of each item in the lists, one after another on lines of their own.
func joinTexts(lists ...gjson.Result) string {
	var text strings.Builder
	separator := ""
	for _, list := range lists {
		for _, item := range items(list) {
			text.WriteString(separator)
			text.WriteString(item.Get("text").Str)
			separator = "\n"
		}
	}
	return text.String()
}

// readContent reads the content of a message, at depth 1, or that of a result within it.
func (r *reader) readContent(content gjson.Result, depth int) ([]Part, error) {
	switch {
	case content.Type == gjson.Null:
		return nil, nil
	case content.Type == gjson.String:
		return []Part{textPart("text", "", content)}, nil
	case !content.IsArray():
		return nil, errors.New("content must be a string or a list")
	case depth > r.maxDepth:
		return nil, errContentTooDeep
	}
	var parts []Part
	for i, block := range items(content) {
		if err := r.countPart(); err != nil {
			return nil, err
		}
		p, err := r.readBlock(block, depth)
		if err != nil {
			return nil, fmt.Errorf("content[%d]: %w", i, err)
		}
		parts = append(parts, p)
	}
	return parts, nil
}

// formatOfBlockType names the format of each type of block that only one format has.
var formatOfBlockType = map[string]Format{
	"image_url": Chat, "file": Chat,
	"input_text": Responses, "output_text": Responses, "input_image": Responses, "input_file": Responses,
	"image": Anthropic, "document": Anthropic, "tool_use": Anthropic, "tool_result": Anthropic,
}

// readBlock reads one block of a message's content. A block of an unknown type is Opaque.
func (r *reader) readBlock(block gjson.Result, depth int) (Part, error) {
	f := r.format
	kind := block.Get("type").Str
	if !block.IsObject() || kind == "" {
		return Part{}, errors.New("want an object with a type")
	}
	if owner, ok := formatOfBlockType[kind]; ok && owner != f {
		return Part{}, fmt.Errorf("the type %q belongs to the format %s, not %s", kind, owner, f)
	}
	p := Part{Kind: Opaque, Type: kind, JSON: block.Raw}
	switch kind {
	case "text", "input_text", "output_text", "refusal":
		text := first(block.Get("text"), block.Get("refusal"))
		if text.Type != gjson.String {
			return p, errors.New("text must be a string")
		}
		if kind == "text" && f == Responses {
			return p, fmt.Errorf(`the format %s has "input_text" and "output_text", not "text"`, f)
		}
		p = textPart(kind, block.Raw, text)
	case "image_url", "input_image":
		p = openAIImagePart(kind, block)
	case "file", "input_file":
		p = openAIFilePart(kind, block)
	case "image", "document":
		p = anthropicMediaPart(kind, block)
	case "input_audio":
		p.Data = block.Get("input_audio.data").Str
	case "thinking", "redacted_thinking":
		if f == Anthropic {
			p.Kind = Thinking
			p.Quoted = block.Get("thinking").Raw
			p.Data = first(block.Get("signature"), block.Get("data")).Str
			p.Blank = p.Data == ""
		}
	case "tool_use":
		p = callPart(kind, block.Raw, block.Get("id"), block.Get("name").Str, block.Get("input"))
		if p.Name == "" {
			return p, errors.New("the tool_use has no name")
		}
	case "tool_result":
		var err error
		p.Kind = Result
		p.ID = block.Get("tool_use_id").String()
		p.IsError = block.Get("is_error").Bool()
		p.Content, err = r.readContent(block.Get("content"), depth+1)
		return p, err
	default:
		if f == Anthropic && depth == 1 {
			r.readServerRole(&p)
		}
	}
	return p, nil
}

func openAIImagePart(kind string, block gjson.Result) Part {
	if kind == "image_url" {
		p := mediaPart(Image, kind, block.Raw, first(block.Get("image_url.url"), block.Get("image_url")).Str)
		p.Detail = block.Get("image_url.detail").Str
		return p
	}
	p := mediaPart(Image, kind, block.Raw, block.Get("image_url").Str)
	p.Detail = block.Get("detail").Str
	p.FileID = block.Get("file_id").Str
	return p
}

func openAIFilePart(kind string, block gjson.Result) Part {
	file := first(block.Get("file"), block)
	p := mediaPart(File, kind, block.Raw, first(file.Get("file_data"), file.Get("file_url")).Str)
	if file.Get("file_data").Exists() && p.Data == "" { // bare base64, not a data URL
		p.Data = p.URL
		p.URL = ""
		p.MediaType = "application/pdf"
	}
	p.Name = file.Get("filename").Str
	p.FileID = file.Get("file_id").Str
	return p
}

// anthropicMediaPart reads an image or a document. A plain-text document becomes a Text part, and
// one that is made of content blocks stays Opaque.
func anthropicMediaPart(kind string, block gjson.Result) Part {
	source := fieldsOf(block.Get("source"))
	if source.get("type").Str == "text" && source.get("data").Type == gjson.String {
		return textPart(kind, block.Raw, source.get("data"))
	}
	p := Part{Kind: Opaque, Type: kind, JSON: block.Raw}
	if source.get("type").Str != "content" {
		p.Kind = File
		p.Name = block.Get("title").Str
		p.URL = source.get("url").Str
		p.MediaType = source.get("media_type").Str
		p.Data = source.get("data").Str
	}
	if kind == "image" {
		p.Kind = Image
		p.picture = &lazyPicture{}
	}
	return p
}

func textPart(kind, raw string, text gjson.Result) Part {
	return Part{Kind: Text, Type: kind, JSON: raw, Quoted: text.Raw, Blank: strings.TrimSpace(text.Str) == ""}
}

func callPart(kind, raw string, id gjson.Result, name string, args gjson.Result) Part {
	p := Part{Kind: Call, Type: kind, JSON: raw, ID: id.String(), Name: name, Args: args.Raw}
	if args.Type == gjson.Null {
		p.Args = ""
	}
	if kind == "function" || kind == "function_call" { // a custom tool takes free text
		p.BrokenArgs = args.Type == gjson.String && !json.Valid([]byte(args.Str))
	}
	return p
}

// mediaPart returns an image or a file at a URL. A base64 data URL is split into its type and its data.
func mediaPart(k Kind, kind, raw, url string) Part {
	p := Part{Kind: k, Type: kind, JSON: raw, URL: url}
	if k == Image {
		p.picture = &lazyPicture{}
	}
	if rest, ok := strings.CutPrefix(url, "data:"); ok {
		if mediaType, data, ok := strings.Cut(rest, ";base64,"); ok {
			p.URL = ""
			p.MediaType = mediaType
			p.Data = data
		}
	}
	return p
}

// first returns the first value that is neither absent nor null.
func first(values ...gjson.Result) gjson.Result {
	for _, v := range values {
		if v.Type != gjson.Null {
			return v
		}
	}
	return gjson.Result{}
}
