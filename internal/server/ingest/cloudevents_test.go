package ingest_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/client"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/protocol"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"github.com/sledmesh/sledmesh/internal/server/access"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const cloudEvents = "/v1/cloudevents"

func cloudEvent(t *testing.T, source, id, subject string) event.Event {
	e := event.New()
	e.SetSource(source)
	e.SetID(id)
	e.SetSubject(subject)
	e.SetType("Built")
	e.SetTime(time.Date(2026, 3, 2, 9, 14, 7, 0, time.UTC))
	if err := e.SetData(event.ApplicationJSON, map[string]any{"project": "web", "from": "coding", "to_stage": "qa", "other": []int{1}}); err != nil {
		t.Fatal(err)
	}
	return e
}

func sendBatch(t *testing.T, url string, status int, text string, events ...event.Event) {
	t.Helper()
	req, err := cehttp.NewHTTPRequestFromEvents(t.Context(), url, events)
	if err != nil {
		t.Fatal(err)
	}
	check(t, req, status, text)
}

func TestTheSDKsThreeModesGiveOneEventEvenAcrossARestart(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	var events []event.Event
	var want []string
	for _, mode := range []string{"binary", "structured", "batch"} {
		events = append(events, cloudEvent(t, "https://ci.example/a%20b", mode, mode+" 100%"))
		want = append(want, "2026-03-02T09:14:07Z a web/"+mode+" 100%: coding -> qa (Built)")
	}
	for round := range 3 { // each event in each mode
		url := "http://" + n.HTTPAddress + cloudEvents
		sender, err := client.NewHTTP(cehttp.WithTarget(url))
		if err != nil {
			t.Fatal(err)
		}
		if result := sender.Send(binding.WithForceBinary(t.Context()), events[round]); !protocol.IsACK(result) {
			t.Fatal(result)
		}
		if result := sender.Send(binding.WithForceStructured(t.Context()), events[(round+1)%3]); !protocol.IsACK(result) {
			t.Fatal(result)
		}
		sendBatch(t, url, http.StatusOK, `"results"`, events[(round+2)%3])
		n.Stop()
		n.Start()
	}
	wantNew(t, n, want...)
}

func TestSourceAndIDTellEventsApartAtAnyLength(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	long := strings.Repeat("é", 300)
	var events []event.Event
	var want []string
	for i, key := range [][2]string{{"/s", long + "1"}, {"/s", long + "2"}, {"/" + long, "1"}, {"/" + long, "2"}, {"/s?a b", "c"}, {"/s?a", "b c"}, {"/t", "b c"}} {
		events = append(events, cloudEvent(t, key[0], key[1], fmt.Sprint(i)))
		want = append(want, fmt.Sprintf("a web/%d: coding -> qa (Built)", i))
	}
	url := "http://" + n.HTTPAddress + cloudEvents
	sendBatch(t, url, http.StatusOK, "", events...)
	sendBatch(t, url, http.StatusOK, "", events...)
	sendBatch(t, url, http.StatusConflict, "another event", cloudEvent(t, "/t", "b c", "other"))
	wantNew(t, n, want...)
}

func TestNamingASledMakesARetryThroughAnotherNodeAddNothing(t *testing.T) {
	cluster := nodetest.New(t, "a", "b")
	for _, name := range []string{"a", "b"} {
		sendBatch(t, "http://"+cluster.Node(name).HTTPAddress+cloudEvents+"?sled=b", http.StatusOK, "", cloudEvent(t, "/s", "1", "x"))
	}
	cluster.Converge()
	wantNew(t, cluster.Node("a"), "b web/x: coding -> qa (Built)")
}

