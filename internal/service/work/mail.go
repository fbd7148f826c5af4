package work

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The values of Mail.State.
const (
	queued        = "queued"
	wakeRequested = "wake requested"
	told          = "told"
)

// answerWindow is how long after a message its recipient's mail to the sender counts as an answer,
// even without reply_to. Models often leave that out.
const answerWindow = 10 * time.Minute

// Send answers SendMail.
func (s *Service) Send(ctx context.Context, req *pb.SendMailRequest) (*pb.SendMailResponse, error) {
	err := cmp.Or(session.CheckID(req.GetSession()), fault.Text("text", req.GetText(), model.MaxNote),
		fault.Text("request_id", req.GetRequestId(), model.MaxField), s.checkSession(ctx, req.GetSession()))
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(req.GetText()) == "" {
		return nil, fault.Invalid("text", "is empty")
	}
	parent, err := s.findMail(ctx, req.GetReplyTo())
	if err != nil {
		return nil, err
	}
	to, err := s.recipient(ctx, req, parent)
	if err != nil {
		return nil, err
	}
	mail := &crdt.Mail{To: to, ToAgent: s.opts.Agents.NameOf(to), NoWake: req.GetNoWake()}
	if parent != nil {
		mail.ReplyTo, mail.Depth = parent.MailID(), parent.Mail.Depth+1
	}
	implied, err := s.impliedDepth(req.GetSession(), to)
	mail.Depth = max(mail.Depth, implied)
	if err == nil {
		err = s.allowWrite(ctx)
	}
	if err != nil {
		return nil, err
	}
	from := req.GetSession()
	e := crdt.Event{Session: from, Agent: s.opts.Agents.NameOf(from), Note: req.GetText(), Mail: mail}
	logged, err := s.log(e, req.GetRequestId())
	if err != nil {
		return nil, err
	}
	m, err := s.mailToProto(logged, recipients{})
	return &pb.SendMailResponse{Mail: m}, err
}

// log appends a message to this sled's log. For a repeated request id or key it returns the earlier message.
func (s *Service) log(e crdt.Event, requestID string) (*crdt.Event, error) {
	recipient, err := s.opts.Store.Peek(entity.SessionKey(e.Mail.To))
	if err != nil {
		return nil, err
	}
	e.UnixNano, e.Mail.ToGeneration = s.opts.Now().UnixNano(), recipient.Generation
	call := &store.Append{Events: []crdt.Event{e}, RequestID: requestID, Now: e.UnixNano}
	s.opts.Store.Append(call)
	if call.Err != nil {
		return nil, call.Err
	}
	if !call.Results[0].Duplicate {
		s.metrics.mail.Inc()
	}
	return s.opts.Store.Event(s.opts.Store.Name(), call.Results[0].Pos)
}

// notify sends mail from sledmesh itself, unless this sled has sent some under the key.
func (s *Service) notify(to, key, text string, wake bool) error {
	mail := &crdt.Mail{To: to, ToAgent: s.opts.Agents.NameOf(to), NoWake: !wake}
	text = strings.ToValidUTF8(text[:min(len(text), model.MaxNote)], "")
	_, err := s.log(crdt.Event{Key: key, Note: text, Mail: mail}, "")
	if err != nil && fault.From(err).Code == codes.AlreadyExists {
		return nil
	}
	return err
}

// impliedDepth returns the depth of a message that answers what its sender was just told, or 0. The
// sender's marks point at the last message that it was told from each sled.
func (s *Service) impliedDepth(from, to string) (depth uint32, err error) {
	st, err := s.opts.Store.Peek(entity.SessionKey(from))
	for key, tips := range st.Marks {
		for _, tip := range tips {
			sled := crdt.SledOf(key)
			if sled == key || !s.holds(sled, tip) {
				continue
			}
			e, err := s.opts.Store.Event(sled, tip)
			if errors.Is(err, store.ErrExpired) {
				continue
			}
			if err != nil {
				return 0, err
			}
			if e.Mail != nil && e.Session == to && s.opts.Now().Sub(time.Unix(0, e.UnixNano)) < answerWindow {
				depth = max(depth, e.Mail.Depth+1)
			}
		}
	}
	return depth, err
}

func (s *Service) holds(sled string, at crdt.Pos) (held bool) {
	s.opts.Store.View(func(logs map[string]*crdt.Log) { held = logs[sled].Holds(at) })
	return held
}

// covers reports whether tips, from the marks of e's sled, cover e.
func (s *Service) covers(tips []crdt.Pos, e *crdt.Event) (covered bool) {
	s.opts.Store.View(func(logs map[string]*crdt.Log) { covered = logs[e.Sled].Covers(tips, e.Pos) })
	return covered
}

