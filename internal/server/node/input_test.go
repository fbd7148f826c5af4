package node_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestBadInputNamesItsFieldAndChangesNothing(t *testing.T) {
	t.Parallel()
	c, ctx := nodetest.New(t), t.Context()
	n, foreign := c.Alone("alpha"), c.Alone("foreign")
	n.Log("a")
	others, foreigns := told(t, n, &ask{Session: "other"}, "a").GetCursor(), told(t, foreign, &ask{Session: "s"}).GetCursor()
	before := string(n.Peers.Beacon())

	errOf := func(_ any, err error) error { return err }
	send := func(req *pb.AppendEventsRequest) error { return errOf(n.EventClient.AppendEvents(ctx, req)) }
	event := func(e *pb.Event) error { return send(&pb.AppendEventsRequest{Events: []*pb.Event{{Story: "good"}, e}}) }
	context := func(req *ask) error { return errOf(n.SessionClient.AssemblePromptContext(ctx, req)) }
	update := func(settings *pb.SessionSettings, mask ...string) error {
		return errOf(n.SessionClient.UpdateSession(ctx, &pb.UpdateSessionRequest{Session: "s", Settings: settings, UpdateMask: &fieldmaskpb.FieldMask{Paths: mask}}))
	}
	long, one := strings.Repeat("x", 257), []*pb.Event{{Story: "s"}}
	for _, c := range []struct {
		field string
		err   error
	}{
		{"events", send(&pb.AppendEventsRequest{})},
		{"events", send(&pb.AppendEventsRequest{Events: slices.Repeat(one, 10_001)})},
		{"sled", send(&pb.AppendEventsRequest{Events: one, Sled: "a b"})},
		{"request_id", send(&pb.AppendEventsRequest{Events: one, RequestId: long})},
		{"events[1].story", event(&pb.Event{Story: " "})},
		{"events[1].story", event(&pb.Event{Story: long})},
		{"events[1].to_stage", event(&pb.Event{Story: "s", ToStage: long})},
		{"events[1].note", event(&pb.Event{Story: "s", Note: strings.Repeat("x", 4097)})},
		{"events[1].time", event(&pb.Event{Story: "s", Time: &timestamppb.Timestamp{Seconds: 1 << 36}})},
		{"session", context(&ask{})},
		{"session", context(&ask{Session: long})},
		{"scope", context(&ask{Session: "s", Scope: "sleds:"})},
		{"cursor", context(&ask{Session: "s", Cursor: "nonsense"})},
		{"cursor", context(&ask{Session: "s", Cursor: others})},
		{"cursor", context(&ask{Session: "s", Cursor: foreigns})},
		{"max_bytes", context(&ask{Session: "s", MaxBytes: 99})},
		{"wait", context(&ask{Session: "s", Wait: durationpb.New(-1)})},
		{"start", context(&ask{Session: "s", Start: 9})},
		{"cursor", errOf(n.SessionClient.Commit(ctx, &pb.CommitRequest{Session: "s"}))},
		{"settings.scope", update(&pb.SessionSettings{Persona: "qa", Scope: "some"})},
		{"settings.persona", update(&pb.SessionSettings{Persona: long})},
		{"update_mask", update(&pb.SessionSettings{Persona: "qa"}, "persona", "colour")},
		{"page_token", errOf(n.EventClient.ListEvents(ctx, &pb.ListEventsRequest{PageToken: others}))},
		{"page_token", errOf(n.EventClient.ListStories(ctx, &pb.ListStoriesRequest{PageToken: "x"}))},
		{"page_size", errOf(n.SessionClient.ListSessions(ctx, &pb.ListSessionsRequest{PageSize: -1}))},
		{"token", errOf(n.ClusterClient.JoinCluster(ctx, &pb.JoinClusterRequest{Token: foreign.Invite()[:40]}))},
		{"name", errOf(n.ClusterClient.RetireSled(ctx, &pb.RetireSledRequest{Name: "a/b"}))},
		{"uses", errOf(n.ClusterClient.CreateInvite(ctx, &pb.CreateInviteRequest{Uses: -1}))},
	} {
		refused(t, c.err, codes.InvalidArgument, c.field+": ")
		if details := status.Convert(c.err).Details(); len(details) != 1 || details[0].(*errdetails.BadRequest).GetFieldViolations()[0].GetField() != c.field {
			t.Errorf("%s: the details are %v", c.field, details)
		}
	}
	refused(t, send(&pb.AppendEventsRequest{Events: one, Sled: "bta"}), codes.NotFound, `sled "bta" is not in this cluster (known: alpha)`)
	refused(t, send(&pb.AppendEventsRequest{Events: one, Copies: 2}), codes.FailedPrecondition, "copies")
	if string(n.Peers.Beacon()) != before {
		t.Error("the node's state changed")
	}
}

