package redaction

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/redact"
	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/wire"
)

// State redacts an entity in place, and does not change what its fields point to. After an error it is unchanged.
//
// A redacted copy merges with one that is not, in either direction, so a member need not know a rule to
// take what that rule has changed.
func (r *Rules) State(st *entity.State) (changed bool, err error) {
	if r == nil || r.texts == nil {
		return false, nil
	}
	doc, docChanged, docErr := st.Doc.Redact(documents{r})
	text, textChanged, err := st.Text.Redact(documents{r})
	if err := cmp.Or(docErr, err); err != nil {
		return false, err
	}
	before := *st
	st.Doc, st.Text, changed = doc, text, docChanged || textChanged
	st.Claims = r.Claims(st.Claims)
	st.Last = r.receipt(st.Last)
	if slices.ContainsFunc(st.Receipts, func(x *wire.Receipt) bool { return r.Holds(x.GetRequestId()) }) {
		st.Receipts, changed = nil, true
		for _, receipt := range before.Receipts {
			st.AddReceipts(r.receipt(receipt))
		}
	}
	return changed || st.Claims != before.Claims || st.Last != before.Last, nil
}

// documents is the crdt.Redactor of some rules.
type documents struct{ *Rules }

func (d documents) Find(text string) (spans [][2]int) {
	for _, span := range d.texts.Find(text) {
		spans = append(spans, [2]int{span.Start, span.End})
	}
	return spans
}

// Field knows the fields of sessions and personas. A block's is its kind, a slash and its name.
func (d documents) Field(name, content string) (string, string) {
	switch kind, block, isBlock := strings.Cut(name, "/"); {
	case isBlock:
		return kind + "/" + d.BlockName(block), d.Text(content)
	case name == "persona" || name == "wakes": // an identity, and counts
		return name, content
	case name == "order":
		return name, d.eachString(content, d.BlockName)
	case name == "scope":
		return name, d.scope(content)
	case name == "hook_scopes":
		return name, d.eachString(content, d.scope)
	case name == "tools" && d.Holds(content):
		return name, redact.EditJSON(gjson.Parse(content), func(_, tool gjson.Result) (string, string) {
			return "", string(message.Tool(tool.Raw).Redacted(d.texts))
		})
	}
	return name, d.texts.JSON(content)
}

// BlockName is Name for the name of a block of a persona or of memory.
func (r *Rules) BlockName(name string) string {
	r.replace(&name, prompt.MaxBlockName)
	return name
}

// eachString changes the strings of a JSON array, and keeps the first of any that are then the same.
func (d documents) eachString(array string, change func(string) string) string {
	if !d.Holds(array) {
		return array
	}
	seen := map[string]bool{}
	return redact.EditJSON(gjson.Parse(array), func(_, item gjson.Result) (string, string) {
		changed := change(item.Str)
		if seen[changed] {
			return "", ""
		}
		seen[changed] = true
		return "", redact.Quote(changed)
	})
}

// scope redacts a scope's filter, so that it selects the stories under their new names. Its sleds stay.
func (d documents) scope(text string) string {
	sleds := sledsClause.FindString(text)
	return sleds + d.Text(text[len(sleds):])
}

var sledsClause = regexp.MustCompile(`^(?i)\s*sleds\s*:[^;]*`)

func (r *Rules) receipt(receipt *wire.Receipt) *wire.Receipt {
	if r.Holds(receipt.GetRequestId()) {
		receipt = proto.CloneOf(receipt)
		r.replaceNames(&receipt.RequestId)
	}
	return receipt
}

// Claims returns a table redacted, or the table itself if nothing in it changes. The claims keep their versions.
func (r *Rules) Claims(table *wire.Claims) *wire.Claims {
	if r == nil {
		return table
	}
	redacted := table
	for i, c := range table.GetClaims() {
		if !slices.ContainsFunc(textsOf(c), func(field *string) bool { return r.Holds(*field) }) {
			continue
		}
		if redacted == table {
			redacted = proto.CloneOf(table)
		}
		r.replaceNames(textsOf(redacted.GetClaims()[i])...)
	}
	return redacted
}

func textsOf(c *wire.Claim) []*string {
	fields := []*string{&c.Agent, &c.Project, &c.Story, &c.Repository, &c.RequestId}
	for i := range c.GetPaths() {
		fields = append(fields, &c.Paths[i])
	}
	return fields
}
