package eventfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Record is one event of a file.
type Record struct {
	// Line is where the record begins, from 1.
	Line int
	// Event has none of its output-only fields set.
	Event *pb.Event
	// Sled, Run and Seq say where an exported event came from. Sled is in lower case.
	Sled, Run, Seq string
	// Ignored names the record's fields that mean nothing here.
	Ignored []string
}

// fileNames maps the API's name of a field to the file's, where they differ.
var fileNames = map[string]string{
	"from_stage": "from", "to_stage": "to", "label": "event", "idempotency_key": "id", "time": "at",
	"fromstage": "from", "tostage": "to", "idempotencykey": "id",
}

// FieldName returns what a file calls a field of the Event message.
func FieldName(apiName string) string {
	if name, ok := fileNames[apiName]; ok {
		return name
	}
	return apiName
}

// parseRecord reads a valid JSON object.
func parseRecord(raw []byte) (Record, error) {
	e := &pb.Event{}
	r := Record{Event: e}
	var at string
	fields := map[string]*string{
		"story": &e.Story, "from": &e.FromStage, "to": &e.ToStage, "event": &e.Label, "project": &e.Project,
		"note": &e.Note, "id": &e.IdempotencyKey, "session": &e.Session, "agent": &e.Agent, "at": &at,
		"sled": &r.Sled, "run": &r.Run, "seq": &r.Seq,
		"revision": new(string), "mail_id": new(string), "stage_time": new(string), // the API gives these too
	}
	var err error
	r.Ignored, err = readFields(raw, fields)
	if err != nil {
		return r, err
	}
	if strings.TrimSpace(e.Story) == "" {
		if len(r.Ignored) > 0 {
			return r, fmt.Errorf(`"story" is missing or empty (the record has %.40q)`,
				r.Ignored[:min(len(r.Ignored), 5)])
		}
		return r, errors.New(`"story" is missing or empty`)
	}
	r.Sled = strings.ToLower(strings.TrimSpace(r.Sled))
	e.Time, err = ParseTime(at)
	if err != nil {
		return r, fmt.Errorf(`"at": %w`, err)
	}
	return r, nil
}

// readFields stores each member of a JSON object in the field of its name, and returns the
// names for which there is no field.
func readFields(object []byte, fields map[string]*string) (ignored []string, err error) {
	dec := json.NewDecoder(bytes.NewReader(object))
	dec.UseNumber()
	if _, err := dec.Token(); err != nil {
		return nil, err
	}
	for dec.More() {
		token, err := dec.Token()
		if err != nil {
			return nil, err
		}
		var value any
		if err := dec.Decode(&value); err != nil {
			return nil, err
		}
		key, _ := token.(string)
		name := FieldName(strings.ToLower(strings.TrimSpace(key)))
		into := fields[name]
		if into == nil {
			ignored = append(ignored, key)
			continue
		}
		text, err := scalarText(value)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%q %w", key, err)
		case text == "":
		case *into != "" && *into != text:
			return nil, fmt.Errorf("%q gives a second value for %q: keep one", key, name)
		default:
			*into = text
		}
	}
	return ignored, nil
}

// zeroFraction matches the end of 42.0, which is how data frame libraries write a whole
// number in a column that has gaps.
var zeroFraction = regexp.MustCompile(`\.0+$`)

func scalarText(value any) (string, error) {
	switch v := value.(type) {
	case nil:
		return "", nil
	case string:
		return v, nil
	case json.Number:
		return zeroFraction.ReplaceAllString(v.String(), ""), nil
	case bool:
		return "", fmt.Errorf("is %t: write text or a number", v)
	default:
		return "", errors.New("is a list or an object: write text or a number")
	}
}

// Marshal returns e as a record that Reader can read. It is one line, without a line break.
func Marshal(e *pb.Event) ([]byte, error) {
	var line bytes.Buffer
	enc := json.NewEncoder(&line)
	enc.SetEscapeHTML(false)
	err := enc.Encode(struct {
		Story   string    `json:"story"`
		From    string    `json:"from"`
		To      string    `json:"to"`
		Event   string    `json:"event"`
		At      time.Time `json:"at"`
		Project string    `json:"project,omitempty"`
		Note    string    `json:"note,omitempty"`
		ID      string    `json:"id,omitempty"`
		Session string    `json:"session,omitempty"`
		Agent   string    `json:"agent,omitempty"`
		Sled    string    `json:"sled,omitempty"`
		Run     string    `json:"run,omitempty"`
		Seq     uint64    `json:"seq,omitempty"`
	}{
		e.GetStory(), e.GetFromStage(), e.GetToStage(), e.GetLabel(), e.GetTime().AsTime(),
		e.GetProject(), e.GetNote(), e.GetIdempotencyKey(), e.GetSession(), e.GetAgent(),
		e.GetSled(), e.GetRun(), e.GetSeq(),
	})
	return bytes.TrimSuffix(line.Bytes(), []byte("\n")), err
}
