package layout

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// text returns a text block of a JSON string literal.
func (r *renderer) text(quoted string) string {
	if r.Format == message.Responses {
		return `{"type":"input_text","text":` + quoted + `}`
	}
	return `{"type":"text","text":` + quoted + `}`
}

// block returns a text, image, file or opaque part as a content block.
func (r *renderer) block(e *transcript.Entry, p *message.Part) string {
	converted := ""
	switch {
	case p.JSON != "" && e.Format == r.Format:
		return p.JSON
	case p.Kind == message.Text:
		return r.text(p.Quoted)
	case p.Kind == message.Image:
		converted = r.image(p)
	case p.Kind == message.File:
		converted = r.file(p)
	}
	if converted == "" {
		return r.omissionBlock(e, p)
	}
	return converted
}

// omissionBlock returns a text block that stands in for a part which the format cannot carry.
func (r *renderer) omissionBlock(e *transcript.Entry, p *message.Part) string {
	return r.text(message.Quote(r.omissionText(e, p)))
}

// omissionText tells the caller in a note that a part is left out, and returns the text that tells the model.
func (r *renderer) omissionText(e *transcript.Entry, p *message.Part) string {
	r.note(e, fmt.Sprintf("content of type %.40q is left out: the format %s cannot carry it here", p.Type, r.Format))
	return fmt.Sprintf("[content of type %.40q was left out]", p.Type)
}

// plain returns an entry's text, for a place that can hold nothing else.
func (r *renderer) plain(e *transcript.Entry) string {
	var texts []string
	for p := range e.Parts() {
		switch {
		case p.Blank || p.Kind == message.Call:
		case p.Kind == message.Text:
			texts = append(texts, p.Text())
		case p.Kind == message.Thinking:
			r.note(e, foreignThinking)
		default:
			texts = append(texts, r.omissionText(e, p))
		}
	}
	return strings.Join(texts, "\n\n")
}

const foreignThinking = "thinking is left out: only the format that it came in can carry it"

func dataURL(p *message.Part) string {
	if p.Data == "" {
		return p.URL
	}
	return "data:" + p.MediaType + ";base64," + p.Data
}

func (r *renderer) image(p *message.Part) string {
	if p.URL == "" && p.Data == "" {
		return ""
	}
	detail := "auto"
	if p.Detail == "low" || p.Detail == "high" {
		detail = p.Detail
	}
	switch r.Format {
	case message.Chat:
		return `{"type":"image_url","image_url":{"url":` + message.Quote(dataURL(p)) + `,"detail":"` + detail + `"}}`
	case message.Responses:
		return `{"type":"input_image","image_url":` + message.Quote(dataURL(p)) + `,"detail":"` + detail + `"}`
	default:
		return anthropicMedia("image", p, "image/jpeg", "image/png", "image/gif", "image/webp")
	}
}

func (r *renderer) file(p *message.Part) string {
	fields := ""
	switch {
	case r.Format == message.Anthropic:
		return anthropicMedia("document", p, "application/pdf")
	case p.Data != "":
		fields = `"filename":` + message.Quote(cmp.Or(p.Name, "document.pdf")) +
			`,"file_data":` + message.Quote(dataURL(p))
	case p.FileID != "":
		fields = `"file_id":` + message.Quote(p.FileID)
	case p.URL != "" && r.Format == message.Responses:
		fields = `"file_url":` + message.Quote(p.URL)
	default:
		return ""
	}
	if r.Format == message.Chat {
		return `{"type":"file","file":{` + fields + `}}`
	}
	return `{"type":"input_file",` + fields + `}`
}

func anthropicMedia(kind string, p *message.Part, mediaTypes ...string) string {
	switch {
	case p.Data != "" && slices.Contains(mediaTypes, p.MediaType):
		return `{"type":"` + kind + `","source":{"type":"base64","media_type":"` + p.MediaType +
			`","data":` + message.Quote(p.Data) + `}}`
	case strings.HasPrefix(p.URL, "http"):
		return `{"type":"` + kind + `","source":{"type":"url","url":` + message.Quote(p.URL) + `}}`
	}
	return ""
}

