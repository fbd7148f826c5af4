package proxy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// manage sends the prompt that a node builds from the request. The node has stored any new events
// by then, so whatever becomes of this call, the client's next request gets them in the same place.
func (p *proxy) manage(w http.ResponseWriter, r *http.Request, c *call) {
	body, rep, err := p.prepare(r, c)
	if err != nil {
		p.fail(w, r, c, p.refusalFor(err))
		return
	}
	r = r.Clone(r.Context())
	r.ContentLength, r.TransferEncoding = int64(len(body)), nil
	r.Header.Del("Content-Encoding")
	r.Header.Del("Expect") // the client has been told to go on
	p.forward(w, r, c, &upload{from: strings.NewReader(body)}, rep)
}

// prepare returns the body to send, and the report to make of the reply, if any.
func (p *proxy) prepare(r *http.Request, c *call) (body string, rep *report, err error) {
	if r.ContentLength > maxBody {
		return "", nil, unreadable("request", errTooLarge)
	}
	received := p.spooler.open(r.ContentLength, r.Header)
	defer received.close()
	if _, err := io.Copy(received, r.Body); err != nil {
		return "", nil, unreadable("request", err)
	}
	p.reports.await(r.Context(), c.session)
	size := received.weight()
	err = p.withNode(r.Context(), size, p.SummaryTime, func(ctx context.Context, cl *client.Client) error {
		q, err := received.request(c.format)
		if err != nil {
			return err
		}
		c.side = c.side || p.isSide(c.session, c.format, q)
		marks := q.markLifetime()
		if !c.side {
			rep = &report{session: c.session, format: c.format, model: strings.Clone(q.model)}
			rep.cachedAnHour = marks == "1h"
		}
		if q.continues(c.format) {
			body, err = p.addEvents(ctx, cl, c, q)
		} else {
			body, err = p.build(ctx, cl, c, q, marks)
		}
		return err
	})
	return body, rep, err
}

// request reads the spool as a request. Its errors are refusals.
func (s *spool) request(format string) (*request, error) {
	text, err := s.text()
	if err != nil {
		return nil, unreadable("request", err)
	}
	q, err := readRequest(format, text)
	if err != nil {
		return nil, refusef(http.StatusBadRequest, "%v", err)
	}
	return q, nil
}

// unreadable explains why a spool could not take or give back a request or a reply.
func unreadable(what string, err error) error {
	status := http.StatusBadRequest
	if _, ofFile := errors.AsType[*fs.PathError](err); ofFile || errors.Is(err, errNoRoom) {
		status = http.StatusServiceUnavailable
	} else if errors.Is(err, errTooLarge) {
		status = http.StatusRequestEntityTooLarge
	}
	return refusef(status, "cannot read the %s: %v", what, err)
}

// refusalFor tells the client's own mistakes from troubles that a retry may outlast. The node's
// refusal of the proxy's token is one of those: as a 401, it would cast doubt on the provider's key.
func (p *proxy) refusalFor(err error) *refusal {
	if own, ok := errors.AsType[*refusal](err); ok {
		return own
	}
	e := fault.From(err)
	if e.Code == codes.InvalidArgument || e.Code == codes.FailedPrecondition && e.Reason == "" {
		return refusef(http.StatusBadRequest, "%s", p.Explain(err))
	}
	return refusef(http.StatusServiceUnavailable, "%s", p.Explain(err))
}

// build syncs the request's history, and returns the session's next request. marks is q's markLifetime.
func (p *proxy) build(ctx context.Context, cl *client.Client, c *call, q *request, marks string) (string, error) {
	history, err := q.history(c.format)
	if err != nil {
		return "", err
	}
	params, restored := q.params()
	build := &pb.BuildPromptRequest{
		Model: q.model, Params: params, Start: pb.Start_START_SNAPSHOT, Sizing: p.Sizing, Summarizer: p.Summarizer,
		Routing: &pb.Routing{CacheMarks: marks},
		Preview: c.side, SkipEvents: c.side || q.endsInPrefill(),
	}
	if c.side {
		build.Summarizer = "extractive" // a model's summary cannot be previewed
	}
	resp, err := cl.History().SyncMessages(ctx, &pb.SyncMessagesRequest{
		Session: c.session, Format: c.format, Messages: history, Strict: p.Strict, Build: build,
		Retell: p.chained.Contains(c.session),
	})
	switch {
	case err != nil && (!c.side || p.refusalFor(err).status != http.StatusBadRequest):
		return "", err
	case c.side && resp.GetKept() == 0: // it shares nothing with the conversation, or cannot be built
		return q.body, nil
	case !c.side:
		p.chained.Remove(c.session)
		p.logSync(c.session, resp)
	}
	if restored == "" {
		return resp.GetPrompt().GetBody(), nil
	}
	return "{" + restored + "," + strings.TrimPrefix(resp.GetPrompt().GetBody(), "{"), nil
}