func TestAnUnknownSledInAScopeIsAcceptedWithANotice(t *testing.T) {
	n := single(t)
	got := configure(t, n, "s", &pb.SessionSettings{Scope: " Sleds: Alpha, beta "})
	if got.GetSession().GetSettings().GetScope() != "sleds:alpha,beta" || !slices.Equal(got.GetCoverage().GetUnknown(), []string{"beta"}) {
		t.Errorf("got %v", got)
	}
}

func TestTheLargestBatchIsAcceptedAndReplicated(t *testing.T) {
	if testing.Short() {
		t.Skip("60 MB are slow under the race detector; the full run has them")
	}
	t.Parallel()
	c := nodetest.New(t, "gateway", "alpha")
	field := strings.Repeat("x", 256)
	e := &pb.Event{Project: field, Story: field, FromStage: field, ToStage: field, Label: field, Session: field, Note: strings.Repeat("x", 4096)}
	must(c.Node("gateway").EventClient.AppendEvents(t.Context(), &pb.AppendEventsRequest{Sled: "alpha", Events: slices.Repeat([]*pb.Event{e}, 10_000)}))(t)
	c.Converge()
	if got := told(t, c.Node("gateway"), &ask{Session: "s"}, field); got.GetRemaining() != 9_999 {
		t.Errorf("%d remain", got.GetRemaining())
	}
}

func TestACallThatFailsOnAStreamLeavesTheOthersAlone(t *testing.T) {
	n := single(t)
	stream := must(n.EventClient.StreamAppendEvents(t.Context()))(t)
	for seq := range uint64(2) {
		if err := stream.Send(&pb.StreamAppendEventsRequest{Calls: []*pb.AppendEventsRequest{{Events: []*pb.Event{{}}}, {Events: []*pb.Event{{Story: "s"}}}}}); err != nil {
			t.Fatal(err)
		}
		got := must(stream.Recv())(t).GetOutcomes()
		if got[0].GetError().GetField() != "events[0].story" || got[1].GetResponse().GetResults()[0].GetSeq() != seq+1 {
			t.Errorf("got %v", got)
		}
	}
}

func TestTheSameCallsAreServedAsJSON(t *testing.T) {
	n := single(t)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	call := func(method, path, body string, wantStatus int) (fields map[string]any) {
		t.Helper()
		req := must(http.NewRequestWithContext(t.Context(), method, "http://"+n.HTTPAddress+path, strings.NewReader(body)))(t)
		resp, err := client.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		raw := must(io.ReadAll(resp.Body))(t)
		if err := json.Unmarshal(raw, &fields); err != nil || resp.StatusCode != wantStatus {
			t.Fatalf("%s %s: %d %s", method, path, resp.StatusCode, raw)
		}
		return fields
	}
	call("POST", "/v1/events", `{"events": [{"story": "a", "to_stage": "qa"}, {"story": "b"}]}`, 200)
	call("POST", "/v1/events", `{"events": [{"story": "a", "stage": "qa"}]}`, 400)
	for _, id := range []string{"!room:example.org", "a/b%2F?#", "../x", "語 :context"} {
		path := "/v1/sessions/" + url.PathEscape(id)
		call("PATCH", path, `{"scope": "story:a"}`, 200)
		if got := call("POST", path+"/context", `{}`, 200); !strings.HasSuffix(got["text"].(string), " alpha a: -> qa\n</system-reminder>\n") || got["may_repeat"] != false {
			t.Errorf("%s: got %v", id, got)
		}
		told(t, n, &ask{Session: id})
		call("DELETE", path, "", 200)
		call("GET", path, "", 404)
	}
	if paths, _ := call("GET", "/openapi.json", "", 200)["paths"].(map[string]any); paths["/v1/sessions/{session}/context"] == nil {
		t.Errorf("the OpenAPI file has %d paths, and not the main one", len(paths))
	}
}

func TestHealthAndReflectionAreOn(t *testing.T) {
	n := single(t)
	const service = "sledmesh.v1.SessionService"
	if got := must(healthpb.NewHealthClient(n.Conn).Check(t.Context(), &healthpb.HealthCheckRequest{Service: service}))(t); got.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("got %v", got)
	}
	stream := must(reflectionpb.NewServerReflectionClient(n.Conn).ServerReflectionInfo(t.Context()))(t)
	if err := stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}); err != nil {
		t.Fatal(err)
	}
	if got := must(stream.Recv())(t).String(); !strings.Contains(got, service) {
		t.Errorf("got %s", got)
	}
}