func TestCloudEventsAsOtherSendersWriteThem(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	for i, c := range []struct{ subject, media, data, want string }{
		{"caf%C3%A9%201", "", "", "a café 1: (t)"},
		{`"two words"`, "", "", "a two words: (t)"},
		{`"say \"hi\" \\ caf%c3%a9"`, "", "", `a say "hi" \ café: (t)`},
		{"%22kept%22", "", "", `a "kept": (t)`},
		{`"a" and "b"`, "", "", `a "a" and "b": (t)`},
		{"once%2541", "", "", "a once%41: (t)"},
		{"s", "Application/JSON", `{"to":"qa"}`, "a s: -> qa (t)"},
		{"s", "text/plain; charset=utf-8", "all green", "a s: (t): all green"},
		{"s", "application/json", `"all green"`, "a s: (t): all green"},
		{"s", "application/octet-stream", "\x00\xff", "a s: (t)"},
		{"s", "application/vnd.x+json", "\ufeff" + `{"Story": 42, "event": "Done", "note": null}`, "a 42: (Done)"},
	} {
		post(t, n, cloudEvents, c.data, http.StatusOK, "",
			"ce-specversion", "1.0", "ce-source", "/s", "ce-type", "t", "ce-id", fmt.Sprint(i), "ce-subject", c.subject, "Content-Type", c.media)
		wantNew(t, n, c.want)
	}
	post(t, n, cloudEvents, "[]", http.StatusNoContent, "", "Content-Type", event.ApplicationCloudEventsBatchJSON+"; charset=UTF-8")
}

func TestEveryHeaderIsUnquotedAndMustDecodeToUTF8(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	headers := []string{
		"ce-specversion", `"1.0"`, "ce-source", `"/s"`, "ce-type", `"t"`, "ce-id", `"1"`, "ce-subject", `"s"`,
		"ce-time", `"2026-03-02T09:14:07Z"`,
	}
	for _, name := range []string{"ce-subject", "ce-id", "ce-type", "ce-source", "ce-extension"} {
		for _, value := range []string{"x%C0%AF", `"%ff"`, "%ED%A0%80", "x%E2%82", "\xff"} {
			post(t, n, cloudEvents, "", http.StatusBadRequest, name+": is not valid UTF-8", append(headers, name, value)...)
		}
	}
	post(t, n, cloudEvents, "", http.StatusBadRequest, "without an attribute", append(headers, "ce-", "x")...)
	wantNew(t, n)
	post(t, n, cloudEvents, "", http.StatusOK, "", headers...)
	post(t, n, cloudEvents, "", http.StatusOK, "", append(headers, "ce-id", "1")...) // the same event
	wantNew(t, n, "2026-03-02T09:14:07Z a s: (t)")
}

func TestAJSONEventIsReadInAnyModeAndOrderOfMembers(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	const moved, bare = "a s: -> qa (t)", "a s: (t)"
	id := 0
	for _, c := range []struct{ members, want string }{
		{`"datacontenttype":"application/vnd.build+json","data":{"to":"qa"}`, moved},
		{`"data":{"to":"qa"},"datacontenttype":"APPLICATION/Problem+JSON; charset=utf-8"`, moved},
		{`"datacontenttype":"Text/Json","data":{"to":"qa"}`, moved},
		{`"datacontenttype":"model/json","data":{"to":"qa"}`, moved},
		{`"datacontenttype":"application/x+json","data":"green"`, bare + ": green"},
		{`"datacontenttype":"application/x+json","data_base64":"eyJ0byI6InFhIn0="`, moved},
		{`"datacontenttype":"application/json","data":"{\"to\":\"qa\"}"`, bare + `: {"to":"qa"}`},
		{`"datacontenttype":"Text/Plain","data":"green"`, bare + ": green"},
		{`"data_base64":"Pz8\/","datacontenttype":"text/plain"`, bare + ": ???"},
		{`"datacontenttype":null,"data":{"to":"qa"}`, moved},
		{`"data":{"to":"qa"},"data_base64":null,"time":null,"dataschema":null,"trace":null`, moved},
		{`"datacontenttype":"application/xml","data":null`, bare},
	} {
		for _, layout := range []string{`{%s,%s}`, `{%[2]s,%[1]s}`, `[{%s,%s}]`} {
			id++
			required := fmt.Sprintf(`"specversion":"1.0","source":"/s","type":"t","subject":"s","id":"%d"`, id)
			media := "Application/CloudEvents+JSON"
			if layout[0] == '[' {
				media = event.ApplicationCloudEventsBatchJSON
			}
			post(t, n, cloudEvents, fmt.Sprintf(layout, required, c.members), http.StatusOK, "", "Content-Type", media)
			wantNew(t, n, c.want)
		}
	}
}

