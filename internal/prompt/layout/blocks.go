package layout

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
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
	case p.JSON != "" && e.Format == r.Format && p.Type != message.Screenshot:
		return p.JSON
	case p.Kind == message.Text:
		return r.text(p.Quoted)
	case p.Kind == message.Image:
		converted = r.image(p)
	case p.Kind == message.File:
		converted = r.file(p)
	}
	if converted == "" {
		return r.standInBlock(e, p)
	}
	return converted
}

// standInBlock returns a text block that stands in for a part which the format cannot carry.
func (r *renderer) standInBlock(e *transcript.Entry, p *message.Part) string {
	return r.text(message.Quote(r.standInText(e, p)))
}

// standInText returns the text that such a part holds. If it holds none, a note tells the caller
// that it is left out, and the returned text tells the model.
func (r *renderer) standInText(e *transcript.Entry, p *message.Part) string {
	if text := p.WrappedText(); text != "" {
		r.note(e, fmt.Sprintf(wrappedNote, p.Type))
		if e.Body.Role == message.Assistant && p.Type != "audio" {
			return framedResult(p, text)
		}
		return text
	}
	r.note(e, fmt.Sprintf("content of type %.40q is left out: the format %s cannot carry it here", p.Type, r.Format))
	return fmt.Sprintf("[content of type %.40q was left out]", p.Type)
}

const wrappedNote = "content of type %.40q is sent as its text: the provider cannot take it here"

// framedResult frames what a provider's tool returned, so that it does not pass for the assistant's own words.
func framedResult(p *message.Part, text string) string {
	kind := html.EscapeString(fmt.Sprintf("%.64s", p.Type))
	return `<tool-result type="` + kind + "\">\n" + message.Defuse(text) + "\n</tool-result>"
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
			if e.Format != message.Chat || r.Format != message.Chat || !r.rules.OwnFields { // or else its field is kept
				r.note(e, foreignThinking)
			}
		default:
			texts = append(texts, r.standInText(e, p))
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
		return anthropicMedia("image", p, anthropicImages)
	}
}

func (r *renderer) file(p *message.Part) string {
	fields := ""
	switch {
	case r.Format == message.Anthropic:
		return anthropicMedia("document", p, []string{"application/pdf"})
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

// anthropicImages lists the media types that the format can express.
var anthropicImages = []string{"image/jpeg", "image/png", "image/gif", "image/webp"}

func anthropicTakes(p *message.Part, mediaTypes []string) bool {
	return p.Data != "" && slices.Contains(mediaTypes, p.MediaType) || strings.HasPrefix(p.URL, "http")
}

func anthropicMedia(kind string, p *message.Part, mediaTypes []string) string {
	switch {
	case !anthropicTakes(p, mediaTypes):
		return ""
	case p.Data != "":
		return `{"type":"` + kind + `","source":{"type":"base64","media_type":"` + p.MediaType +
			`","data":` + message.Quote(p.Data) + `}}`
	}
	return `{"type":"` + kind + `","source":{"type":"url","url":` + message.Quote(p.URL) + `}}`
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
			blocks = append(append(blocks, r.block(e, p)), r.documentImages(e, p)...)
		}
	}
	return blocks
}

// documentImages returns the images of a document that is sent as its text.
func (r *renderer) documentImages(e *transcript.Entry, p *message.Part) []string {
	if e.Format == r.Format {
		return nil
	}
	var images []string
	for _, block := range p.DocumentBlocks() {
		if block.Kind == message.Image {
			images = append(images, r.block(e, &block))
		}
	}
	return images
}

// media returns the blocks of a result that its plain text does not hold.
func (r *renderer) media(e *transcript.Entry, result *message.Part) []string {
	var blocks []string
	for i := range result.Content {
		switch p := &result.Content[i]; {
		case p.Kind == message.Text:
		case p.WrappedText() == "":
			blocks = append(blocks, r.block(e, p))
		default:
			r.note(e, fmt.Sprintf(wrappedNote, p.Type))
			blocks = append(blocks, r.documentImages(e, p)...)
		}
	}
	return blocks
}

// content returns blocks as the content of a message in one of OpenAI's formats. A lone text is a plain string, which
// every compatible server takes.
func (r *renderer) content(blocks []string) string {
	if len(blocks) == 1 {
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
	if r.Format == message.Anthropic {
		return listWithin(`{"role":"user","content":`, blocks, "}")
	}
	return r.message("user", r.content(blocks))
}

// listWithin returns a JSON list between two texts. It makes one copy fewer than message.List would.
func listWithin(before string, values []string, after string) string {
	return before + "[" + strings.Join(values, ",") + "]" + after
}

func (r *renderer) message(role, content string) string {
	if r.Format == message.Responses { // the API can do without the type, but its SDKs cannot
		return `{"type":"message","role":"` + role + `","content":` + content + `}`
	}
	return `{"role":"` + role + `","content":` + content + `}`
}

// callID returns an id as the provider accepts it: unchanged, or else replaced by its hash.
func (r *renderer) callID(id string) string {
	rule := r.rules.CallID
	if rule.Allows(id) {
		return id
	}
	digest := sha256.Sum256([]byte(id))
	if hashed := fmt.Sprintf("call_%x", digest[:12]); rule.Allows(hashed) {
		return hashed
	}
	return base32.StdEncoding.EncodeToString(digest[:])[:rule.Max]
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
