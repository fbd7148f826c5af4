package ingest

import (
	"net/http"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/testing/alloctest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// grow returns a body in which a middle part is repeated, up to 256 KiB.
func grow(start, middle, end string, times uint16) []byte {
	return []byte(start + strings.Repeat(middle, min(int(times), (256<<10)/max(len(middle), 1))) + end)
}

func wantSendable(t *testing.T, events []*pb.Event) {
	if _, err := proto.Marshal(&pb.AppendEventsRequest{Events: events}); err != nil {
		t.Fatal(err)
	}
}

func FuzzCloudEvents(f *testing.F) {
	const (
		one, batch = "application/cloudevents+json", "application/cloudevents-batch+json"
		event      = `{"specversion":"1.0","id":"1","source":"s","type":"t","subject":"s"`
	)
	f.Add(one, event+`,"data":[`, "0,", "0]}", uint16(60_000), "")
	f.Add(one, event, `,"a":1`, "}", uint16(40_000), "")
	f.Add(one, event+`,"data":{"to":"qa"`, `,"a":1`, "}}", uint16(40_000), "")
	f.Add(batch, "[", event+"},", event+"}]", uint16(3000), "")
	f.Add("application/json", `{"to":"qa"}`, " ", "", uint16(1), `"a%20\"b"`)
	f.Fuzz(func(t *testing.T, contentType, start, middle, end string, times uint16, subject string) {
		r := &http.Request{Header: http.Header{"Content-Type": {contentType}}}
		if subject != "" {
			for name, value := range map[string]string{"specversion": "1.0", "id": "1", "source": "s", "type": "t", "subject": subject} {
				r.Header.Set("ce-"+name, value)
			}
		}
		body := grow(start, middle, end, times)
		var events []*pb.Event
		// Most of this is garbage that the SDK leaves for each event of a batch.
		alloctest.Bound(t, len(body)+len(subject)+len(contentType), 100, func() { events, _ = readCloudEvents(r, body) })
		wantSendable(t, events)
	})
}

func FuzzGitHub(f *testing.F) {
	const start = `{"action":"completed","repository":{"id":1,"full_name":"a/b"},`
	f.Add("workflow_run", start+`"workflow_run":{"id":1,"name":"CI","pull_requests":[`, "{},", "{}]}}", uint16(60_000))
	f.Add("issues", start+`"issue":{"number":1,"title":"`, `\u00e9`, `"}}`, uint16(1000))
	f.Add("pull_request", "payload=%7B%7D", "+", "", uint16(60_000))
	f.Fuzz(func(t *testing.T, kind, start, middle, end string, times uint16) {
		r := &http.Request{Header: http.Header{"X-Github-Event": {kind}, "X-Github-Delivery": {"1"}}}
		body := grow(start, middle, end, times)
		var events []*pb.Event
		alloctest.Bound(t, len(body), 24, func() { events, _ = new(payload).read(r, body) })
		wantSendable(t, events)
	})
}
