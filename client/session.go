package client

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Session reads the events that are new to one LLM conversation. Its first call resumes from the
// read positions (marks) that the cluster keeps. Once the session's home node has answered, the
// Session carries its own cursor, and gets each event exactly once through any node. Keep one
// Session for each conversation: two that read the same id at once each get every event.
//
// Its calls run one at a time.
type Session struct {
	client *Client
	id     string

	turn      chan struct{} // held by the call in progress; guards the rest
	cursor    string
	requestID string // used again after a failed first call, whose reply may have been lost
	// provisional says that the last reply's cursor may be behind the session's marks.
	provisional bool
}

// Session returns a handle on a session, which the cluster makes on first use.
func (c *Client) Session(id string) *Session {
	return &Session{client: c, id: id, turn: make(chan struct{}, 1), requestID: c.newRequestID()}
}

// Next returns the events that the session has not been told of, as a block for
// its next prompt. After an error, call it again: nothing was skipped.
//
// req holds options, may be nil, and is not changed. Its Session is ignored. A
// Cursor or RequestId in it takes the place of the handle's own. With Peek the
// handle stays where it is until [Session.Commit]. Set NewSession for an id that you
// have just made up: the session then starts exactly even while other members are down.
func (s *Session) Next(
	ctx context.Context, req *pb.AssemblePromptContextRequest,
) (*pb.AssemblePromptContextResponse, error) {
	if err := s.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer s.endTurn()

	call := &pb.AssemblePromptContextRequest{}
	proto.Merge(call, req)
	call.Session = s.id
	if call.Cursor == "" && call.RequestId == "" {
		call.Cursor = s.cursor
		if call.Cursor == "" && !call.Peek {
			call.RequestId = s.requestID
		}
	}
	waitUntil := time.Now().Add(call.GetWait().AsDuration())

	var resp *pb.AssemblePromptContextResponse
	err := s.client.retry(ctx, func(t target) (again bool, err error) {
		resp, err = t.context(ctx, call)
		if err == nil {
			t.noteCoverage(resp.GetCoverage())
		}
		if call.Wait != nil {
			call.Wait = durationpb.New(max(time.Until(waitUntil), 0))
		}
		if call.Strict && status.Code(err) == codes.Unavailable {
			return !t.answers(ctx), err
		}
		if err != nil && fault.From(err).Reason == fault.CatchingUp {
			return !endsWithin(ctx, time.Second), err // a further try would end with a less useful error
		}
		return interrupted(err), err
	})
	if err == nil {
		s.provisional = resp.GetProvisional()
		if !call.Peek {
			s.moveTo(resp.GetCursor())
		}
	}
	return resp, err
}

// moveTo sets the cursor for the next call. The cursor of a provisional reply may be behind what
// the session has read elsewhere. It is dropped, so that the next call uses the cluster's marks.
func (s *Session) moveTo(cursor string) {
	s.cursor = cursor
	if s.provisional {
		s.cursor = ""
		s.requestID = s.client.newRequestID()
	}
}

// context makes one attempt. It uses the shared stream, unless the call would hold up others there.
func (t target) context(
	ctx context.Context, call *pb.AssemblePromptContextRequest,
) (*pb.AssemblePromptContextResponse, error) {
	queued := newCall(1)
	var err error
	queued.encoded, err = proto.MarshalOptions{}.MarshalAppend(queued.encoded, call)
	if err != nil {
		return nil, cmp.Or(checkUTF8(call), err)
	}
	if call.Wait == nil && len(queued.encoded) <= frameBytes {
		var outcome pb.ContextOutcome
		_, err := t.contexts.do(ctx, queued, &outcome)
		switch {
		case outcome.GetDeclined(), streamRefused(err):
		case err != nil:
			return nil, err
		default:
			return outcome.GetResponse(), callError(outcome.GetError())
		}
	}
	return pb.NewSessionServiceClient(t.conn).AssemblePromptContext(ctx, call)
}

// Commit marks the events up to the cursor of a peek as told, and moves the handle there.
func (s *Session) Commit(ctx context.Context, cursor string) error {
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	defer s.endTurn()
	_, err := s.client.Sessions().Commit(ctx, &pb.CommitRequest{Session: s.id, Cursor: cursor})
	if err == nil {
		s.moveTo(cursor)
	}
	return err
}

func (s *Session) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func (s *Session) endTurn() { <-s.turn }
