package prompttest

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/profile"
)

// provider checks a request against the rules of its model, which the renderer reads too.
type provider struct {
	profile.Rules
	format message.Format
	// images and longestSide describe the images so far.
	images, longestSide int
	// open holds the ids of server calls that have no result yet, and whether each resumes.
	open map[string]bool
	// toolsets maps the ids of calls to their toolset_name.
	toolsets map[string]string
}

func validateRules(format message.Format, request map[string]gjson.Result) error {
	model := request["model"].Str
	p, _ := profile.Table{}.Lookup(model)
	if n := int(request["max_tokens"].Int()); p.MaxOutput > 0 && n > p.MaxOutput {
		return fmt.Errorf("max_tokens is over %d", p.MaxOutput)
	}
	v := &provider{
		Rules: p.Rules(format, model), format: format, open: map[string]bool{}, toolsets: map[string]string{},
	}
	if err := v.tools(request["tools"].Array()); err != nil {
		return err
	}
	previous := ""
	for i, m := range append(request["messages"].Array(), request["input"].Array()...) {
		fields := m.Map()
		role := fields["role"].Str
		if err := errors.Join(v.order(i, previous, role), v.message(fields)); err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		}
		previous = role
	}
	for id, resumes := range v.open {
		if !resumes {
			return fmt.Errorf("the server call %q has no result", id)
		}
	}
	if media := v.Media; media.MaxImages > 0 && v.images > media.MaxImages ||
		media.Many > 0 && v.images > media.Many && v.longestSide > media.MaxSideOfMany {
		return fmt.Errorf("too many images: %d, with a side of %d pixels", v.images, v.longestSide)
	}
	return nil
}

func (v *provider) order(i int, previous, role string) error {
	switch {
	case v.Alternates && role == previous && (role == "user" || role == "assistant" && v.format != message.Responses):
		return errors.New("roles must alternate")
	case v.Alternates && role == "assistant" && (i == 0 || previous == "system"):
		return errors.New("roles must alternate, starting with the user")
	case v.AnswersResults && role == "user" && previous == "tool":
		return errors.New("a user message cannot follow a result")
	case v.NoDeveloper && role == "developer" && v.format == message.Chat:
		return errors.New(`the role cannot be "developer"`)
	case v.OneSystem && i > 0 && (role == "system" || role == "developer"):
		return errors.New("only the first message can be a system message")
	}
	return nil
}

func (v *provider) message(m map[string]gjson.Result) error {
	for _, name := range v.RefusedFields {
		if m[name].Exists() {
			return fmt.Errorf("the field %q is refused", name)
		}
	}
	if label := m[v.format.LabelField()]; label.Type != gjson.Null && !v.Label.Allows(label.Str) {
		return fmt.Errorf("the name or id %s is malformed", label.Raw)
	}
	if !m["role"].Exists() {
		return v.block("", m)
	}
	var err error
	for _, call := range m["tool_calls"].Array() {
		err = errors.Join(err, v.call(call.Get("id").Str, call.Get("function.name").Str+call.Get("custom.name").Str),
			v.arguments(call.Get("function.arguments")))
	}
	role := m["role"].Str
	if v.format == message.Anthropic && role == "user" && len(v.open) > 0 &&
		m["content"].Get(`#(type!="tool_result")`).Exists() {
		return errors.New("user text follows a server call that has no result")
	}
	return errors.Join(err, v.blocks(role, m["content"]))
}

func (v *provider) call(id, name string) error {
	if !v.CallID.Allows(id) || !v.ToolName.Allows(name) {
		return fmt.Errorf("the id %q or the name %q of a call is malformed", id, name)
	}
	return nil
}

func (v *provider) arguments(arguments gjson.Result) error {
	if v.JSONArguments && arguments.Exists() && !gjson.Valid(arguments.Str) {
		return errors.New("a call's arguments are not JSON")
	}
	return nil
}

func (v *provider) blocks(role string, list gjson.Result) (err error) {
	if list.IsArray() {
		for _, b := range list.Array() {
			err = errors.Join(err, v.block(role, b.Map()))
		}
	}
	return err
}

