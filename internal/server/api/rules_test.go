package api_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sledmesh/sledmesh/internal/server/api"
	"github.com/sledmesh/sledmesh/internal/server/node"
	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// secretStory is logged on beta, and told to the session "told" in every way there is.
const secretStory = "betas-own-story"

func clusterWithSecret(t *testing.T) (alpha, beta *nodetest.Node) {
	c := nodetest.New(t)
	alpha, beta = c.Add("alpha", func(c *node.Config) { c.API.Pprof = true }), c.Add("beta")
	alpha.Log("alphas-story")
	beta.Log(secretStory)
	c.Converge()
	ctx, prompts := t.Context(), pb.NewPromptServiceClient(alpha.Conn)
	sure(prompts.AppendMessages(ctx, &pb.AppendMessagesRequest{Session: "told", Format: "openai-chat", Messages: `{"role":"user","content":"go"}`}))
	sure(prompts.BuildPrompt(ctx, &pb.BuildPromptRequest{Session: "told", Format: "openai-chat", Model: "gpt-4o"}))
	beta.Log(secretStory)
	c.Converge()
	sure(alpha.SessionClient.AssemblePromptContext(ctx, &pb.AssemblePromptContextRequest{Session: "told", RequestId: "r"}))
	return alpha, beta
}

// servedRPCs asks the node itself what it serves.
func servedRPCs(t *testing.T, n *nodetest.Node) map[string]protoreflect.MethodDescriptor {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream := sure(reflectionpb.NewServerReflectionClient(n.Conn).ServerReflectionInfo(ctx))
	if err := stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}); err != nil {
		t.Fatal(err)
	}
	rpcs := map[string]protoreflect.MethodDescriptor{}
	for _, service := range sure(stream.Recv()).GetListServicesResponse().GetService() {
		methods := sure(protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service.GetName()))).(protoreflect.ServiceDescriptor).Methods()
		for i := range methods.Len() {
			rpcs["/"+service.GetName()+"/"+string(methods.Get(i).Name())] = methods.Get(i)
		}
	}
	return rpcs
}

// fill makes m a request that is likely to be answered, whatever its type.
func fill(m protoreflect.Message, session string) {
	values := map[protoreflect.Name]string{"session": session, "request_id": "r", "format": "openai-chat", "model": "gpt-4o", "messages": `{"role":"user","content":"go"}`,
		"query": "reminder", "arguments": `{"query":"reminder"}`}
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		switch f := fields.Get(i); {
		case f.IsList() && f.Name() == "calls":
			fill(m.Mutable(f).List().AppendMutable().Message(), session)
		case f.IsList():
		case f.Kind() == protoreflect.StringKind && values[f.Name()] != "":
			m.Set(f, protoreflect.ValueOfString(values[f.Name()]))
		case f.Kind() == protoreflect.BoolKind && strings.HasPrefix(string(f.Name()), "include_"):
			m.Set(f, protoreflect.ValueOfBool(true))
		}
	}
}

// invoke returns an RPC's first reply, as text.
func invoke(ctx context.Context, n *nodetest.Node, name string, rpc protoreflect.MethodDescriptor, session string) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req, resp := dynamicpb.NewMessage(rpc.Input()), dynamicpb.NewMessage(rpc.Output())
	fill(req, session)
	stream := sure(n.Conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, name))
	_, _ = stream.SendMsg(req), stream.CloseSend() // RecvMsg has the reason
	if err := stream.RecvMsg(resp); !errors.Is(err, io.EOF) {
		return prototext.Format(resp), err
	}
	return "", nil
}

// leastRole is what an RPC's name says that it must need, whatever the table says.
func leastRole(name string) pb.TokenRole {
	switch {
	case strings.HasPrefix(name, "/grpc."):
		return readRole
	case regexp.MustCompile(`Token|Invite|Join|Retire|Backup`).MatchString(name):
		return adminRole
	case regexp.MustCompile(`^(Get|List|Watch|Resolve|Check|Search|Recall)`).MatchString(path.Base(name)):
		return readRole
	}
	return writeRole
}

type caller struct {
	name, token string
	role        pb.TokenRole
	limited     bool
}

func (c caller) verdict(r api.Rule) codes.Code {
	switch {
	case r.Role == 0:
		return codes.OK
	case c.role == 0:
		return codes.Unauthenticated
	case c.role < r.Role || c.limited && r.RefusesLimits:
		return codes.PermissionDenied
	}
	return codes.OK
}

type route struct {
	request string
	api.Rule
}