func (p *proxy) logSync(session string, resp *pb.SyncMessagesResponse) {
	built := resp.GetPrompt()
	if n := resp.GetRewound(); n > 0 {
		p.Notice("%s", about(session, fmt.Sprintf("the history was edited or cut (messages rewound: %d)", n)))
	}
	if built.GetCompacted() {
		p.Notice("%s", about(session, fmt.Sprintf("compacted to %d tokens", built.GetTokens())))
	}
	if why := built.GetCompactionError(); why != "" {
		p.noticeOnce(about(session, "not compacted: "+why))
	}
	if resp.GetMayDiverge() || built.GetMayDiverge() {
		p.noticeOnce(about(session, "the node that last served it cannot be reached, so it goes on from a copy"))
	}
	for _, note := range built.GetNotes() {
		p.noticeOnce(about(session, note))
	}
}

// history returns a request body that has only the conversation. It always names the tools, so
// that the session loses its earlier ones when the client stops offering them.
func (q *request) history(format string) (string, error) {
	list, system := memberNames(format)
	if !q.list.Exists() {
		return "", refusef(http.StatusBadRequest, "the body has no %q", list)
	}
	if q.list.IsArray() && !q.list.Get("0").Exists() {
		return "", refusef(http.StatusBadRequest, "the body has no messages in %q", list)
	}
	head := `{"tools":[]`
	if q.tools.Type != gjson.Null {
		head = `{"tools":` + q.tools.Raw
	}
	if q.system.Type != gjson.Null {
		head += `,"` + system + `":` + q.system.Raw
	}
	return head + `,"` + list + `":` + q.list.Raw + "}", nil
}

// params returns the client's other members as BuildPrompt's params. Some cannot travel that way,
// so it also returns those, with commas, to be put back into the built body.
func (q *request) params() (params, restored string) {
	var passed, kept []string
	for _, m := range q.others {
		switch name := m.name.Str; {
		case name == "cache_control": // see markLifetime
		case name == "prompt_cache_key" || m.value.Type == gjson.Null && !builtMembers[name]:
			passed = append(passed, m.name.Raw+":null") // tells the node to leave it out
			kept = append(kept, m.String())
		case builtMembers[name]: // another format's member, which means nothing in this one
			kept = append(kept, m.String())
		default:
			passed = append(passed, m.String())
		}
	}
	return "{" + strings.Join(passed, ",") + "}", strings.Join(kept, ",")
}

// builtMembers are refused in params, whatever the format.
var builtMembers = map[string]bool{"messages": true, "input": true, "system": true, "instructions": true}

// endsInPrefill reports whether the model is to continue a message of its own, which a reminder would cut off.
func (q *request) endsInPrefill() bool {
	var last gjson.Result
	for _, item := range q.list.ForEach {
		last = item
	}
	return last.Get("role").Str == "assistant"
}

// addEvents serves a Responses request that continues what the provider holds, earlier reminders
// included. It adds the new events to the input. A retry continues the same response, so it has
// the same request id, and gets the same events.
func (p *proxy) addEvents(ctx context.Context, cl *client.Client, c *call, q *request) (string, error) {
	input := cmp.Or(q.list.Raw, "[]")
	if q.list.Type == gjson.String {
		input = `[{"role":"user","content":` + input + `}]`
	}
	if input[0] != '[' || !json.Valid([]byte(input)) {
		return "", refusef(http.StatusBadRequest, `"input" is neither a JSON string nor a list`)
	}
	previous := q.get("previous_response_id").Str
	switch {
	case c.side:
		return q.body, nil
	case previous == "": // nothing would tell a retry from a new turn
		p.noticeOnce(about(c.session, `its requests name a "conversation", so they pass through and get no events`))
		return q.body, nil
	}
	p.noticeOnce(about(c.session, "the provider holds its history, so it gets events but no layout or compaction"))
	p.chained.Add(c.session, struct{}{})
	news, err := cl.Sessions().AssemblePromptContext(ctx, &pb.AssemblePromptContextRequest{
		Session: c.session, RequestId: fmt.Sprintf("%x", sha256.Sum256([]byte(previous))),
		Start: pb.Start_START_SNAPSHOT, TextOnly: true, Strict: p.Strict,
	})
	if err != nil || news.GetText() == "" {
		return q.body, err
	}
	input, err = sjson.Set(input, "-1", map[string]string{"role": "user", "content": news.GetText()})
	if err != nil {
		return "", err
	}
	return sjson.SetRaw(q.body, "input", input)
}
