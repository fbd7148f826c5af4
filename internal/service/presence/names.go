package presence

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/model/redact"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

var (
	adjectives = strings.Fields(`amber bold brave brisk calm clear cosy crisp deft eager early fair fond frank gentle
		glad grand hardy jolly keen kind light lively lucky merry mild neat nimble noble plain proud quick quiet rapid
		ready rosy sharp shy sleek snowy spry steady stout sunny swift tidy warm wise`)
	animals = strings.Fields(`badger bear beaver bison crane crow deer dove eagle eider elk ermine falcon finch fox
		goose grouse gull hare heron husky lark lemming loon lynx marten mink moose narwhal orca osprey otter owl
		petrel pike plover puffin raven robin salmon seal stoat swan tern trout walrus wolf wren`)
)

// unusedName returns a name such as "calm-otter" that no known agent has. The caller holds r.mu.
func (r *Registry) unusedName(session string) string {
	taken := map[string]bool{}
	for _, a := range r.bySession {
		taken[a.Name] = true
	}
	hash := int(xxhash.Sum64String(session) >> 33)
	pair := adjectives[hash%len(adjectives)] + "-" + animals[hash/len(adjectives)%len(animals)]
	name := pair
	for n := 2; taken[name]; n++ {
		name = fmt.Sprint(pair, "-", n)
	}
	return name
}

// notInName finds what no name may hold. One pattern for a whole name would take 2 MB to compile.
var notInName = regexp.MustCompile(`[^\pL\pM\pN._-]`)

// Check fails unless an agent may report this identity.
func (id Identity) Check() error {
	if id.Session == "" {
		return fault.Invalid("session", "is empty; every call needs a session's id")
	}
	name := strings.ReplaceAll(id.Name, redact.Mark, ".")
	if notInName.MatchString(name) || utf8.RuneCountInString(name) > 64 {
		return fault.Invalid("name", "%.80q is not an agent's name: use 1 to 64 letters, digits and . _ -", id.Name)
	}
	return cmp.Or(
		fault.Text("session", id.Session, model.MaxField), fault.Text("tool", id.Tool, model.MaxField),
		fault.Text("repository", id.Repository, model.MaxField), fault.Text("branch", id.Branch, model.MaxField))
}
