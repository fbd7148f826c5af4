package layout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// imagesAtOnce is how many large images are left out together. Leaving one out changes the start
// of the request and loses the cache, so that should not happen at every turn.
const imagesAtOnce = 10

// planImages decides how many large images to leave out, oldest first. A provider may take them
// only in a request that has few images.
func (m *mender) planImages() {
	rules := m.rules.Media
	if rules.Many == 0 {
		return
	}
	entries := m.w.Live
	if m.w.Task != nil {
		entries = slices.Concat([]*transcript.Entry{m.w.Task}, entries)
	}
	count, large := 0, 0
	for _, e := range entries {
		earlier, dropped := large, m.largeToDrop
		m.eachImage(e, e.Body.Parts, func(p *message.Part) {
			count++
			if m.isLarge(p) {
				large++
			}
		})
		if over := count - rules.Many; over > 0 {
			m.largeToDrop = min(large, (over+imagesAtOnce-1)/imagesAtOnce*imagesAtOnce)
		}
		// The thinking so far was signed for a request with an image that this message displaces.
		if m.Profile.BindsThinking && min(m.largeToDrop, earlier) > dropped {
			m.w.ThinkingFrom = max(m.w.ThinkingFrom, e.Number)
		}
	}
}

// eachImage calls fn with the images that would be sent if there were no others.
func (m *mender) eachImage(e *transcript.Entry, parts []message.Part, fn func(*message.Part)) {
	for i := range parts {
		switch p := &parts[i]; {
		case p.Kind == message.Image && m.carriesImage(e, p) && m.imageFault(e, p) == "":
			fn(p)
		case p.Kind == message.Result && e != m.w.Task: // a task is restated without its results
			m.eachImage(e, p.Content, fn)
		case p.Kind == message.Opaque:
			m.eachImage(e, p.DocumentBlocks(), fn)
		}
	}
}

func (m *mender) isLarge(p *message.Part) bool {
	if p.Data == "" {
		return false
	}
	picture := p.Picture()
	return max(picture.Width, picture.Height) > m.rules.Media.MaxSideOfMany
}

// carriesImage reports whether the renderer would send an image, and not a line in its place.
func (m *mender) carriesImage(e *transcript.Entry, p *message.Part) bool {
	switch {
	case e.Format == m.Format:
		return e.Body.Role != message.System || m.Format != message.Anthropic
	case e.Body.Role != message.User:
		return false
	case m.Format == message.Anthropic:
		return anthropicTakes(p, anthropicImages)
	}
	return p.URL != "" || p.Data != ""
}

// image returns an image's new JSON and true, if it must be labelled anew or left out.
func (m *mender) image(e *transcript.Entry, p *message.Part) (string, bool) {
	if !m.carriesImage(e, p) {
		return "", false
	}
	rules := m.rules.Media
	fault := m.imageFault(e, p)
	if fault == "" && m.largeToDrop > 0 && m.isLarge(p) {
		m.largeToDrop--
		fault = fmt.Sprintf("a side is over %d pixels, the limit when there are more than %d images",
			rules.MaxSideOfMany, rules.Many)
	}
	if fault != "" {
		m.note(e, "an image is left out: "+fault)
		return ownText(e, "[An image was left out: "+fault+".]"), true
	}
	if p.Data == "" || rules.ImageTypes == nil {
		return "", false
	}
	picture := p.Picture()
	kind := cmp.Or(picture.Type, p.MediaType)
	labelled := p.MediaType == kind ||
		!rules.ExactType && (p.MediaType == "image/jpg" || slices.Contains(rules.ImageTypes, p.MediaType))
	if labelled && !picture.Untidy {
		return "", false
	}
	m.note(e, "an image is sent as plain base64, with the media type that its data has")
	return withImageData(p, kind), true
}

func withImageData(p *message.Part, mediaType string) string {
	if p.Type == "image" {
		return message.Set(p.JSON, "source",
			`{"type":"base64","media_type":"`+mediaType+`","data":`+message.Quote(p.Base64())+`}`)
	}
	path := "image_url"
	if p.Field(path).IsObject() {
		path += ".url"
	}
	return message.Set(p.JSON, path, message.Quote("data:"+mediaType+";base64,"+p.Base64()))
}

// imageFault says why the provider refuses an image, or returns "".
func (m *mender) imageFault(e *transcript.Entry, p *message.Part) string {
	rules := m.rules.Media
	switch {
	case rules.TextOnly:
		return "the model takes only text"
	case rules.ImageTypes == nil:
		return ""
	case rules.Hosted && e.Body.Role == message.Assistant,
		rules.Hosted && e.Body.Role == message.System && m.Format == message.Chat:
		return "only a user or a tool can send one"
	case p.Data != "":
		return m.dataFault(p)
	case p.URL == "" && p.FileID == "" && p.Field("source.file_id").Str == "":
		return "it has no data"
	case strings.HasPrefix(p.URL, "data:") && (rules.Hosted || p.Type != "image"),
		rules.Hosted && p.URL != "" && !strings.HasPrefix(strings.ToLower(p.URL), "http"):
		return "the provider cannot fetch its URL"
	}
	return ""
}

func (m *mender) dataFault(p *message.Part) string {
	rules := m.rules.Media
	if rules.MaxImageBytes > 0 && len(p.Data) > rules.MaxImageBytes {
		return fmt.Sprintf("its base64 is over %d bytes", rules.MaxImageBytes)
	}
	picture := p.Picture()
	// Picture knows only the types that Anthropic takes. Any other is taken on trust.
	trusted := slices.Contains(rules.ImageTypes, p.MediaType) && !slices.Contains(anthropicImages, p.MediaType)
	switch {
	case picture.Damaged:
		return "its data is damaged or cut short"
	case picture.Type == "" && !trusted:
		return "its type is not one of " + strings.ReplaceAll(strings.Join(rules.ImageTypes, ", "), "image/", "")
	case rules.MaxSide > 0 && max(picture.Width, picture.Height) > rules.MaxSide:
		return fmt.Sprintf("a side is over %d pixels", rules.MaxSide)
	}
	return ""
}

// file returns a file's JSON, or text in its place if the provider refuses its type.
func (m *mender) file(e *transcript.Entry, p *message.Part) string {
	types := m.rules.Media.FileTypes
	converted := e.Format != m.Format && (m.Format == message.Anthropic || e.Body.Role != message.User)
	if converted || types == nil || p.Data == "" || slices.Contains(types, p.MediaType) {
		return p.JSON
	}
	return ownText(e, m.standInText(e, p))
}
