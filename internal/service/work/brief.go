package work

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// maxBrief bounds what an edit may make of a brief. A merge can pass it, since it loses nothing.
	maxBrief = 16 << 10
	// maxBriefHistory bounds all that was ever written to a brief, because each edit and merge loads it all.
	maxBriefHistory = 256 << 10
	maxVersion      = 4096
	// textCost is about the memory that Automerge takes for a byte of text.
	textCost = 65
)

// GetBrief answers GetBrief.
func (s *Service) GetBrief(ctx context.Context, req *pb.GetBriefRequest) (*pb.GetBriefResponse, error) {
	story, err := s.resolveKnown(ctx, "story", req.GetProject(), req.GetStory())
	if err != nil {
		return nil, err
	}
	st, err := s.opts.Store.Peek(entity.BriefKey(story.Project, story.Story))
	return &pb.GetBriefResponse{Brief: briefToProto(story, st.Text)}, err
}

// briefFor returns the brief that goes with a claim, or nil. Every sled writes to a brief, so a
// caller that is limited to some gets none.
func (s *Service) briefFor(ctx context.Context, story feed.StoryName) (*pb.Brief, error) {
	if story.Story == "" || grant.LimitOf(ctx) != nil {
		return nil, nil
	}
	st, err := s.opts.Store.Peek(entity.BriefKey(story.Project, story.Story))
	if err != nil || st.Text.Info().Text == "" {
		return nil, err
	}
	return briefToProto(story, st.Text), nil
}

func briefToProto(story feed.StoryName, text crdt.Text) *pb.Brief {
	info := text.Info()
	brief := &pb.Brief{
		Project: story.Project, Story: story.Story, Text: info.Text, Authors: info.Authors, Version: info.Version,
	}
	if len(info.Authors) > 0 {
		brief.UpdateTime = timestamppb.New(time.Unix(0, info.UnixNano))
	}
	return brief
}

// UpdateBrief answers UpdateBrief. A brief has no home, since all edits merge.
func (s *Service) UpdateBrief(ctx context.Context, req *pb.UpdateBriefRequest) (*pb.UpdateBriefResponse, error) {
	err := cmp.Or(session.CheckID(req.GetSession()), fault.Text("text", req.GetText(), maxBriefHistory),
		fault.Text("base_version", req.GetBaseVersion(), maxVersion))
	if err != nil {
		return nil, err
	}
	if req.GetAppend() && strings.TrimSpace(req.GetText()) == "" {
		return nil, fault.Invalid("text", "is empty, so there is nothing to add")
	}
	if strings.ContainsRune(req.GetText(), 0) {
		return nil, fault.Invalid("text", "has NUL bytes, like UTF-16 without a byte order mark; save it as UTF-8")
	}
	story, err := s.resolveKnown(ctx, "story", req.GetProject(), req.GetStory())
	if err != nil {
		return nil, err
	}
	x, err := s.opts.Store.Lock(ctx, entity.BriefKey(story.Project, story.Story))
	if err != nil {
		return nil, err
	}
	defer x.Unlock()
	loaded := int(x.Text.Info().History) + min(len(req.GetText()), maxBrief)
	if err := budget.From(ctx).TakeNow(textCost * loaded); err != nil {
		return nil, err
	}
	edited, err := s.editBrief(x.Text, req)
	if err != nil {
		return nil, err
	}
	if edited.Info().Version != x.Text.Info().Version {
		if err := s.allowWrite(ctx); err != nil {
			return nil, err
		}
		x.Text, x.Exists = edited, true
	}
	return &pb.UpdateBriefResponse{Brief: briefToProto(story, x.Text)}, x.Commit()
}

// editBrief returns a brief with a request's change, unless that takes it past a limit.
func (s *Service) editBrief(brief crdt.Text, req *pb.UpdateBriefRequest) (crdt.Text, error) {
	// Every line ends in a line break, so that lines from two nodes never run together.
	text := strings.ReplaceAll(strings.TrimPrefix(req.GetText(), "\ufeff"), "\r\n", "\n")
	text = s.opts.Redactions.Rules().Text(text) // or the store would, and the reply's version would not last
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	size := func(text string) int { return len(strings.TrimSuffix(text, "\n")) }
	room := max(maxBrief, size(brief.Info().Text))
	tooLong := func(n int) error {
		return fault.Invalid("text", "would make the brief %d bytes long; the limit is %d", n, maxBrief)
	}
	if size(text) > room {
		return brief, tooLong(size(text))
	}
	edited, err := brief.Edit(crdt.TextEdit{
		Text: text, Append: req.GetAppend(), Base: req.GetBaseVersion(),
		Author: cmp.Or(s.opts.Agents.NameOf(req.GetSession()), req.GetSession()), UnixNano: s.opts.Now().UnixNano(),
	})
	switch info := edited.Info(); {
	case errors.Is(err, crdt.ErrUnknownBase):
		return brief, fault.New(codes.FailedPrecondition,
			"base_version: this node's brief has no such version; read it again, or try the node that gave it")
	case err != nil:
		return brief, err
	case size(info.Text) > room:
		return brief, tooLong(size(info.Text))
	case info.History > maxBriefHistory && info.Text != "":
		return brief, fault.New(codes.FailedPrecondition,
			"%d KiB have been written to this brief over time, which is the limit: go on in a new story",
			maxBriefHistory>>10)
	}
	return edited, nil
}
