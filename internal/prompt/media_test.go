package prompt_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/testing/prompttest"
)

func imageBlock(f message.Format, mediaType, data string) string {
	url := message.Quote("data:" + mediaType + ";base64," + data)
	switch f {
	case message.Chat:
		return `{"type":"image_url","image_url":{"url":` + url + `}}`
	case message.Responses:
		return `{"type":"input_image","image_url":` + url + `}`
	default:
		return `{"type":"image","source":{"type":"base64","media_type":"` + mediaType + `","data":` + message.Quote(data) + `}}`
	}
}

// placesFor returns a history for each place where a format can hold an image.
func placesFor(f message.Format, image string) [][]string {
	places := [][]string{{blocks("user", image)}}
	switch f {
	case message.Chat:
		return append(places, []string{call("a"), `{"role":"tool","tool_call_id":"a","content":[` + image + `]}`})
	case message.Responses:
		return append(places, []string{`{"type":"function_call","call_id":"a","name":"f","arguments":"{}"}`,
			`{"type":"function_call_output","call_id":"a","output":[` + image + `]}`},
			[]string{`{"type":"computer_call","call_id":"a","action":{}}`,
				`{"type":"computer_call_output","call_id":"a","output":` + strings.Replace(image, "input_image", "computer_screenshot", 1) + `}`})
	default:
		return append(places, []string{blocks("user", `{"type":"document","source":{"type":"content","content":[`+textBlock("Map")+`,`+image+`]}}`)},
			[]string{blocks("assistant", `{"type":"tool_use","id":"a","name":"f","input":{}}`),
				blocks("user", `{"type":"tool_result","tool_use_id":"a","content":[`+image+`]}`)})
	}
}

func TestABadImageIsMendedOrALineTakesItsPlace(t *testing.T) {
	png, jpeg := prompttest.Image("png", 300, 300, 0), prompttest.Image("jpeg", 8, 8, 0)
	const webp = "UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA=="
	for name, c := range map[string]struct {
		mediaType, data string
		// sent is the data that Claude gets, and that GPT gets unless it takes the image as it is.
		sent     string
		gptTakes bool
	}{
		"good":        {"image/png", png, png, true},
		"webp":        {"image/webp", webp, webp, true},
		"tall":        {"image/png", prompttest.Image("png", 1, 8001, 0), "", true},
		"mislabelled": {"image/png", jpeg, jpeg, true},
		"line breaks": {"image/png", png[:76] + "\n" + png[76:], png, false},
		"twice a URL": {"image/png", "data:image/png;base64," + png, png, false},
		"cut short":   {"image/png", png[:len(png)-40], "", false},
		"not base64":  {"image/jpeg", jpeg[:len(jpeg)-40] + "...[truncated]", "", false},
		"HEIC":        {"image/heic", "AAAAGGZ0eXBoZWlj", "", false},
		"empty":       {"image/png", "", "", false},
	} {
		t.Run(name, func(t *testing.T) {
			for _, from := range message.Formats {
				for _, history := range placesFor(from, imageBlock(from, c.mediaType, c.data)) {
					s := sessionIn(t, from, append([]string{say("user", "go")}, history...)...)
					for _, to := range message.Formats {
						want := c.sent
						if to != message.Anthropic && c.gptTakes {
							want = c.data
						}
						b := s.build(request(to, 0))
						if line := strings.Contains(b.Body, "was left out"); line != (want == "") || !strings.Contains(b.Body, want) ||
							want != c.data && len(b.Notes) == 0 {
							t.Errorf("%s as %s: notes %q, body %s", from, to, b.Notes, b.Body)
						}
					}
				}
			}
		})
	}
}

func TestAnImagesLimitsAreThoseOfTheModel(t *testing.T) {
	image := func(mediaType, data string) string { return imageBlock(message.Chat, mediaType, data) }
	const local = `{"type":"image_url","image_url":{"url":"file:///tmp/a.png"}}`
	heavy := image("image/png", prompttest.Image("png", 1, 1, 5<<20+4))
	for _, c := range []struct {
		model, image string
		sent         bool
	}{
		{"claude-opus-5", heavy, true}, {"us.anthropic.claude-opus-5", heavy, false},
		{"gemini-2.5-pro", image("image/heic", "AAAAGGZ0eXBoZWlj"), true},
		{"gpt-oss-20b", image("image/gif", prompttest.Image("gif", 1, 1, 0)), false},
		{"gpt-5", local, false}, {"qwen3-vl", local, true},
	} {
		b := newSession(t, blocks("user", c.image)).build(requestFor(message.Chat, c.model, 0))
		if strings.Contains(b.Body, c.image) != c.sent || noted(b, "an image is left out") == c.sent {
			t.Errorf("%s: notes %q, body %.300s", c.model, b.Notes, b.Body)
		}
	}
}

func TestLargeImagesMakeWayInBatchesAndTakeTheirThinkingAlong(t *testing.T) {
	s, r := newSession(t, say("user", task)), requestFor(message.Anthropic, "claude-opus-5", 1_000_000)
	wide := imageBlock(message.Anthropic, "image/png", prompttest.Image("png", 2001, 1, 0))
	last, thinking := s.build(r), 0
	for n := 1; n <= 35; n++ {
		id := fmt.Sprint("c", n)
		s.add(message.Anthropic,
			blocks("assistant", `{"type":"thinking","thinking":"","signature":"S"}`, `{"type":"tool_use","id":"`+id+`","name":"f","input":{}}`),
			blocks("user", `{"type":"tool_result","tool_use_id":"`+id+`","content":[`+wide+`]}`))
		b := s.build(r)
		thinking++
		displaced := n == 21 || n == 31
		if displaced {
			thinking = 0
		}
		newest := prompttest.Items(b.Body)[2+2*n]
		if extends(last, b) == displaced || strings.Count(b.Body, "signature") != thinking || !strings.Contains(newest, wide) {
			t.Fatalf("with %d images: %s", n, b.Body)
		}
		last = b
	}
}

func TestARestatedTaskKeepsTheImagesOfItsDocuments(t *testing.T) {
	png := prompttest.Image("png", 3, 3, 0)
	document := `{"type":"document","source":{"type":"content","content":[` + textBlock("Map") + `,` + imageBlock(message.Anthropic, "image/png", png) + `]}}`
	eachFormat(t, func(t *testing.T, r prompt.Request) {
		s := sessionIn(t, message.Anthropic, blocks("user", document, textBlock(task)))
		s.add(message.Chat, rounds("a", 30)...)
		r.KeepTokens = 1
		if !s.compact(r.Target) || s.window.Task == nil || strings.Count(s.build(r).Body, png) != 1 {
			t.Errorf("got %s", s.build(r).Body)
		}
	})
}
