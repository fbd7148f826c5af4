package web

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/httpcall"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// After a refresh a stream rests for restFactor times as long as it took,
	// within these bounds, so that viewers leave the node to its real work.
	restFactor = 9
	minRest    = 400 * time.Millisecond
	maxRest    = 10 * time.Second
	// writeTimeout is how long a viewer may take to read a message.
	writeTimeout = 30 * time.Second
)

// panels are the parts of a page, by the names that its scripts know.
type panels map[string]any

// view reads one page's panels. It may leave out those that cannot have changed.
type view interface {
	refresh(ctx context.Context, sleds []*pb.Sled) (panels, error)
}

// message makes encoding/json write a protobuf message as the HTTP API does.
type message struct{ proto.Message }

func (m message) MarshalJSON() ([]byte, error) { return httpcall.JSON.Marshal(m.Message) }

func messages[M proto.Message](list []M) []message {
	out := make([]message, len(list))
	for i, m := range list {
		out[i] = message{m}
	}
	return out
}

func (a *api) view(query url.Values) (view, error) {
	for name, values := range query {
		if !utf8.ValidString(name + "=" + values[0]) {
			return nil, fault.Invalid("query", "is not valid UTF-8")
		}
	}
	switch name := query.Get("view"); name {
	case "fleet":
		return a.fleetView(query)
	case "story":
		asked := &pb.ResolveStoryRequest{Project: query.Get("project"), Name: query.Get("story")}
		return &storyView{api: a, asked: asked}, nil
	case "agents":
		return agentsView{a}, nil
	case "sessions":
		return &sessionsView{api: a, pageToken: query.Get("page")}, nil
	case "session":
		return &sessionView{api: a, id: query.Get("id")}, nil
	case "disk":
		return &diskView{api: a}, nil
	default:
		return nil, fault.Invalid("view", "is %.80q; use fleet, story, agents, sessions, session or disk", name)
	}
}

// serve refreshes a view in a loop, and after each refresh sends one server-sent event with the
// panels that changed. An empty event shows that the stream is alive.
//
// If the first refresh fails, the error is the HTTP reply. A later failure only ends the
// stream, and the page gets the error when it reconnects.
func (a *api) serve(w http.ResponseWriter, r *http.Request) {
	v, err := a.view(r.URL.Query())
	if err != nil {
		httpcall.Fail(w, err)
		return
	}
	ctx := httpcall.Context(r)
	control := http.NewResponseController(w)
	sent := map[string]json.RawMessage{}
	account := budget.From(ctx).Sibling()
	defer account.Close()
	account.SetLasting(true)
	redactions := a.redactions()
	for first := true; ; first = false {
		if now := a.redactions(); now != redactions { // the view may hold the text, so read everything again
			redactions = now
			v, _ = a.view(r.URL.Query()) // it has been checked
		}
		start := time.Now()
		data, err := a.changes(ctx, v, sent)
		if err == nil {
			err = payForPanels(account, sent)
		}
		if err != nil {
			if first {
				httpcall.Fail(w, err)
			}
			return
		}
		rest := min(max(restFactor*time.Since(start), minRest), maxRest)
		if first {
			rest = minRest // only the first refresh searches old events, so the next will be quick
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("X-Accel-Buffering", "no") // nginx would hold events back
		}
		// If no deadline can be set, a blocked write still ends when the connection does.
		_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
		_, err = fmt.Fprintf(w, "data: %s\n\n", data)
		if err != nil || control.Flush() != nil || r.Method == http.MethodHead {
			return
		}
		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return
		}
	}
}

// payForPanels makes account hold what a viewer does: its panels as they were read, and as JSON.
func payForPanels(account *budget.Account, sent map[string]json.RawMessage) error {
	size := 0
	for _, panel := range sent {
		size += 3 * len(panel)
	}
	account.Keep(size)
	return account.TakeNow(size - account.Held())
}

// changes returns, as one line of JSON, the panels that differ from sent, and updates sent.
func (a *api) changes(ctx context.Context, v view, sent map[string]json.RawMessage) ([]byte, error) {
	members, err := a.cluster.ListSleds(ctx, &pb.ListSledsRequest{})
	if err != nil {
		return nil, err
	}
	for _, sled := range members.GetSleds() {
		if sled.GetLocal() {
			sled.LastContactTime = nil // it is always now, so it would change the panel at every refresh
		}
	}
	fresh, err := v.refresh(ctx, members.GetSleds())
	if err != nil {
		return nil, err
	}
	all := panels{
		"sleds": messages(members.GetSleds()), "limited": grant.LimitOf(ctx) != nil,
		"may_write": grant.From(ctx).Require(pb.TokenRole_TOKEN_ROLE_WRITE) == nil,
	}
	maps.Copy(all, fresh)
	changed := map[string]json.RawMessage{}
	for name, panel := range all {
		data, err := json.Marshal(panel)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(data, sent[name]) {
			sent[name] = data
			changed[name] = data
		}
	}
	return json.Marshal(changed)
}
