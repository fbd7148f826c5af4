package conversation

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/service/paging"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The fields of a persona's document. Each block has its own, so that edits of different blocks merge.
const (
	blockPrefix = "block/"
	fieldOrder  = "order" // a JSON array of the blocks' names
	fieldStable = "stable_blocks"
	fieldTools  = "tools" // a JSON array
)

const (
	maxToolBytes = 1 << 20
	// maxPersonaBytes is about the size of the largest persona. A request for more is refused as invalid.
	maxPersonaBytes = prompt.MaxBlockBytes + maxToolBytes
)

// loadPersona returns this replica's copy of a persona, which is empty if it does not exist.
// The call of ctx pays for it.
func (s *Service) loadPersona(ctx context.Context, name string) (p prompt.Persona, exists bool, err error) {
	st, err := s.store.Peek(entity.PersonaKey(name))
	if err != nil {
		return p, false, err
	}
	size := 0
	for _, text := range st.Doc.Fields("") {
		size += len(text)
	}
	if err := budget.From(ctx).TakeNow(2 * size); err != nil { // the document's history is about as large again
		return p, false, err
	}
	p, err = readPersona(name, st.Doc)
	return p, st.Exists, err
}

// readPersona decodes a persona's document. After concurrent edits, a block may be missing from
// the order. Such a block goes last, and is never one of the stable blocks.
func readPersona(name string, doc crdt.Doc) (p prompt.Persona, err error) {
	p = prompt.Persona{Name: name}
	var order []string
	if text, ok := doc.Get(fieldOrder); ok {
		err = json.Unmarshal([]byte(text), &order)
	}
	stable := 0
	if text, ok := doc.Get(fieldStable); ok && err == nil {
		stable, err = strconv.Atoi(text)
	}
	if text, ok := doc.Get(fieldTools); ok && err == nil {
		p.Tools, err = message.ParseTools(text)
	}
	if err != nil {
		return p, fmt.Errorf("read persona %q: %w", name, err)
	}
	for i, block := range order {
		if text, ok := doc.Get(blockPrefix + block); ok {
			p.Blocks = append(p.Blocks, prompt.Block{Name: block, Text: text})
			if i < stable {
				p.Stable++
			}
		}
	}
	for _, b := range readBlocks(doc, blockPrefix) {
		if !slices.Contains(order, b.Name) {
			p.Blocks = append(p.Blocks, b)
		}
	}
	return p, nil
}

func toPersona(p prompt.Persona) *pb.Persona {
	out := &pb.Persona{Name: p.Name, Blocks: toBlocks(p.Blocks), StableBlocks: uint32(p.Stable)}
	var tools []string
	for _, t := range p.Tools {
		tools = append(tools, string(t))
	}
	if len(tools) > 0 {
		out.Tools = message.List(tools)
	}
	return out
}

func checkPersonaName(name string) error {
	if name == "" {
		return fault.Invalid("name", "is empty; give the persona's name")
	}
	return fault.Text("name", name, model.MaxField)
}

func noPersona(name string) error { return fault.New(codes.NotFound, "there is no persona %q", name) }

// Persona answers GetPersona.
func (s *Service) Persona(req *pb.GetPersonaRequest) (*pb.GetPersonaResponse, error) {
	if err := checkPersonaName(req.GetName()); err != nil {
		return nil, err
	}
	st, err := s.store.Peek(entity.PersonaKey(req.GetName()))
	if err != nil {
		return nil, err
	}
	if !st.Exists {
		return nil, noPersona(req.GetName())
	}
	p, err := readPersona(req.GetName(), st.Doc)
	return &pb.GetPersonaResponse{Persona: toPersona(p)}, err
}

func (s *Service) lockPersona(ctx context.Context, name string) (*store.Entity, error) {
	if err := cmp.Or(checkPersonaName(name), s.roster.View().CheckActive()); err != nil {
		return nil, err
	}
	return s.lock(ctx, entity.PersonaKey(name))
}