// mailID matches the sled and seq of what crdt.Event.MailID writes.
var mailID = regexp.MustCompile(`^(.+)-([0-9]+)-[0-9a-f]{4}$`)

// findMail returns the message with an id. For "" it returns nil.
func (s *Service) findMail(ctx context.Context, id string) (*crdt.Event, error) {
	if id == "" {
		return nil, nil
	}
	var spans []crdt.Span
	e := crdt.Event{}
	if parts := mailID.FindStringSubmatch(id); parts != nil && grant.LimitOf(ctx).Has(parts[1]) {
		e.Sled = parts[1]
		e.Pos.Seq, _ = strconv.ParseUint(parts[2], 10, 64) // one that is too large matches nothing below
		s.opts.Store.View(func(logs map[string]*crdt.Log) { spans = logs[e.Sled].After(nil, 0) })
	}
	for _, span := range spans {
		e.Pos.Run = span.Run
		if e.Pos.Seq < span.First || e.Pos.Seq > span.Last || e.MailID() != id {
			continue
		}
		found, err := s.opts.Store.Event(e.Sled, e.Pos)
		if !errors.Is(err, store.ErrExpired) && (err != nil || found.Mail != nil) {
			return found, err
		}
	}
	return nil, fault.New(codes.NotFound, "reply_to: there is no mail %.100q; `sledctl mail list` shows the ids", id)
}

// recipients remembers, for one call, how far each session has been told of its mail and woken for it.
// An outbound-only member has to ask a hub for most sessions.
type recipients map[string]struct{ told, woken crdt.Marks }

func (s *Service) mailToProto(e *crdt.Event, known recipients) (*pb.Mail, error) {
	to, ok := known[e.Mail.To]
	if !ok {
		st, err := s.opts.Store.Peek(entity.SessionKey(e.Mail.To))
		if err != nil {
			return nil, err
		}
		if len(known) >= maxPage {
			clear(known)
		}
		to.told, to.woken = st.Marks, wakesOf(&st).Asked
		known[e.Mail.To] = to
	}
	m := &pb.Mail{
		Id: e.MailID(), From: e.Session, FromAgent: e.Agent, To: e.Mail.To, ToAgent: e.Mail.ToAgent, Text: e.Note,
		State: queued, Time: timestamppb.New(time.Unix(0, e.UnixNano)),
		ReplyTo: e.Mail.ReplyTo, Depth: e.Mail.Depth, NoWake: e.Mail.NoWake,
	}
	switch {
	case s.covers(to.told[crdt.MailKey(e.Sled)], e):
		m.State = told
	case !e.Mail.NoWake && s.covers(to.woken[e.Sled], e):
		m.State = wakeRequested
	}
	return m, nil
}

// ListMail answers ListMail.
func (s *Service) ListMail(ctx context.Context, req *pb.ListMailRequest) (*pb.ListMailResponse, error) {
	size, sizeErr := paging.Size(req.GetPageSize(), maxPage)
	after, tokenErr := parseMailToken(req.GetPageToken())
	coverage, err := s.coverage(ctx)
	if err := cmp.Or(sizeErr, tokenErr, err, s.checkSession(ctx, req.GetSession())); err != nil {
		return nil, err
	}
	resp := &pb.ListMailResponse{Coverage: coverage}
	limit, room, known := grant.LimitOf(ctx), newPageRoom(ctx, size), recipients{}
	var last string
	var readErr error
	err = s.opts.Store.EachMail(ctx, after, func(e *crdt.Event, position string) bool {
		if req.GetSince() != nil && time.Unix(0, e.UnixNano).Before(req.GetSince().AsTime()) {
			return false
		}
		if id := req.GetSession(); !limit.Has(e.Sled) || id != "" && id != e.Session && id != e.Mail.To {
			return true
		}
		var m *pb.Mail
		m, readErr = s.mailToProto(e, known)
		if readErr != nil || req.GetUndelivered() && m.GetState() == told {
			return readErr == nil
		}
		if !room.take(m) {
			resp.NextPageToken = paging.Token(hex.EncodeToString([]byte(last)))
			return false
		}
		resp.Mail, last = append(resp.Mail, m), position
		return true
	})
	return resp, cmp.Or(err, readErr)
}

func parseMailToken(token string) (position string, err error) {
	parts, err := paging.ParseToken(token, 1)
	if err != nil {
		return "", err
	}
	raw, err := hex.DecodeString(parts[0])
	if err != nil {
		return "", fault.Invalid("page_token", "is not the next_page_token of this list")
	}
	return string(raw), nil
}
