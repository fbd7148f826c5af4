package conversation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Append answers AppendMessages.
func (s *Service) Append(ctx context.Context, req *pb.AppendMessagesRequest) (*pb.AppendMessagesResponse, error) {
	format, err := parseFormat(req.GetFormat())
	keyErr := fault.Text("idempotency_key", req.GetIdempotencyKey(), model.MaxField)
	if err := cmp.Or(session.CheckID(req.GetSession()), err, keyErr); err != nil {
		return nil, err
	}
	label := transcript.Provenance(req.GetProvenance())
	if err := label.CheckLabel(); err != nil {
		return nil, fault.Invalid("provenance", "%v", err)
	}
	batch, err := s.redactions.Rules().Transcripts().Prepare(ctx, format, req.GetMessages(), label)
	if err != nil {
		return nil, prepareStatus(ctx, err)
	}
	if req.GetPosition() > 0 { // which a new session refuses
		ctx = session.IfExists(ctx)
	}
	t, err := s.open(ctx, req.GetSession(), req.GetStrict(), trimmed)
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	repeats, err := t.window.StartsAgain(s.longestBranch(ctx, t.Entity), batch)
	if err != nil {
		return nil, status(err)
	}
	receipt, duplicate, err := t.window.Append(batch, transcript.AppendOptions{
		Expect: req.Position, Key: req.GetIdempotencyKey(), At: s.now(),
	})
	if err == nil {
		err = s.commit(ctx, t)
	}
	if err != nil {
		return nil, status(err)
	}
	resp := &pb.AppendMessagesResponse{
		FirstNumber: receipt.First, Count: uint32(receipt.Last + 1 - receipt.First), Position: receipt.Appended,
		Duplicate: duplicate, MayDiverge: t.mayDiverge(),
	}
	if repeats && !duplicate {
		resp.Notes = append(resp.Notes, `these messages start as the transcript does, so it may now hold them twice; `+
			`give a whole history to "sledctl messages sync" (SyncMessages), which stores only what is new`)
	}
	if t.window.GrowsUnbuilt() {
		resp.Notes = append(resp.Notes, `the conversation is compacted only when a prompt is built, and none has been `+
			`for a long time; run "sledctl compact" (Compact) now and then, or delete the session when it is done`)
	}
	return resp, nil
}

// prepareStatus gives an error of transcript.Prepare its gRPC code.
func prepareStatus(ctx context.Context, err error) error {
	if bad, ok := errors.AsType[*message.IndexError](err); ok {
		return fault.Invalid(fmt.Sprintf("messages[%d]", bad.Index), "%v", bad.Err)
	}
	if _, noMemory := errors.AsType[*budget.Exhausted](err); noMemory || errors.Is(err, ctx.Err()) {
		return err
	}
	return fault.Invalid("messages", "%v", err)
}

const (
	pageBytes = 1 << 20
	// replyCopies is how many copies of a listed text a call holds: as it is read, and as it is sent.
	replyCopies = 2
)

var errPageFull = errors.New("the page is full")