// userBlocks returns an entry's parts as blocks of a user message, except results that answer a call.
func (r *renderer) userBlocks(e *transcript.Entry) []string {
	var blocks []string
	for p, id := range e.Parts() {
		switch {
		case p.Blank || id != "":
		case p.Kind == message.Result:
			r.note(e, "a tool result that answers no open call is sent as user text")
			call := html.EscapeString(fmt.Sprintf("%.64s", p.ID))
			text := `<tool-result call="` + call + "\" unmatched=\"true\">\n" +
				message.Defuse(message.Plain(p.Content)) + "\n</tool-result>"
			blocks = append(blocks, r.text(message.Quote(text)))
			blocks = append(blocks, r.media(e, p)...)
		default:
			blocks = append(blocks, r.block(e, p))
		}
	}
	return blocks
}

// media returns the blocks of a result that are not text.
func (r *renderer) media(e *transcript.Entry, result *message.Part) []string {
	var blocks []string
	for i := range result.Content {
		if p := &result.Content[i]; p.Kind != message.Text {
			blocks = append(blocks, r.block(e, p))
		}
	}
	return blocks
}

// content returns blocks as a message's content: for OpenAI, a lone text is a plain string, which
// every compatible server takes.
func (r *renderer) content(blocks []string) string {
	if r.Format != message.Anthropic && len(blocks) == 1 {
		quoted, isText := strings.CutPrefix(blocks[0], strings.TrimSuffix(r.text(""), "}"))
		if isText && strings.HasPrefix(quoted, `"`) {
			// Only the closing brace may follow the text, or another field of the block would be lost.
			if text := gjson.Parse(quoted); len(text.Raw) == len(quoted)-1 {
				return text.Raw
			}
		}
	}
	return message.List(blocks)
}

func (r *renderer) userMessage(blocks []string) string {
	return r.message("user", r.content(blocks))
}

func (r *renderer) message(role, content string) string {
	if r.Format == message.Responses { // the API can do without the type, but its SDKs cannot
		return `{"type":"message","role":"` + role + `","content":` + content + `}`
	}
	return `{"role":"` + role + `","content":` + content + `}`
}

// callID returns an id as the format accepts it: unchanged, or else replaced by its hash.
func (r *renderer) callID(id string) string {
	valid := len(id) <= 64
	switch r.Format {
	case message.Chat:
		valid = len(id) <= 40
	case message.Anthropic:
		valid = valid && !strings.ContainsFunc(id, func(c rune) bool {
			return c != '_' && c != '-' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
		})
	case message.Responses:
	}
	if valid {
		return id
	}
	digest := sha256.Sum256([]byte(id))
	return fmt.Sprintf("call_%x", digest[:12])
}

// withID returns a call's or a result's own JSON with the id that it is sent under.
func (r *renderer) withID(p *message.Part, field, id string) string {
	id = r.callID(id)
	if id != p.ID {
		return message.Set(p.JSON, field, message.Quote(id))
	}
	return p.JSON
}

// argumentsString returns a call's arguments as OpenAI takes them: a JSON object inside a string.
func argumentsString(p *message.Part) string {
	if p.Type == "function" || p.Type == "function_call" {
		if strings.HasPrefix(p.Args, `"`) && p.Args != `""` {
			return p.Args
		}
	}
	return message.Quote(argumentsObject(p))
}

// argumentsObject returns a call's arguments as a JSON object. Models do write broken JSON; that,
// and a custom tool's free text, become the object's one field.
func argumentsObject(p *message.Part) string {
	if strings.HasPrefix(p.Args, "{") {
		return p.Args
	}
	text := p.Arguments()
	if strings.TrimSpace(text) == "" {
		return "{}"
	}
	if object, err := message.Object(text); err == nil {
		return object
	}
	return `{"input":` + message.Quote(text) + `}`
}
