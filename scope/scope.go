// Package scope says which events a reader wants.
//
// A scope is "all" or "sleds:a,b", and then any of these clauses, each after a
// semicolon:
//
//	project:web,api    the event's project is one of these
//	story:42_*,pr-?    its story matches one of these globs
//	label:DepsMet      its label is one of these
//
// A glob can also start with a project and a slash, as names are printed: "story:web/42_*".
//
// Keywords and sled names ignore case, and space around a value is dropped. A
// backslash makes the next character plain. "all" can be left out.
package scope

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxScope = 4096
	maxName  = 64
)

// Scope is a set of sleds and a filter on their events. The zero Scope is "all".
type Scope struct {
	sledsListed bool // false for "all"
	sleds       []string
	// These are the filter's patterns as they were written, with their backslashes.
	projects, stories, labels []string
}

// SledName returns name as a sled's id: lower-cased, and 1 to 64 of a-z 0-9 . _ -
func SledName(name string) (string, error) {
	valid := func(r rune) bool {
		return r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r)) || strings.ContainsRune("._-", r)
	}
	name = strings.TrimSpace(name)
	if name == "" || len(name) > maxName || strings.TrimFunc(name, valid) != "" {
		return "", fmt.Errorf("%.80q is not a sled name: use 1 to %d of a-z 0-9 . _ -", name, maxName)
	}
	return strings.ToLower(name), nil
}