func TestTheGoSDKsDataOfASuffixedTypeIsRead(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	e := cloudEvent(t, "/s", "1", "s")
	if err := e.SetData("application/vnd.build+json", map[string]string{"to": "qa"}); err != nil {
		t.Fatal(err)
	}
	sendBatch(t, "http://"+n.HTTPAddress+cloudEvents, http.StatusOK, "", e)
	wantNew(t, n, "a s: -> qa (Built)")
}

func TestABadCloudEventIsRefusedWithItsCauseAndLogsNothing(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	const one, batch = event.ApplicationCloudEventsJSON, event.ApplicationCloudEventsBatchJSON
	with := func(more string) string { return `{"specversion":"1.0","source":"/s","type":"t","id":"1"` + more + `}` }
	good := with(`,"subject":"s"`)
	for _, c := range []struct{ media, body, want string }{
		{"application/json", good, "ce-specversion"},
		{one, "", "unexpected end"},
		{one, good[:20], "unexpected end"},
		{one, "null", "event"},
		{one, "[" + good + "]", "event"},
		{one, with(""), "names no story"},
		{one, `{"specversion":"1.0","source":"/s","type":"t","subject":"s"}`, "id"},
		{one, strings.Replace(good, "1.0", "7", 1), "specversion"},
		{one, with(`,"subject":"s","time":"noon"`), "noon"},
		{one, with(`,"subject":"` + "\xff" + `"`), "UTF-8"},
		{one, with(`,"data":{"story":["a"]}`), "data.story"},
		{one, with(`,"data":{"story":"s","to":"a","to_stage":"b"}`), "second value"},
		{one, with(`,"subject":"` + strings.Repeat("s", 257) + `"`), "the limit is 256"},
		{one, with(`,"subject":"s","datacontenttype":"application/json","data_base64":"ew=="`), "data: unexpected end"},
		{one, with(`,"subject":"s","data_base64":1`), "data_base64 is not a string"},
		{one, with(`,"subject":"s","datacontenttype":"a json"`), "datacontenttype"},
		{one, strings.Replace(good, `"1.0"`, "null", 1), "no specversion"},
		{one, strings.Replace(good, `"1"`, "null", 1), "id"},
		{batch, good, "not a JSON array"},
		{batch, "[" + good + "] x", "after top-level value"},
		{batch, "[" + good + ",null]", "events[1]"},
		{batch, "[" + good + "," + with("") + "]", "events[1]: names no story"},
		{batch, "[" + strings.Repeat(good+",", 10_000) + good + "]", "over 10000"},
	} {
		post(t, n, cloudEvents, c.body, http.StatusBadRequest, c.want, "Content-Type", c.media)
	}
	post(t, n, cloudEvents, strings.Repeat(" ", 25<<20+1), http.StatusRequestEntityTooLarge, "25 MiB", "Content-Type", one, "Expect", "100-continue")
	wantNew(t, n)
}

func TestACloudEventNeedsATokenForItsSledAndAWebhookNone(t *testing.T) {
	n := withSecret(t)
	token := func(role pb.TokenRole, sleds ...string) string {
		made, err := access.Create(n.Roster, &pb.CreateTokenRequest{Role: role, Sleds: sleds}, n.Now())
		if err != nil {
			t.Fatal(err)
		}
		return "Bearer " + made.GetSecret()
	}
	token(pb.TokenRole_TOKEN_ROLE_ADMIN)
	for authorization, status := range map[string]int{
		"":                                  http.StatusUnauthorized,
		token(pb.TokenRole_TOKEN_ROLE_READ): http.StatusForbidden,
		token(pb.TokenRole_TOKEN_ROLE_WRITE, "b"): http.StatusForbidden,
		token(pb.TokenRole_TOKEN_ROLE_WRITE, "a"): http.StatusOK,
	} {
		post(t, n, cloudEvents+"?sled=a", "", status, "", "Authorization", authorization,
			"ce-specversion", "1.0", "ce-source", "/s", "ce-type", "t", "ce-id", "1", "ce-subject", "s")
	}
	deliver(t, n, "issues", "1", opened, http.StatusOK, `"results"`)
}
