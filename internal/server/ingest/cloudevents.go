package ingest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/server/httpcall"
	"github.com/sledmesh/sledmesh/internal/wire/eventfile"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// CloudEvents returns the handler of CloudEvents in binary, structured or batch mode.
func CloudEvents(log Append, count func(Refusal)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, ok := readBody(w, r, r.Body, count)
		if !ok {
			return
		}
		events, err := parse(r, body, readCloudEvents)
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
	case binding.EncodingBinary:
		return readBinary(r.Context(), message)
	case binding.EncodingStructured:
		return readStructured(body)
	case binding.EncodingBatch:
		return readBatch(body)
	}
	return nil, fault.Invalid("Content-Type",
		"is %.80q and there is no header \"ce-specversion: 1.0\": send %s, %s, or ce-* headers",
		r.Header.Get("Content-Type"), event.ApplicationCloudEventsJSON, event.ApplicationCloudEventsBatchJSON)
}

// readBinary reads an event whose attributes are headers and whose data is the body.
func readBinary(ctx context.Context, message *cehttp.Message) ([]*pb.Event, error) {
	if err := checkHeaders(message.Header); err != nil {
		return nil, err
	}
	in, err := binding.ToEvent(ctx, message)
	if err != nil {
		return nil, invalid("event", err)
	}
	e, err := fromCloudEvent(in)
	if err != nil {
		return nil, invalid("event", err)
	}
	return []*pb.Event{e}, nil
}

// readStructured reads a body that is one event as a JSON object.
func readStructured(body []byte) ([]*pb.Event, error) {
	if err := checkJSON(body); err != nil {
		return nil, invalid("event", err)
	}
	e, err := fromJSONEvent(gjson.ParseBytes(body))
	if err != nil {
		return nil, invalid("event", err)
	}
	return []*pb.Event{e}, nil
}

// readBatch reads a body that is a JSON array of events.
func readBatch(body []byte) ([]*pb.Event, error) {
	if err := checkJSON(body); err != nil {
		return nil, invalid("body", err)
	}
	batch := gjson.ParseBytes(body)
	if !batch.IsArray() {
		return nil, fault.Invalid("body", "is not a JSON array; send one event as %s", event.ApplicationCloudEventsJSON)
	}
	var events []*pb.Event
	for _, raw := range batch.ForEach {
		if len(events) == model.MaxBatch {
			return nil, fault.Invalid("body", "holds over %d events, the limit of a batch", model.MaxBatch)
		}
		e, err := fromJSONEvent(raw)
		if err != nil {
			return nil, invalid(fmt.Sprintf("events[%d]", len(events)), err)
		}
		events = append(events, e)
	}
	return events, nil
}

// checkJSON says what is wrong with malformed JSON, which gjson would read without complaint.
func checkJSON(data []byte) error { return json.Unmarshal(data, new(json.RawMessage)) }

func fromJSONEvent(raw gjson.Result) (*pb.Event, error) {
	in, err := parseJSONEvent(raw)
	if err != nil {
		return nil, err
	}
	return fromCloudEvent(in)
}

func fromCloudEvent(in *event.Event) (*pb.Event, error) {
	if err := in.Validate(); err != nil {
		return nil, err
	}
	// A space separates the source from the id in the key, so the source must hold none.
	source := strings.ReplaceAll(in.Source(), " ", "%20")
	e := &pb.Event{IdempotencyKey: fitName("cloudevent:" + source + " " + in.ID())}
	if err := readData(in, e); err != nil {
		return nil, err
	}
	e.Story = cmp.Or(e.Story, in.Subject())
	e.Label = cmp.Or(e.Label, in.Type())
	if e.Story == "" {
		return nil, errors.New(`names no story: set its subject, or "story" in data of type application/json`)
	}
	texts := []string{e.IdempotencyKey, e.Story, e.FromStage, e.ToStage, e.Label, e.Project, e.Note, e.Session}
	if !utf8.ValidString(strings.Join(texts, " ")) {
		return nil, errors.New("has text that is not valid UTF-8")
	}
	if at := in.Time(); !at.IsZero() {
		e.Time = timestamppb.New(at)
	}
	return e, nil
}

// readData copies into e the fields of the event's data that describe a story, and ignores the others.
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
	case !isJSON(media):
		return nil
	}
	if err := checkJSON(in.Data()); err != nil {
		return fmt.Errorf("data: %w", err)
	}
	data := gjson.ParseBytes(in.Data())
	if data.Type == gjson.String {
		e.Note = data.Str
	}
	fields := map[string]*string{
		"story": &e.Story, "from": &e.FromStage, "to": &e.ToStage, "event": &e.Label,
		"project": &e.Project, "note": &e.Note, "session": &e.Session,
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
