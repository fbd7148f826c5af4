package compact

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// constraint is a sentence in which the user sets a rule, a limit or a preference. It is stored.
type constraint struct {
	Text string `json:"text"`
	// Firm says that its words leave little doubt that it is one.
	Firm bool `json:"firm,omitempty"`
}

const (
	maxConstraints     = 120
	maxConstraintsEach = 40 // from one message
)

// The English words that mark a constraint: almost always, and sometimes.
var (
	firmWords = regexp.MustCompile(`(?i)\b(?:must\w*|never|always|only|avoid|prefer\w*|forbid\w*|allerg\w+|budget|` +
		`deadline|ensure|make sure|under no|at (?:most|least)|(?:more|less|fewer|later|earlier) than|exceed\w*|` +
		`(?:under|below|within|up to|before|after) \W?\d\w*|(?:not|n['’]t) (?:want|allowed)|should(?: not|n['’]t))\b|` +
		`(?:^|[,;:-] |\b(?:please|and|but|just|so) )(?:do not|don['’]?t|keep|no \w+|remember)\b`)
	softWords = regexp.MustCompile(`(?i)\b(?:without|except|unless|instead|rather|requir\w+|important|keep|stop|` +
		`should|needs? to|ha(?:s|ve) to|want|not|no \w+|cannot|dont|\w+n['’]t|max(?:imum)?|min(?:imum)?|limit\w*)\b`)
)

// addConstraints notes the constraints in a request. Fenced code is not the user's own words.
func (n *notes) addConstraints(text string) {
	var stated []constraint
	fenced := false
	for sentence := range sentences(clip(text, maxReadBytes)) {
		if strings.Count(sentence, "```")%2 == 1 {
			fenced = !fenced
		}
		if fenced {
			continue
		}
		if firm := firmWords.MatchString(strings.ToLower(sentence)); firm || softWords.MatchString(sentence) {
			stated = append(stated, constraint{oneLine(sentence, 480), firm})
		}
	}
	for _, c := range strongest(stated, maxConstraintsEach) {
		n.Constraints = append(slices.DeleteFunc(n.Constraints, func(old constraint) bool { return old == c }), c)
	}
	n.Constraints = strongest(n.Constraints, maxConstraints)
}

// byStrength returns the indexes of the constraints, with the firm ones first. It takes them from
// both ends in turn: the oldest set the rules of the whole job, and the newest may change them.
func byStrength(list []constraint) []int {
	var firm, soft []int
	for i, c := range list {
		if c.Firm {
			firm = append(firm, i)
		} else {
			soft = append(soft, i)
		}
	}
	var order []int
	for _, indexes := range [][]int{firm, soft} {
		for i := range indexes {
			if i%2 == 0 {
				order = append(order, indexes[i/2])
			} else {
				order = append(order, indexes[len(indexes)-1-i/2])
			}
		}
	}
	return order
}

// strongest returns at most n of the constraints, in their order.
func strongest(list []constraint, n int) []constraint {
	if len(list) <= n {
		return list
	}
	order := byStrength(list)[:n]
	slices.SortFunc(order, cmp.Compare)
	kept := make([]constraint, n)
	for i, index := range order {
		kept[i] = list[index]
	}
	return kept
}
