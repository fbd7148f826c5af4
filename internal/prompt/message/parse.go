package message

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// Parse reads one message. raw must be valid JSON without insignificant white space, as Values
// returns it. Stored messages are read with Parse, so it must never refuse what it once accepted.
func Parse(f Format, raw string) (*Message, error) {
	if !strings.HasPrefix(raw, "{") {
		return nil, errors.New("a message must be a JSON object")
	}
	m := &Message{Format: f, JSON: withoutCacheMarks(withoutLoneSurrogates(raw))}
	fields := gjson.Parse(m.JSON).Map()
	if c := gjson.Get(m.JSON, "content"); c.Exists() {
		m.content = [2]int{c.Index, c.Index + len(c.Raw)}
	}
	if kind := fields["type"].Str; kind != "" && kind != "message" && !fields["role"].Exists() {
		if f != Responses {
			return nil, fmt.Errorf("it has no role; if it is a %.40q item, use the format %s", kind, Responses)
		}
		return m, m.readItem(kind, fields)
	}
	if f != Chat && (fields["tool_calls"].IsArray() || fields["role"].Str == "tool") {
		return nil, fmt.Errorf("tool_calls and the role \"tool\" belong to the format %s, not %s", Chat, f)
	}
	var err error
	m.Parts, err = readContent(f, fields["content"])
	if err != nil {
		return nil, err
	}
	err = m.readRole(fields)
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
func (m *Message) readRole(fields map[string]gjson.Result) error {
	switch role := fields["role"]; {
	case role.Str == "system" || role.Str == "developer":
		m.Role = System
	case role.Str == "user":
		m.Role = User
	case role.Str == "assistant":
		m.Role = Assistant
		m.Commentary = fields["phase"].Str == "commentary"
		if m.Format == Chat {
			return m.readChatAssistant(fields)
		}
	case m.Format == Chat && (role.Str == "tool" || role.Str == "function"):
		m.Role = User
		m.legacy = role.Str == "function"
		id := fields["tool_call_id"].String()
		m.Parts = []Part{{Kind: Result, Type: "tool", JSON: m.JSON, ID: id, Content: m.Parts}}
	case !role.Exists():
		return errors.New("it has no role")
	default:
		return fmt.Errorf("unknown role %.40s for the format %s", role.Raw, m.Format)
	}
	return nil
}

// readChatAssistant adds the parts that Chat keeps outside a message's content.
func (m *Message) readChatAssistant(fields map[string]gjson.Result) error {
	for _, name := range []string{"reasoning_content", "reasoning"} {
		if thought := fields[name]; thought.Str != "" {
			m.Parts = append([]Part{{Kind: Thinking, Type: name, Quoted: thought.Raw}}, m.Parts...)
			break
		}
	}
	if refusal := fields["refusal"]; refusal.Str != "" {
		m.Parts = append(m.Parts, textPart("refusal", "", refusal))
	}
	if audio := fields["audio"]; audio.IsObject() {
		m.Parts = append(m.Parts, Part{Kind: Opaque, Type: "audio", Data: audio.Get("data").Str})
	}
	if old := fields["function_call"]; old.IsObject() {
		m.legacy = true
		call := callPart("function", old.Raw, gjson.Result{}, old.Get("name").Str, old.Get("arguments"))
		m.Parts = append(m.Parts, call)
	}
	calls := fields["tool_calls"]
	if calls.Type != gjson.Null && !calls.IsArray() {
		return errors.New("tool_calls must be a list")
	}
	for i, c := range calls.Array() {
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
func (m *Message) readItem(kind string, fields map[string]gjson.Result) error {
	p := Part{Kind: Opaque, Type: kind, JSON: m.JSON}
	m.Role = Assistant
	switch kind {
	case "function_call", "custom_tool_call":
		p = callPart(kind, m.JSON, fields["call_id"], fields["name"].Str, first(fields["arguments"], fields["input"]))
		if p.Name == "" {
			return fmt.Errorf("the %s has no name", kind)
		}
	case "computer_call", "local_shell_call", "shell_call", "apply_patch_call":
		args := first(fields["action"], fields["actions"], fields["operation"])
		p = callPart(kind, m.JSON, fields["call_id"], strings.TrimSuffix(kind, "_call"), args)
	case "function_call_output", "custom_tool_call_output", "computer_call_output",
		"local_shell_call_output", "shell_call_output", "apply_patch_call_output":
		m.Role = User
		p.Kind = Result
		p.ID = first(fields["call_id"], fields["id"]).String()
		output := fields["output"]
		if output.Get("type").Str == "computer_screenshot" {
			p.Content = []Part{mediaPart(Image, "computer_screenshot", "", output.Get("image_url").Str)}
			break
		}
		var err error
		p.Content, err = readContent(Responses, output)
		if err != nil {
			if kind == "function_call_output" || kind == "custom_tool_call_output" {
				return fmt.Errorf("output: %w", err)
			}
			p.Content = []Part{NewText(output.Raw)}
		}
	case "reasoning":
		var texts []string
		for _, t := range append(fields["summary"].Array(), fields["content"].Array()...) {
			texts = append(texts, t.Get("text").Str)
		}
		p.Kind = Thinking
		p.Quoted = Quote(strings.Join(texts, "\n"))
		p.Data = fields["encrypted_content"].Str
	case "image_generation_call":
		p.Data = fields["result"].Str
	case "mcp_approval_response", "additional_tools", "configuration_update", "compaction_trigger", "item_reference":
		m.Role = User
	}
	m.Parts = []Part{p}
	return nil
}

func readContent(f Format, content gjson.Result) ([]Part, error) {
	switch {
	case content.Type == gjson.Null:
		return nil, nil
	case content.Type == gjson.String:
		return []Part{textPart("text", "", content)}, nil
	case !content.IsArray():
		return nil, errors.New("content must be a string or a list")
	}
	var parts []Part
	for i, block := range content.Array() {
		p, err := readBlock(f, block)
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
func readBlock(f Format, block gjson.Result) (Part, error) {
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
		p.Content, err = readContent(f, block.Get("content"))
		return p, err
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
	source := block.Get("source").Map()
	if source["type"].Str == "text" && source["data"].Type == gjson.String {
		return textPart(kind, block.Raw, source["data"])
	}
	p := Part{Kind: Opaque, Type: kind, JSON: block.Raw}
	if source["type"].Str != "content" {
		p.Kind = File
		p.Name = block.Get("title").Str
		p.URL = source["url"].Str
		p.MediaType = source["media_type"].Str
		p.Data = source["data"].Str
	}
	if kind == "image" {
		p.Kind = Image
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
	return p
}

// mediaPart returns an image or a file at a URL. A base64 data URL is split into its type and its data.
func mediaPart(k Kind, kind, raw, url string) Part {
	p := Part{Kind: k, Type: kind, JSON: raw, URL: url}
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
