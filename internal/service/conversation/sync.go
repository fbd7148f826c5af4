package conversation

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
	"github.com/sledmesh/sledmesh/internal/service/session"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// errFirstRewind stops a sync that would store the cluster's first rewind. The other members must
// be asked about that, and not under the session's lock.
var errFirstRewind = errors.New("the cluster does not use rewinds yet")

// syncCall is one call of SyncMessages.
type syncCall struct {
	*pb.SyncMessagesRequest
	service *Service
	history *transcript.History
	// at is the same for every attempt. Their records are then equal, so a summary of one fits the next.
	at   time.Time
	resp *pb.SyncMessagesResponse
}

// Sync answers SyncMessages.
func (s *Service) Sync(ctx context.Context, req *pb.SyncMessagesRequest) (*pb.SyncMessagesResponse, error) {
	format, err := parseFormat(req.GetFormat())
	if err := cmp.Or(session.CheckID(req.GetSession()), err); err != nil {
		return nil, err
	}
	history, err := transcript.ReadHistory(ctx, format, req.GetMessages())
	if err != nil {
		return nil, prepareStatus(ctx, err)
	}
	c := &syncCall{SyncMessagesRequest: req, service: s, history: history, at: s.now()}
	err = c.run(ctx)
	if errors.Is(err, errFirstRewind) {
		if err := s.features.UseFeature(ctx, feature.Rewind); err != nil {
			return nil, err
		}
		err = c.run(ctx)
	}
	if err != nil {
		return nil, err
	}
	return c.resp, nil
}

// run stores the history, together with the next request if the caller wants one.
func (c *syncCall) run(ctx context.Context) error {
	s := c.service
	if c.GetBuild() == nil {
		return s.sessions.Try(session.IfExists(ctx), c.GetSession(), c.store)
	}
	build := proto.CloneOf(c.GetBuild())
	build.Session, build.Position, build.Strict = c.GetSession(), 0, c.GetStrict()
	build.Format = cmp.Or(build.GetFormat(), c.GetFormat())
	built, err := s.buildAfter(ctx, build, c.stage)
	if err == nil {
		c.resp.Prompt = built
	}
	return err
}

func (c *syncCall) store(ctx context.Context) error {
	t, err := c.service.open(ctx, c.GetSession(), c.GetStrict(), full)
	if err != nil {
		return err
	}
	defer t.Unlock()
	if err := c.stage(ctx, t); err != nil {
		return status(err)
	}
	return c.service.commit(ctx, t)
}

// stage makes the turn's window hold the history.
func (c *syncCall) stage(ctx context.Context, t *turn) error {
	s := c.service
	synced, err := t.window.Sync(ctx, s.longestBranch(ctx, t.Entity), s.loadOptions(full), c.history, c.at)
	if bad, ok := errors.AsType[*transcript.InputError](err); ok {
		return prepareStatus(ctx, bad.Err)
	} else if err != nil {
		return err
	}
	if synced.Rewinds && !c.GetBuild().GetPreview() && !slices.Contains(s.roster.View().FeaturesInUse, feature.Rewind) {
		return errFirstRewind
	}
	t.resent = synced.Added == 0 && !synced.Rewinds && t.window.Sent == t.window.Messages
	t.retell = c.GetRetell()
	c.resp = &pb.SyncMessagesResponse{
		Kept: uint32(synced.Kept), Added: uint32(synced.Added), Rewound: uint32(synced.Rewound),
		Position: t.window.Appended, MayDiverge: t.mayDiverge(),
	}
	return nil
}