// Parse reads a scope. Blank text is "all".
func Parse(text string) (Scope, error) {
	var s Scope
	switch {
	case text == "" || text == "all":
		return s, nil
	case len(text) > maxScope:
		return s, fmt.Errorf("is %d bytes long; the limit is %d", len(text), maxScope)
	case !utf8.ValidString(text):
		return s, errors.New("is not valid UTF-8")
	case (len(text)-len(strings.TrimRight(text, `\`)))%2 == 1:
		return s, errors.New(`ends in a backslash; write \\ for a plain one`)
	}
	seen := map[string]bool{}
	for _, clause := range split(text, ';') {
		if clause == "" {
			continue
		}
		if err := s.addClause(clause, seen); err != nil {
			return Scope{}, err
		}
	}
	if size := len(s.String()); size > maxScope { // or Parse would refuse what String gives
		return Scope{}, fmt.Errorf("is %d bytes long when written in full; the limit is %d", size, maxScope)
	}
	return s, nil
}

// addClause reads one clause into s. seen holds the keywords of the clauses before it.
func (s *Scope) addClause(clause string, seen map[string]bool) (err error) {
	keyword, list, hasList := strings.Cut(clause, ":")
	keyword = strings.ToLower(strings.TrimSpace(keyword))
	var into *[]string
	switch {
	case keyword == "all" && !hasList:
		keyword = "sleds" // a scope has only one of the two
	case keyword == "sleds" && hasList:
		s.sledsListed = true
		into = &s.sleds
	case keyword == "project" && hasList:
		into = &s.projects
	case keyword == "story" && hasList:
		into = &s.stories
	case keyword == "label" && hasList:
		into = &s.labels
	default:
		return fmt.Errorf(`cannot read %.80q: write "all" or "sleds:a,b", `+
			`then any of "; project:P", "; story:GLOB", "; label:L"`, clause)
	}
	if seen[keyword] {
		return fmt.Errorf("gives %s twice; list them once, with commas", keyword)
	}
	seen[keyword] = true
	if into != nil {
		*into, err = parseList(keyword, list)
	}
	return err
}

// parseList returns a clause's values, sorted and without repeats.
func parseList(keyword, list string) ([]string, error) {
	values := split(list, ',')
	for i, v := range values {
		if v == "" {
			return nil, fmt.Errorf("has an empty value after %q", keyword+":")
		}
		if keyword == "sleds" {
			var err error
			values[i], err = SledName(v)
			if err != nil {
				return nil, err
			}
		}
	}
	slices.Sort(values)
	return slices.Compact(values), nil
}

// split cuts text at each sep, and trims space, except where a backslash protects them.
func split(text string, sep rune) []string {
	var parts []string
	var start, end int // the bounds of the current part, without the space around it
	escaped := false
	for i, r := range text {
		next := i + utf8.RuneLen(r)
		switch {
		case !escaped && r == sep:
			parts = append(parts, text[start:end])
			start, end = next, next
		case escaped || !unicode.IsSpace(r):
			end = next
		case start == end: // leading space
			start, end = next, next
		}
		escaped = !escaped && r == '\\'
	}
	return append(parts, text[start:end])
}

// String returns the text that Parse reads as s.
func (s Scope) String() string {
	text := "all"
	if s.sledsListed {
		text = "sleds:" + strings.Join(s.sleds, ",")
	}
	for i, values := range [][]string{s.projects, s.stories, s.labels} {
		if values != nil {
			text += "; " + [...]string{"project", "story", "label"}[i] + ":" + strings.Join(values, ",")
		}
	}
	return text
}

// Sleds returns the sleds that s names, in order. For "all" it returns nil.
func (s Scope) Sleds() []string { return slices.Clone(s.sleds) }

// Projects returns the values of the project clause, as they are written in a scope. Without one it returns nil.
func (s Scope) Projects() []string { return slices.Clone(s.projects) }

// Stories returns the globs of the story clause, as they are written in a scope. Without one it returns nil.
func (s Scope) Stories() []string { return slices.Clone(s.stories) }

// Labels returns the values of the label clause, as they are written in a scope. Without one it returns nil.
func (s Scope) Labels() []string { return slices.Clone(s.labels) }

// HasSled reports whether s covers a sled.
func (s Scope) HasSled(name string) bool {
	return !s.sledsListed || slices.Contains(s.sleds, name)
}

// Matches reports whether an event of one of s's sleds passes its filter.
func (s Scope) Matches(project, story, label string) bool {
	return matchAny(s.projects, project, false) &&
		(matchAny(s.stories, story, true) || matchPrinted(s.stories, project, story)) &&
		matchAny(s.labels, label, false)
}

// matchPrinted reports whether some glob is the project, a slash, and a glob that matches the story.
// The slash must have no backslash before it.
func matchPrinted(globs []string, project, story string) bool {
	if project == "" {
		return false
	}
	for _, glob := range globs {
		for i := 0; i < len(glob); i++ {
			if glob[i] == '\\' {
				i++
			} else if glob[i] == '/' && match(glob[:i], project, false) && match(glob[i+1:], story, true) {
				return true
			}
		}
	}
	return false
}

func matchAny(patterns []string, text string, wildcards bool) bool {
	for _, p := range patterns {
		if match(p, text, wildcards) {
			return true
		}
	}
	return patterns == nil
}

// match reports whether text matches a pattern. Unlike in path.Match, * and ? match a slash too,
// because a story's name is not a path.
func match(pattern, text string, wildcards bool) bool {
	var p, t int // the next byte of pattern and of text
	// After a mismatch, the last * takes one more character and matching resumes behind it.
	afterStar := -1 // the index in pattern just after that *
	starEnd := 0    // the index in text up to which it has matched
	for t < len(text) {
		if p < len(pattern) {
			switch c := pattern[p]; {
			case c == '*' && wildcards:
				p++
				afterStar = p
				starEnd = t
				continue
			case c == '?' && wildcards:
				_, size := utf8.DecodeRuneInString(text[t:])
				p++
				t += size
				continue
			case c == '\\':
				p++
			}
			if pattern[p] == text[t] {
				p++
				t++
				continue
			}
		}
		if afterStar < 0 {
			return false
		}
		_, size := utf8.DecodeRuneInString(text[starEnd:])
		starEnd += size
		p = afterStar
		t = starEnd
	}
	return p == len(pattern) || wildcards && strings.Trim(pattern[p:], "*") == ""
}
