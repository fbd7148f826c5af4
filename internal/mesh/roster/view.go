package roster

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/model/feature"
	"github.com/sledmesh/sledmesh/internal/wire"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	"github.com/sledmesh/sledmesh/scope"
)

// The roster's fields. Each fact has its own, so that concurrent edits all survive.
const (
	fieldMember    = "member/"    // adoption id -> wire.Adoption
	fieldRetired   = "retired/"   // adoption id -> wire.Retirement
	fieldAddress   = "address/"   // adoption id -> wire.Address
	fieldInvite    = "invite/"    // invite id -> wire.Invite
	fieldRevoked   = "revoked/"   // the id of an invite that was revoked
	fieldCluster   = "cluster/"   // the id of a cluster that a member was in before
	fieldFormer    = "former/"    // the name of a member of such a cluster, or of one whose adoption was lost
	fieldGossipKey = "gossip-key" // wire.GossipKey
)

// Member is one adoption: a key that was admitted under a name.
type Member struct {
	// ID is the hash of the adoption's record, so nothing in it can change.
	ID      string
	Name    string
	Key     ed25519.PublicKey
	Gateway bool
	Rank    uint64
	Inviter string
	Adopted time.Time
	// Ephemeral says that the member retires itself when it stops.
	Ephemeral bool
	// PeerAddress and GossipAddress are host:port.
	PeerAddress, GossipAddress string
	// Features are those that the member supported when it last started.
	Features []feature.Name
	// Retirement is nil while the member is active.
	Retirement *wire.Retirement
}

// Active reports whether m has not been retired.
func (m Member) Active() bool { return m.Retirement == nil }

// Fingerprint is how people compare keys.
func Fingerprint(key ed25519.PublicKey) string { return shortHash(key) }

func shortHash(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:12])
}

// View is the roster at one moment. It never changes.
type View struct {
	Cluster uint64
	Self    Member
	// Members holds the adoptions, the retired too, oldest first. No key is active twice.
	Members []Member
	Doc     crdt.Doc
	Hash    uint64
	// FeaturesInUse are those that the cluster has begun to use, in order.
	FeaturesInUse []feature.Name

	byName map[string]Member
	byKey  map[string]int // an index into Members
	// duplicates are later adoptions of a key that is already active. One arises when a node tries
	// its join again through another inviter.
	duplicates  []Member
	retirements uint64
	gossipKey   *wire.GossipKey
	firstHome   string
	policy      *wire.Policy

	redactionsDigest uint64
	// store knows the names of the ephemeral members that the roster has forgotten.
	store Store
}

// ClusterName is a cluster's id as people see it.
func ClusterName(id uint64) string { return fmt.Sprintf("%016x", id) }

func (r *Roster) newView(id *wire.Identity, doc crdt.Doc) *View {
	v := &View{
		Cluster:   id.GetCluster(),
		Doc:       doc,
		Hash:      doc.Hash(),
		byName:    map[string]Member{},
		byKey:     map[string]int{},
		gossipKey: &wire.GossipKey{},
		store:     r.opts.Store,
	}
	v.read(fieldGossipKey, v.gossipKey)
	for name := range doc.Fields(fieldFeature) {
		v.FeaturesInUse = append(v.FeaturesInUse, name)
	}
	v.retirements = v.forgottenRetirements()
	var lastRetirement uint64
	var ownKey ed25519.PublicKey
	activeKeys := map[string]bool{}
	for _, m := range v.readAdoptions() {
		if m.ID == id.GetAdoption() {
			ownKey = m.Key
		}
		switch {
		case !m.Active():
			v.retirements++
			lastRetirement = max(lastRetirement, m.Retirement.GetNumber())
		case activeKeys[string(m.Key)]:
			v.duplicates = append(v.duplicates, m)
			continue
		default:
			activeKeys[string(m.Key)] = true
		}
		if holder, known := v.WithKey(m.Key); !known || !holder.Active() {
			v.byKey[string(m.Key)] = len(v.Members)
		}
		v.Members = append(v.Members, m)
		if holder, taken := v.byName[m.Name]; !taken || !holder.Active() {
			v.byName[m.Name] = m
		}
	}
	v.retirements = max(v.retirements, lastRetirement) // two members that forget at once count too few
	// If this node was adopted twice, go by the adoption that the other members go by.
	v.Self, _ = v.WithKey(ownKey)
	v.firstHome, v.policy, v.redactionsDigest = v.findFirstHome(), v.readPolicy(), v.digestRedactions()
	return v
}

