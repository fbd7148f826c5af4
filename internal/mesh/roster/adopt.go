package roster

import (
	"crypto/ed25519"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/scope"
)

// Application is this node's request to join the cluster of t.
func (r *Roster) Application(t Token) (*wire.AdoptRequest, error) {
	v := r.View()
	if len(v.Peers()) > 0 && t.Cluster != v.Cluster {
		return nil, fault.New(codes.FailedPrecondition,
			"sled %q is already in a cluster, with %s: retire it there first", v.Self.Name, v.ActiveNames())
	}
	req := &wire.AdoptRequest{
		Secret:        t.Secret,
		Name:          v.Self.Name,
		Gateway:       r.opts.Gateway,
		Ephemeral:     r.opts.Ephemeral,
		NeedsTokens:   v.NeedsTokens(),
		FeaturesInUse: v.FeaturesInUse,
		Address:       r.ownAddress(v, v.Self.PeerAddress, v.Self.GossipAddress),
	}
	req.FeaturesInUse = featuresNeeded(req) // which makes an inviter of the first release refuse
	// A new ephemeral node has given out no cursor, and the roster would keep the id of its cluster for ever.
	if hasPast := !r.opts.Ephemeral || len(v.Members) > 1; hasPast && t.Cluster != v.Cluster {
		req.FormerClusters, req.FormerMembers = v.past()
	}
	return req, nil
}

// CheckApplication returns the error that Adopt would, and changes nothing.
func (r *Roster) CheckApplication(key ed25519.PublicKey, req *wire.AdoptRequest) error {
	_, err := r.decideAdoption(r.View(), Edits{}, key, req, "")
	return err
}

// Adopt admits a key in return for an invite. replacing is empty, or the id of the member that
// holds the name. That member is retired, so the caller must have found that it is not running.
// Nobody can find that of an outbound-only member, so such a one is never replaced.
func (r *Roster) Adopt(key ed25519.PublicKey, req *wire.AdoptRequest, replacing string) (*wire.AdoptResponse, error) {
	var adoption string
	err := r.Edit(func(v *View, edits Edits) (err error) {
		holder, ok := v.Named(req.GetName())
		if ok && holder.Active() && (holder.ID != replacing || holder.OutboundOnly()) && !holder.Key.Equal(key) {
			return NameTaken(holder)
		}
		adoption, err = r.decideAdoption(v, edits, key, req, replacing)
		return err
	})
	if err != nil {
		return nil, err
	}
	v := r.View()
	return &wire.AdoptResponse{Cluster: v.Cluster, Adoption: adoption, Roster: v.Doc.Encode()}, nil
}

// NameTaken is the error for a newcomer with the name of a running member.
func NameTaken(holder Member) error {
	if holder.OutboundOnly() {
		return fault.New(codes.AlreadyExists, "the name %q belongs to an outbound-only member, which may be running "+
			"even while it is away: start this node with another --name and a new data directory, "+
			"or run `sledctl retire %[1]s` and get a new invite", holder.Name)
	}
	return fault.New(codes.AlreadyExists, "the name %q belongs to a running member, at %s: "+
		"start this node with another --name and a new data directory, or stop that one",
		holder.Name, holder.PeerAddress)
}

// decideAdoption checks an application and adds its edits. It returns the id of the adoption.
func (r *Roster) decideAdoption(
	v *View, edits Edits, key ed25519.PublicKey, req *wire.AdoptRequest, replacing string,
) (string, error) {
	if name, err := scope.SledName(req.GetName()); err != nil || name != req.GetName() {
		return "", fault.Invalid("name", "%.80q is not a sled name", req.GetName())
	}
	if m, ok := v.WithKey(key); ok && m.Active() && m.ID != v.Self.ID {
		// It is a member already. Its first reply was lost, or it has lost touch.
		return m.ID, v.CheckFeatures(m.Name, req.GetAddress().GetFeatures())
	}
	token := Token{Secret: req.GetSecret()}
	now := r.opts.Now()
	invite, err := v.invite(token, now)
	if err != nil {
		return "", err
	}
	if err := v.checkNewcomer(key, req, invite); err != nil {
		return "", err
	}
	if err := edits.useFeatures(v, featuresNeeded(req), nil); err != nil {
		return "", err
	}

	invite.Used++
	edits[fieldInvite+token.ID()] = invite
	if replacing != "" {
		edits.retire(v, req.GetName(), true)
	}
	id := edits.adopt(&wire.Adoption{
		Name:      req.GetName(),
		Key:       key,
		Gateway:   req.GetGateway(),
		Ephemeral: req.GetEphemeral(),
		Rank:      v.Members[len(v.Members)-1].Rank + 1,
		Inviter:   v.Self.Name,
		UnixNanos: now.UnixNano(),
	})
	edits[fieldAddress+id] = req.GetAddress()
	for _, cluster := range req.GetFormerClusters() {
		edits[fieldCluster+ClusterName(cluster)] = &emptypb.Empty{}
	}
	for _, name := range req.GetFormerMembers() {
		edits[fieldFormer+name] = &emptypb.Empty{}
	}
	return id, nil
}

// checkNewcomer fails unless the holder of a valid invite may become a member.
func (v *View) checkNewcomer(key ed25519.PublicKey, req *wire.AdoptRequest, invite *wire.Invite) error {
	name := req.GetName()
	if name == v.Self.Name {
		return NameTaken(v.Self)
	}
	if !signedBy(key, name, req.GetAddress()) {
		return fault.Invalid("address", "is not signed with the caller's key")
	}
	if req.GetNeedsTokens() && !v.NeedsTokens() {
		return fault.New(codes.FailedPrecondition,
			"sled %q asks its callers for tokens, and would stop in a cluster that has none: "+
				"run `sledctl token create --role admin` on %q first", name, v.Self.Name)
	}
	for _, m := range v.Members {
		sameSled := m.Key.Equal(key) || m.Name == name && !m.Retirement.GetReplaced()
		if sameSled && !m.Ephemeral && m.Retirement.GetNumber() > invite.GetRetirements() {
			return fault.New(codes.PermissionDenied,
				"sled %q was retired after this invite was made: get a new one with `sledctl invite`", m.Name)
		}
	}
	return v.CheckFeatures(name, req.GetAddress().GetFeatures())
}

// Enter makes this node a member of the cluster that adopted it. That cluster's
// roster replaces its own, unless this node was that member already.
func (r *Roster) Enter(resp *wire.AdoptResponse) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var kept crdt.Doc
	if v := r.View(); v.Self.ID == resp.GetAdoption() && v.Self.Active() {
		kept = v.Doc
	}
	doc, err := mergeEncoded(kept, resp.GetRoster())
	if err != nil {
		return err
	}
	r.writer = newWriter()
	edits := Edits{}
	for _, redaction := range r.View().Redactions() { // what this node has redacted stays so
		edits.AddRedaction(redaction)
	}
	doc, err = edits.apply(doc, r.writer)
	if err != nil {
		return err
	}
	id := proto.CloneOf(r.id)
	id.Cluster = resp.GetCluster()
	id.Adoption = resp.GetAdoption()
	return r.install(id, doc)
}