// List answers ListMessages, from this replica alone. Later pages read the same branch as the
// first, and stop where it ended at that time.
func (s *Service) List(ctx context.Context, req *pb.ListMessagesRequest) (*pb.ListMessagesResponse, error) {
	size, err := paging.Size(req.GetPageSize(), 1000)
	if err != nil {
		return nil, err
	}
	log, from, err := s.lockPage(ctx, req.GetSession(), req.GetBranch(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	x := log.entity
	defer x.Unlock()
	resp := &pb.ListMessagesResponse{Behind: s.longestBranch(ctx, x).tip.Compare(x.TranscriptTip) < 0}
	for _, tip := range x.Branches() {
		resp.Branches = append(resp.Branches, branchName(tip))
	}
	standing, err := transcript.ReadStanding(log, from)
	if err != nil {
		return nil, status(err)
	}
	bytes := 0
	err = log.Read(max(from, 1), log.Len(), func(position uint64, data []byte) error {
		r, body, err := transcript.Decode(data)
		if err != nil || r.Message == nil && r.Compaction == nil {
			return err
		}
		bytes += len(body)
		if len(resp.Messages) == size || len(resp.Messages) > 0 && bytes > pageBytes {
			resp.NextPageToken = log.pageToken(position)
			return errPageFull
		}
		m, err := describe(ctx, log, r, body)
		if err != nil {
			return err
		}
		m.Rewound = standing.Rewound(position, r)
		resp.Messages = append(resp.Messages, m)
		return nil
	})
	if err != nil && !errors.Is(err, errPageFull) {
		return nil, status(err)
	}
	return resp, nil
}

func (b branch) pageToken(position uint64) string {
	return paging.Token(branchName(b.tip), strconv.FormatUint(position, 10))
}

// lockPage locks a session to read a page. It returns the branch to read, and the position in the
// page token, or 0 without a token. The caller must unlock the branch's entity.
func (s *Service) lockPage(ctx context.Context, id, name, pageToken string) (log branch, position uint64, err error) {
	token, err := paging.ParseToken(pageToken, 2)
	if err := cmp.Or(session.CheckID(id), err); err != nil {
		return log, 0, err
	}
	if pageToken != "" {
		position, err = strconv.ParseUint(token[1], 10, 64)
		if err != nil || position == 0 {
			return log, 0, fault.Invalid("page_token", "is not the next_page_token of this list")
		}
	}
	s.store.Obtain(ctx, entity.SessionKey(id))
	x, err := s.lock(ctx, entity.SessionKey(id))
	if err != nil {
		return log, 0, err
	}
	log, err = findBranch(s.longestBranch(ctx, x), cmp.Or(token[0], name))
	if !x.Exists {
		err = session.NotFound(id)
	}
	if err != nil {
		x.Unlock()
	}
	return log, position, err
}

func branchName(tip crdt.Pos) string { return fmt.Sprintf("%s-%d", feed.RunName(tip.Run), tip.Seq) }

// findBranch returns the branch with a name, or the longest one for "". A branch's name changes as
// it grows, so earlier names are accepted too.
func findBranch(longest branch, name string) (branch, error) {
	if name == "" {
		return longest, nil
	}
	x := longest.entity
	var at crdt.Pos
	if _, err := fmt.Sscanf(name, "%16x-%d", &at.Run, &at.Seq); err == nil && branchName(at) == name && at.Seq > 0 {
		for _, tip := range x.Branches() {
			if follows, err := x.Follows(tip, at); follows || err != nil {
				found := longest
				found.tip = at
				return found, err
			}
		}
	}
	return branch{}, fault.Invalid("branch", "%.80q is not a branch of this session that this node holds", name)
}

func describeStored(m *transcript.Stored) *pb.Message {
	return &pb.Message{
		Number: m.Number, Format: string(m.Format), Provenance: string(m.Provenance),
		Tokens: uint32(m.Tokens), Time: timestamppb.New(time.UnixMilli(m.UnixMilli)),
	}
}

// describe returns the record of a message or a compaction as a message.
func describe(ctx context.Context, log transcript.Log, r *transcript.Record, body []byte) (*pb.Message, error) {
	copies := replyCopies
	if r.Compaction != nil {
		copies *= 2 // the summary is in two fields
	}
	if err := budget.Take(ctx, copies*len(body)); err != nil {
		return nil, err
	}
	r.Body = string(body)
	if m := r.Message; m != nil {
		described := describeStored(m)
		described.Json = r.Body
		return described, checkSledsAllowed(ctx, m.Sleds)
	}
	c := r.Compaction
	m := &pb.Message{
		Format: string(message.Chat), Json: `{"role":"user","content":` + message.Quote(r.Body) + `}`,
		Provenance: string(transcript.FromSummary), Tokens: uint32(c.Tokens),
		Time:       timestamppb.New(time.UnixMilli(c.UnixMilli)),
		Compaction: &pb.Compaction{Through: c.Through, Summarizer: c.Summarizer, Summary: r.Body},
	}
	if c.Task != 0 {
		task, err := transcript.At(log, c.Task)
		if err != nil {
			return nil, err
		}
		m.Compaction.Restated = task.Message.Number
	}
	return m, checkSledsAllowed(ctx, c.State.Sleds)
}