// readAdoptions returns every adoption whose record is sound, oldest first.
func (v *View) readAdoptions() (all []Member) {
	for id, record := range v.Doc.Fields(fieldMember) {
		var a wire.Adoption
		if proto.Unmarshal([]byte(record), &a) != nil || shortHash([]byte(record)) != id {
			continue
		}
		name, err := scope.SledName(a.GetName())
		if err != nil || name != a.GetName() || len(a.GetKey()) != ed25519.PublicKeySize {
			continue
		}
		var address wire.Address
		v.read(fieldAddress+id, &address)
		m := Member{
			ID:            id,
			Name:          name,
			Key:           a.GetKey(),
			Gateway:       a.GetGateway(),
			Ephemeral:     a.GetEphemeral(),
			Rank:          a.GetRank(),
			Inviter:       a.GetInviter(),
			Adopted:       time.Unix(0, a.GetUnixNanos()),
			PeerAddress:   address.GetPeer(),
			GossipAddress: address.GetGossip(),
			Features:      address.GetFeatures(),
		}
		if retirement := (&wire.Retirement{}); v.read(fieldRetired+id, retirement) {
			m.Retirement = retirement
		}
		all = append(all, m)
	}
	slices.SortFunc(all, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.ID, b.ID)) })
	return all
}

// read decodes a field, and reports whether it is there and sound.
func (v *View) read(field string, into proto.Message) bool {
	record, ok := v.Doc.Get(field)
	return ok && proto.Unmarshal([]byte(record), into) == nil
}

// Named returns the member that holds a name: the oldest active one, or else the last retired.
func (v *View) Named(name string) (Member, bool) {
	m, ok := v.byName[name]
	return m, ok
}

// WithKey returns a key's active adoption, or else its last.
func (v *View) WithKey(key ed25519.PublicKey) (Member, bool) {
	i, ok := v.byKey[string(key)]
	if !ok {
		return Member{}, false
	}
	return v.Members[i], true
}

// Peers returns the active members other than this node. A retired node has none.
func (v *View) Peers() []Member {
	return slices.DeleteFunc(slices.Clone(v.Members), func(m Member) bool {
		return !m.Active() || m.ID == v.Self.ID || !v.Self.Active()
	})
}

// ActiveNames lists the active members, for a message.
func (v *View) ActiveNames() string {
	var names []string
	for name, m := range v.byName {
		if m.Active() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// Gone reports whether a name is known to belong to no active member. An
// unknown name is not gone: news of its adoption may be on its way.
func (v *View) Gone(name string) bool {
	if m, ok := v.byName[name]; ok {
		return !m.Active()
	}
	_, former := v.Doc.Get(fieldFormer + name)
	return former || v.hasLeft(name)
}

// Includes reports whether cluster is this one, or one that a member was in before.
func (v *View) Includes(cluster uint64) bool {
	if cluster == v.Cluster {
		return true
	}
	_, ok := v.Doc.Get(fieldCluster + ClusterName(cluster))
	return ok
}

// GossipKey is the key that encrypts gossip.
func (v *View) GossipKey() []byte { return v.gossipKey.GetKey() }

// past returns the clusters that this node has been in, and their other members. A node takes
// both along to a new cluster, so that its cursors and sessions stay valid there.
func (v *View) past() (clusters []uint64, names []string) {
	clusters = append(clusters, v.Cluster)
	for name := range v.Doc.Fields(fieldCluster) {
		if id, err := strconv.ParseUint(name, 16, 64); err == nil {
			clusters = append(clusters, id)
		}
	}
	for name := range v.Doc.Fields(fieldFormer) {
		names = append(names, name)
	}
	for name := range v.byName {
		if name != v.Self.Name {
			names = append(names, name)
		}
	}
	return clusters, names
}

// NotFound is the error for a name that no member has.
func (v *View) NotFound(name string) error {
	return fault.New(codes.NotFound, "sled %q is not in this cluster (known: %s)", name, v.ActiveNames())
}

// CheckActive fails if this node is retired: what it wrote would reach nobody.
func (v *View) CheckActive() error {
	if v.Self.Active() {
		return nil
	}
	return fault.New(codes.FailedPrecondition,
		"sled %q is retired: use another member, or join it again with a new invite", v.Self.Name)
}