// UpdatePersona answers UpdatePersona.
func (s *Service) UpdatePersona(ctx context.Context, req *pb.UpdatePersonaRequest) (*pb.UpdatePersonaResponse, error) {
	x, err := s.lockPersona(ctx, req.GetName())
	if err != nil {
		return nil, err
	}
	defer x.Unlock()
	if err := x.ChargeEdit(ctx, min(proto.Size(req), maxPersonaBytes)); err != nil {
		return nil, err
	}
	before, err := readPersona(req.GetName(), x.Doc)
	if err != nil {
		return nil, err
	}
	s.redactBlocks(req.GetPersona().GetBlocks())
	p, err := applyUpdate(before, req)
	if err != nil {
		return nil, err
	}
	edits := map[string][]byte{fieldTools: nil, fieldStable: []byte(strconv.Itoa(p.Stable))}
	order := []string{}
	for _, b := range before.Blocks {
		edits[blockPrefix+b.Name] = nil
	}
	for _, b := range p.Blocks {
		edits[blockPrefix+b.Name] = []byte(b.Text)
		order = append(order, message.Quote(b.Name))
	}
	edits[fieldOrder] = []byte(message.List(order))
	out := toPersona(p)
	if out.GetTools() != "" {
		edits[fieldTools] = []byte(out.GetTools())
	}
	x.Doc, err = s.editor.Edit(ctx, x.Doc, edits)
	if err != nil {
		return nil, err
	}
	x.Exists = true
	return &pb.UpdatePersonaResponse{Persona: out}, x.Commit()
}

// applyUpdate returns p with the request's changes, or an error if the result is not a valid persona.
func applyUpdate(p prompt.Persona, req *pb.UpdatePersonaRequest) (_ prompt.Persona, err error) {
	in := req.GetPersona()
	paths := req.GetUpdateMask().GetPaths()
	for _, path := range paths {
		if !slices.Contains([]string{"*", "name", "blocks", "stable_blocks", "tools"}, path) {
			return p, fault.Invalid("update_mask",
				"%.80q is not a field of a persona (known: blocks, stable_blocks, tools)", path)
		}
	}
	// Without a mask, the request changes the fields that it sets.
	changes := func(field string, set bool) bool {
		return len(paths) == 0 && set || slices.Contains(paths, field) || slices.Contains(paths, "*")
	}
	if changes("blocks", len(in.GetBlocks()) > 0) {
		p.Blocks = fromBlocks(in.GetBlocks())
	}
	if changes("stable_blocks", in.GetStableBlocks() > 0) {
		p.Stable = int(in.GetStableBlocks())
	}
	if changes("tools", in.GetTools() != "") {
		p.Tools, err = parseTools(in.GetTools())
		if err != nil {
			return p, fault.Invalid("persona.tools", "%v", err)
		}
	}
	if err := p.Check(); err != nil {
		return p, fault.Invalid("persona", "%v", err)
	}
	return p, nil
}

func parseTools(text string) ([]message.Tool, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	if len(text) > maxToolBytes {
		return nil, fmt.Errorf("is %d bytes long; the limit is %d", len(text), maxToolBytes)
	}
	values, _, err := message.Values(text)
	if err != nil {
		return nil, err
	}
	if len(values) != 1 {
		return nil, errors.New("want one JSON array of tools")
	}
	return message.ParseTools(values[0])
}

// ListPersonas answers ListPersonas.
func (s *Service) ListPersonas(ctx context.Context, req *pb.ListPersonasRequest) (*pb.ListPersonasResponse, error) {
	size, sizeErr := paging.Size(req.GetPageSize(), 1000)
	after, err := paging.ParseToken(req.GetPageToken(), 1)
	if err := cmp.Or(sizeErr, err); err != nil {
		return nil, err
	}
	resp := &pb.ListPersonasResponse{}
	err = s.store.Each(ctx, entity.PersonaKey(after[0]), func(key entity.Key, _ entity.State) bool {
		if len(resp.Names) == size {
			resp.NextPageToken = paging.Token(resp.Names[size-1])
			return false
		}
		resp.Names = append(resp.Names, key.ID())
		return true
	})
	return resp, err
}

// DeletePersona answers DeletePersona. It also drops edits that other members make before they
// hear of the deletion.
func (s *Service) DeletePersona(ctx context.Context, req *pb.DeletePersonaRequest) (*pb.DeletePersonaResponse, error) {
	x, err := s.lockPersona(ctx, req.GetName())
	if err != nil {
		return nil, err
	}
	defer x.Unlock()
	if !x.Exists {
		return nil, noPersona(req.GetName())
	}
	x.Delete()
	return &pb.DeletePersonaResponse{}, x.Commit()
}