// everyRoute returns the mux's own routes, and those of the RPCs as the node describes them.
func everyRoute(t *testing.T, n *nodetest.Node) (routes []route) {
	wildcard := regexp.MustCompile(`\{[^$][^}]*\}`)
	for pattern, rule := range api.RouteRules() {
		if !strings.Contains(pattern, " ") {
			pattern = "GET " + pattern
		}
		routes = append(routes, route{wildcard.ReplaceAllString(strings.TrimSuffix(pattern, "{$}"), "fresh"), rule})
	}
	var spec struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	if _, text := fetch(t, n, "GET /openapi.json", "", ""); json.Unmarshal([]byte(text), &spec) != nil || len(spec.Paths) == 0 {
		t.Fatalf("/openapi.json: %.200s", text)
	}
	for url, verbs := range spec.Paths {
		for verb, op := range verbs {
			rule, ok := api.RPCRules()["/sledmesh.v1."+strings.Replace(op.OperationID, "_", "/", 1)]
			if !ok {
				t.Errorf("%s %s has no rule", verb, url)
			}
			routes = append(routes, route{strings.ToUpper(verb) + " " + wildcard.ReplaceAllString(url, "fresh"), rule})
		}
	}
	return routes
}

// try returns a route's status and the first line of its answer, which is all that a stream is sure to send.
func (r route) try(t *testing.T, n *nodetest.Node, token string, headers ...string) (int, string) {
	body := "{}"
	if strings.HasPrefix(r.request, "GET") || strings.HasPrefix(r.request, "DELETE") {
		body = ""
	}
	resp := begin(t.Context(), n, r.request, token, body, headers...)
	defer resp.Body.Close()
	line, _ := bufio.NewReader(resp.Body).ReadString('\n')
	return resp.StatusCode, line
}

func TestEveryRPCAndRouteKeepsItsRule(t *testing.T) {
	n, _ := clusterWithSecret(t)
	rpcs, rules, routes := servedRPCs(t, n), api.RPCRules(), everyRoute(t, n)
	if served, ruled := slices.Sorted(maps.Keys(rpcs)), slices.Sorted(maps.Keys(rules)); !slices.Equal(served, ruled) {
		t.Fatalf("rpcRules needs one row for each RPC:\nserved %v\nrules  %v", served, ruled)
	}
	if api.Mount("GET /new") == nil {
		t.Error("a route without a rule can be mounted")
	}

	t.Run("without tokens, no web page gets in", func(t *testing.T) {
		for _, r := range routes {
			for _, header := range [][]string{{"Host", "pages.example"}, {"Origin", "https://pages.example"}} {
				code, text := r.try(t, n, "", header...)
				if refused := code == http.StatusForbidden && strings.Contains(text, "--allow-host"); refused == r.Signed {
					t.Errorf("%s with %v: %d %s", r.request, header, code, text)
				}
			}
		}
	})

	admin := mint(n, adminRole)
	limited := mint(n, writeRole, "alpha")
	t.Run("a limited token sees no other sled's event", func(t *testing.T) {
		for name, rpc := range rpcs {
			for _, session := range []string{"told", "new-" + path.Base(name)} {
				text, err := invoke(as(t, limited), n, name, rpc, session)
				if strings.Contains(text+status.Convert(err).Message(), secretStory) {
					t.Errorf("%s shows it: %s %v", name, text, err)
				}
				if session == "told" && rpc.Input().Fields().ByName("session") != nil && status.Code(err) != codes.PermissionDenied && status.Code(err) != codes.InvalidArgument {
					t.Errorf("%s touches a session that has read other sleds: %v", name, err)
				}
			}
		}
		// The same calls do show it to a token without a limit.
		for _, name := range []string{"EventService/ListEvents", "EventService/WatchEvents", "EventService/ListStories", "SessionService/AssemblePromptContext",
			"SessionService/GetSession", "PromptService/ListMessages", "PromptService/BuildPrompt", "HistoryService/SearchMessages", "HistoryService/Recall"} {
			name = "/sledmesh.v1." + name
			if text, err := invoke(as(t, admin), n, name, rpcs[name], "told"); !strings.Contains(text, secretStory) {
				t.Errorf("%s: %s %v", name, text, err)
			}
		}
	})

	for _, c := range []caller{
		{name: "no token"}, {name: "wrong token", token: admin + "x"}, {"limited", limited, writeRole, true},
		{"read", mint(n, readRole), readRole, false}, {"write", mint(n, writeRole), writeRole, false}, {"admin", admin, adminRole, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			for name, rpc := range rpcs {
				if rules[name].Role < leastRole(name) {
					t.Errorf("%s must need at least %v", name, leastRole(name))
				}
				_, err := invoke(as(t, c.token), n, name, rpc, "fresh")
				got := status.Code(err)
				if got != codes.Unauthenticated && got != codes.PermissionDenied && got != codes.Unimplemented {
					got = codes.OK // it reached its handler
				}
				if want := c.verdict(rules[name]); got != want {
					t.Errorf("%s: %v; want %v", name, err, want)
				}
			}
			for _, r := range routes {
				code, text := r.try(t, n, c.token)
				got := map[int]codes.Code{http.StatusUnauthorized: codes.Unauthenticated, http.StatusForbidden: codes.PermissionDenied}[code]
				if want := c.verdict(r.Rule); got != want && !r.Signed || c.limited && strings.Contains(text, secretStory) {
					t.Errorf("%s: %d %s; want %v", r.request, code, text, want)
				}
				if r.Signed && code < http.StatusBadRequest {
					t.Errorf("%s: %d without a signature", r.request, code)
				}
			}
		})
	}
}
