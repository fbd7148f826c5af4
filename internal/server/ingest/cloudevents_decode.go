package ingest

import (
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// The CloudEvents SDK reads less than the specification allows. This file brings
// headers and JSON events into the form that the SDK reads correctly.

// maxAttributes bounds the memory for one event. The SDK holds far more for an attribute than its text.
const maxAttributes = 1000

// An HTTP quoted string, and a backslash escape within one (RFC 7230, section 3.2.6).
var (
	quotedString = regexp.MustCompile(`^"((?:[^"\\]|\\.)*)"$`)
	quotedPair   = regexp.MustCompile(`\\(.)`)
)

// decodeHeaders returns a copy of header with each ce-* value decoded as the HTTP
// binding requires: quotes are removed first, and then percent-encoding, once.
// The Go SDK sends values unencoded, so a value with a stray "%" is taken as it is.
func decodeHeaders(header http.Header) http.Header {
	header = header.Clone()
	for name, values := range header {
		if !strings.HasPrefix(name, "Ce-") {
			continue
		}
		if match := quotedString.FindStringSubmatch(values[0]); match != nil && utf8.ValidString(values[0]) {
			values[0] = quotedPair.ReplaceAllString(match[1], "$1")
		}
		if text, err := url.PathUnescape(values[0]); err == nil {
			values[0] = text
		}
	}
	return header
}

// checkHeaders refuses decoded ce-* headers that cannot be an event's attributes.
func checkHeaders(header http.Header) error {
	for name, values := range header {
		switch {
		case name == "Ce-":
			return fault.Invalid("ce-", "is a header without an attribute's name")
		case strings.HasPrefix(name, "Ce-") && !utf8.ValidString(values[0]):
			return fault.Invalid(strings.ToLower(name),
				"is not valid UTF-8 once percent-decoded; write a plain %% as %%25")
		}
	}
	return nil
}

// parseJSONEvent reads one event in the JSON format. raw must be valid JSON.
func parseJSONEvent(raw gjson.Result) (*event.Event, error) {
	if !raw.IsObject() {
		return nil, errors.New("is not a JSON object")
	}
	// How the SDK reads a member depends on the version and the content type, so those go first.
	var members, rest []string
	contentType := strconv.Quote(event.ApplicationJSON)
	for key, value := range raw.ForEach {
		switch {
		case len(members)+len(rest) == maxAttributes:
			return nil, fmt.Errorf("has more than %d attributes", maxAttributes)
		case value.Type == gjson.Null: // the same as a member that is absent
		case key.Str == "data_base64" && value.Type != gjson.String:
			return nil, errors.New("data_base64 is not a string")
		case key.Str == "specversion":
			members = append(members, key.Raw+":"+value.Raw)
		case key.Str == "datacontenttype":
			contentType = contentTypeForSDK(value, raw.Get("data"))
		default:
			rest = append(rest, key.Raw+":"+value.Raw)
		}
	}
	if len(members) == 0 {
		return nil, errors.New("specversion: no specversion")
	}
	members = append(append(members, `"datacontenttype":`+contentType), rest...)
	var in event.Event
	return &in, json.Unmarshal([]byte("{"+strings.Join(members, ",")+"}"), &in)
}

// contentTypeForSDK returns datacontenttype as JSON. Any type that holds JSON
// becomes application/json, since the SDK knows only a few, and only in lower case.
func contentTypeForSDK(contentType, data gjson.Result) string {
	media, _, err := mime.ParseMediaType(contentType.Str)
	switch {
	case contentType.Raw == `""`:
	case err != nil || !isJSON(media):
		return contentType.Raw
	case strings.HasSuffix(media, "+json") && gjson.Valid(data.Str) && gjson.Parse(data.Str).IsObject():
		// The Go SDK sends the data of a +json type as a string that holds the JSON
		// object, against the specification. Under its own type it reads that back.
		return contentType.Raw
	}
	return strconv.Quote(event.ApplicationJSON)
}

// isJSON reports whether a media type, in lower case and without parameters, holds JSON.
func isJSON(media string) bool {
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}