// block checks a content block or a Responses item.
func (v *provider) block(role string, b map[string]gjson.Result) error {
	switch b["type"].Str {
	case "tool_use":
		v.toolsets[b["id"].Str] = b["toolset_name"].Str
		return v.call(b["id"].Str, b["name"].Str)
	case "function_call", "custom_tool_call":
		return errors.Join(v.call(b["call_id"].Str, b["name"].Str), v.arguments(b["arguments"]))
	case "tool_result":
		if want := v.toolsets[b["tool_use_id"].Str]; want != "" && b["toolset_name"].Str != want {
			return errors.New("a result must repeat its call's toolset_name")
		}
		return v.blocks(role, b["content"])
	case "function_call_output", "custom_tool_call_output":
		if b["output"].Get(`#(type=="` + message.Screenshot + `")`).Exists() {
			return errors.New("only a computer's output can be a screenshot")
		}
		return v.blocks(role, b["output"])
	case "computer_call_output":
		if b["output"].Get("type").Str != message.Screenshot {
			return errors.New("a computer's output must be a screenshot")
		}
		return v.block(role, b["output"].Map())
	case "document":
		return v.blocks(role, b["source"].Get("content"))
	case "image":
		return v.image(role, b["source"].Get("media_type").Str, b["source"].Get("data").Str)
	case "image_url", "input_image", message.Screenshot:
		url := b["image_url"].Str + b["image_url"].Get("url").Str
		if mediaType, data, ok := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,"); ok {
			return v.image(role, mediaType, data)
		}
		return v.image(role, "", "")
	}
	return v.serverPart(b)
}

func (v *provider) serverPart(b map[string]gjson.Result) error {
	for _, pair := range message.ServerPairs {
		switch kind := b["type"].Str; {
		case pair.Format != v.format:
		case strings.HasSuffix(kind, pair.Call) && b[pair.CallID].Str != "":
			v.open[b[pair.CallID].Str] = pair.Resumes
		case strings.HasSuffix(kind, pair.Result) && b[pair.ResultID].Str != "":
			if _, ok := v.open[b[pair.ResultID].Str]; !ok {
				return fmt.Errorf("a %s without its call", kind)
			}
			delete(v.open, b[pair.ResultID].Str)
		}
	}
	return nil
}

// image checks an image. Its data is empty if it is given by a URL or an id.
func (v *provider) image(role, mediaType, data string) error {
	rules := v.Media
	v.images++
	switch {
	case rules.TextOnly || rules.Hosted && role == "assistant":
		return errors.New("an image is not allowed here")
	case data == "" || rules.ImageTypes == nil:
		return nil
	case !slices.Contains(rules.ImageTypes, mediaType) && (rules.ExactType || mediaType != "image/jpg"):
		return fmt.Errorf("an image has the type %q", mediaType)
	case rules.MaxImageBytes > 0 && len(data) > rules.MaxImageBytes:
		return errors.New("an image has too many bytes")
	case strings.HasPrefix(mediaType, "image/hei"):
		return nil
	}
	file, err := base64.StdEncoding.DecodeString(data)
	if err != nil || strings.ContainsAny(data, "\r\n") {
		return errors.New("an image is not plain base64")
	}
	picture, kind, err := image.Decode(bytes.NewReader(file))
	if err != nil || rules.ExactType && mediaType != "image/"+kind {
		return errors.New("an image cannot be read as the type that it is labelled with")
	}
	side := max(picture.Bounds().Dx(), picture.Bounds().Dy())
	v.longestSide = max(v.longestSide, side)
	if rules.MaxSide > 0 && side > rules.MaxSide {
		return fmt.Errorf("an image has a side of %d pixels", side)
	}
	return nil
}

func (v *provider) tools(tools []gjson.Result) error {
	seen := map[string]bool{}
	for _, t := range tools {
		if t.Get("function").IsObject() {
			t = t.Get("function")
		}
		name := t.Get("name").Str
		if name != "" && (seen[name] || !v.ToolName.Allows(name)) {
			return fmt.Errorf("the tool's name %q is malformed or used before", name)
		}
		seen[name] = true
		schema := t.Get("input_schema").Raw + strings.TrimPrefix(t.Get("parameters").Raw, "{}")
		if strings.HasPrefix(schema, "{") {
			if err := ValidateSchema(schema, v.Schema); err != nil {
				return fmt.Errorf("the tool %q: %w", name, err)
			}
		}
	}
	return nil
}

// ValidateSchema checks the root of a tool's schema, and that each array within it has items.
func ValidateSchema(schema string, rules profile.SchemaRules) error {
	root := gjson.Parse(schema).Map()
	if rules.Checked && root["type"].Str != "object" || rules.NeedsProperties && !root["properties"].IsObject() {
		return errors.New("the schema must be of an object with properties")
	}
	for _, keyword := range rules.NotAtRoot {
		if root[keyword].Exists() {
			return fmt.Errorf("the schema has %s at the top level", keyword)
		}
	}
	for name := range root["properties"].Map() {
		if !rules.Parameter.Allows(name) {
			return fmt.Errorf("the parameter name %q is malformed", name)
		}
	}
	if rules.NeedsItems && lacksItems(gjson.Parse(schema)) {
		return errors.New("the schema has an array without items")
	}
	return nil
}

func lacksItems(value gjson.Result) bool {
	if value.Type != gjson.JSON {
		return false
	}
	lacks := value.Get("type").Str == "array" && !value.Get("items").Exists()
	for _, inner := range value.ForEach {
		lacks = lacks || lacksItems(inner)
	}
	return lacks
}
