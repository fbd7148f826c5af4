package conversation

import (
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/service/session"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// memoryPrefix starts the name of each memory block's field in a session's document.
const memoryPrefix = "memory/"

func readBlocks(doc crdt.Doc, prefix string) []prompt.Block {
	var blocks []prompt.Block
	for name, text := range doc.Fields(prefix) {
		blocks = append(blocks, prompt.Block{Name: name, Text: text})
	}
	return blocks
}

func fromBlocks(in []*pb.Block) []prompt.Block {
	out := make([]prompt.Block, len(in))
	for i, b := range in {
		out[i] = prompt.Block{Name: b.GetName(), Text: b.GetText()}
	}
	return out
}

// redactBlocks changes a request's blocks as the store would, so that each edit reaches the field of that name.
func (s *Service) redactBlocks(blocks []*pb.Block) {
	rules := s.redactions.Rules()
	for _, b := range blocks {
		b.Name, b.Text = rules.BlockName(b.GetName()), rules.Text(b.GetText())
	}
}

func toBlocks(in []prompt.Block) []*pb.Block {
	out := make([]*pb.Block, len(in))
	for i, b := range in {
		out[i] = &pb.Block{Name: b.Name, Text: b.Text}
	}
	return out
}

// Memory answers GetMemory.
func (s *Service) Memory(req *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	if err := session.CheckID(req.GetSession()); err != nil {
		return nil, err
	}
	st, err := s.store.Peek(entity.SessionKey(req.GetSession()))
	if err != nil {
		return nil, err
	}
	if !st.Exists {
		return nil, session.NotFound(req.GetSession())
	}
	return &pb.GetMemoryResponse{Blocks: toBlocks(readBlocks(st.Doc, memoryPrefix))}, nil
}

// UpdateMemory answers UpdateMemory, at the session's home if that can be reached.
func (s *Service) UpdateMemory(ctx context.Context, req *pb.UpdateMemoryRequest) (*pb.UpdateMemoryResponse, error) {
	if err := prompt.CheckBlocks("blocks", fromBlocks(req.GetBlocks())); err != nil {
		return nil, fault.New(codes.InvalidArgument, "%v", err)
	}
	s.redactBlocks(req.GetBlocks())
	edits := map[string][]byte{}
	adds := false
	for _, b := range req.GetBlocks() {
		field := memoryPrefix + b.GetName()
		if strings.TrimSpace(b.GetText()) == "" {
			edits[field] = nil // deletes the block
		} else {
			edits[field] = []byte(b.GetText())
			adds = true
		}
	}
	if err := session.CheckID(req.GetSession()); err != nil {
		return nil, err
	}
	t, err := s.sessions.OpenToEdit(ctx, req.GetSession())
	if err != nil {
		return nil, err
	}
	defer t.Unlock()
	if err := t.ChargeEdit(ctx, proto.Size(req)); err != nil {
		return nil, err
	}
	t.Doc, err = s.editor.Edit(ctx, t.Doc, edits)
	if err != nil {
		return nil, err
	}
	// Concurrent edits can merge to more than the limit, so deleting is always allowed.
	blocks := readBlocks(t.Doc, memoryPrefix)
	if err := prompt.CheckBlocks("the session's memory", blocks); err != nil && adds {
		return nil, fault.Invalid("blocks", "with these, %v", err)
	}
	t.Exists = true
	return &pb.UpdateMemoryResponse{Blocks: toBlocks(blocks)}, t.Commit()
}
