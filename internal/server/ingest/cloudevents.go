package ingest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/server/httpcall"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/eventfile"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// CloudEvents returns the handler of CloudEvents in binary, structured or batch mode.
func CloudEvents(log Append, count func(Refusal)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, ok := readBody(w, r.Body, r.ContentLength, count)
		if !ok {
			return
		}
		events, err := readCloudEvents(r, body)
		if err != nil {
			httpcall.Fail(w, err)
			return
		}
		log.serve(w, r, events)
	})
}

func readCloudEvents(r *http.Request, body []byte) ([]*pb.Event, error) {
	body, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	if err != nil {
		return nil, invalid("body", err)
	}
	message := cehttp.NewMessage(decodeHeaders(r.Header), io.NopCloser(bytes.NewReader(body)))
	switch message.ReadEncoding() {
	case binding.EncodingBatch:
		return readBatch(body)
	case binding.EncodingUnknown:
		return nil, fault.Invalid("Content-Type", "is %.80q and there is no header \"ce-specversion: 1.0\": send %s, %s, or ce-* headers",
			r.Header.Get("Content-Type"), event.ApplicationCloudEventsJSON, event.ApplicationCloudEventsBatchJSON)
	}
	in, err := binding.ToEvent(r.Context(), message)
	if err != nil {
		return nil, invalid("event", err)
	}
	e, err := fromCloudEvent(in)
	if err != nil {
		return nil, invalid("event", err)
	}
	return []*pb.Event{e}, nil
}

// decodeHeaders undoes the percent-encoding that the HTTP binding asks for. The
// Go SDK neither applies nor undoes it, so a stray "%" stands for itself.
func decodeHeaders(header http.Header) http.Header {
	header = header.Clone()
	for name, values := range header {
		if text, err := url.PathUnescape(values[0]); err == nil && strings.HasPrefix(name, "Ce-") && utf8.ValidString(text) {
			values[0] = text
		}
	}
	return header
}

func readBatch(body []byte) (events []*pb.Event, err error) {
	if err := json.Unmarshal(body, new(json.RawMessage)); err != nil {
		return nil, invalid("body", err)
	}
	batch := gjson.ParseBytes(body)
	if !batch.IsArray() {
		return nil, fault.Invalid("body", "is not a JSON array; send one event as %s", event.ApplicationCloudEventsJSON)
	}
	for _, raw := range batch.ForEach {
		if len(events) == store.MaxBatch {
			return nil, fault.Invalid("body", "holds over %d events, the limit of a batch", store.MaxBatch)
		}
		var in event.Event
		var e *pb.Event
		if err = json.Unmarshal([]byte(raw.Raw), &in); err == nil {
			e, err = fromCloudEvent(&in)
		}
		if err != nil {
			return nil, invalid(fmt.Sprintf("events[%d]", len(events)), err)
		}
		events = append(events, e)
	}
	return events, nil
}

func fromCloudEvent(in *event.Event) (*pb.Event, error) {
	if err := in.Validate(); err != nil {
		return nil, err
	}
	e := &pb.Event{IdempotencyKey: fit(fmt.Sprintf("cloudevent:%s %s", strings.ReplaceAll(in.Source(), " ", "%20"), in.ID()))}
	if err := readData(in, e); err != nil {
		return nil, err
	}
	e.Story, e.Label = cmp.Or(e.Story, in.Subject()), cmp.Or(e.Label, in.Type())
	if e.Story == "" {
		return nil, errors.New(`names no story: set its subject, or "story" in data of type application/json`)
	}
	if !utf8.ValidString(strings.Join([]string{e.IdempotencyKey, e.Story, e.FromStage, e.ToStage, e.Label, e.Project, e.Note, e.Session}, " ")) {
		return nil, errors.New("has text that is not valid UTF-8")
	}
	if at := in.Time(); !at.IsZero() {
		e.Time = timestamppb.New(at)
	}
	return e, nil
}

// readData takes from the data what it says of a story. The rest is the sender's own business.
func readData(in *event.Event, e *pb.Event) error {
	media, _, _ := mime.ParseMediaType(cmp.Or(in.DataContentType(), event.ApplicationJSON))
	switch {
	case len(in.Data()) == 0:
		return nil
	case media == event.TextPlain:
		e.Note = string(in.Data())
		return nil
	case media == "application/x-www-form-urlencoded": // curl's default, whatever it sends
		return errors.New("has data that is marked as a form: set Content-Type to application/json or text/plain")
	case !strings.HasSuffix(media, "/json") && !strings.HasSuffix(media, "+json"):
		return nil
	}
	if err := json.Unmarshal(in.Data(), new(json.RawMessage)); err != nil {
		return fmt.Errorf("data: %w", err)
	}
	data := gjson.ParseBytes(in.Data())
	if data.Type == gjson.String {
		e.Note = data.Str
	}
	fields := map[string]*string{
		"story": &e.Story, "from": &e.FromStage, "to": &e.ToStage, "event": &e.Label, "project": &e.Project, "note": &e.Note, "session": &e.Session,
	}
	for key, value := range data.ForEach {
		switch into := fields[eventfile.FieldName(strings.ToLower(strings.TrimSpace(key.Str)))]; {
		case into == nil || value.String() == "":
		case value.Type != gjson.String && value.Type != gjson.Number:
			return fmt.Errorf("data.%s is %.40s: write text or a number", key.Str, value.Raw)
		case *into != "" && *into != value.String():
			return fmt.Errorf("data.%s gives a field a second value: keep one", key.Str)
		default:
			*into = value.String()
		}
	}
	return nil
}
