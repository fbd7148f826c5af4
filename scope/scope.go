// Package scope says which events a reader wants.
//
// A scope is "all" or "sleds:a,b", and then any of these clauses, each after a
// semicolon:
//
//	project:web,api    the event's project is one of these
//	story:42_*,pr-?    its story matches one of these globs
//	label:DepsMet      its label is one of these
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
	named bool
	sleds []string
	// The filter's values keep their backslashes.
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
		keyword, list, hasList := strings.Cut(clause, ":")
		keyword = strings.ToLower(strings.TrimSpace(keyword))
		var into *[]string
		switch {
		case clause == "":
			continue
		case keyword == "all" && !hasList:
			keyword = "sleds"
		case keyword == "sleds" && hasList:
			s.named, into = true, &s.sleds
		case keyword == "project" && hasList:
			into = &s.projects
		case keyword == "story" && hasList:
			into = &s.stories
		case keyword == "label" && hasList:
			into = &s.labels
		default:
			return Scope{}, fmt.Errorf(`cannot read %.80q: write "all" or "sleds:a,b", then any of "; project:P", "; story:GLOB", "; label:L"`, clause)
		}
		if seen[keyword] {
			return Scope{}, fmt.Errorf("gives %s twice; list them once, with commas", keyword)
		}
		seen[keyword] = true
		if into == nil {
			continue
		}
		values, err := parseList(keyword, list)
		if err != nil {
			return Scope{}, err
		}
		*into = values
	}
	if size := len(s.String()); size > maxScope { // or Parse would refuse what String gives
		return Scope{}, fmt.Errorf("is %d bytes long when written in full; the limit is %d", size, maxScope)
	}
	return s, nil
}

func parseList(keyword, list string) ([]string, error) {
	values := split(list, ',')
	for i, v := range values {
		if v == "" {
			return nil, fmt.Errorf("has an empty value after %q", keyword+":")
		}
		if keyword == "sleds" {
			var err error
			if values[i], err = SledName(v); err != nil {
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
	start, end, escaped := 0, 0, false
	for i, r := range text {
		next := i + utf8.RuneLen(r)
		switch {
		case !escaped && r == sep:
			parts = append(parts, text[start:end])
			start, end = next, next
		case escaped || !unicode.IsSpace(r):
			end = next
		case start == end:
			start, end = next, next
		}
		escaped = !escaped && r == '\\'
	}
	return append(parts, text[start:end])
}

// String returns the text that Parse reads as s.
func (s Scope) String() string {
	text := "all"
	if s.named {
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

// HasSled reports whether s covers a sled.
func (s Scope) HasSled(name string) bool {
	return !s.named || slices.Contains(s.sleds, name)
}

// Matches reports whether an event of one of s's sleds passes its filter.
func (s Scope) Matches(project, story, label string) bool {
	return matchAny(s.projects, project, false) && matchAny(s.stories, story, true) && matchAny(s.labels, label, false)
}

func matchAny(patterns []string, text string, wildcards bool) bool {
	for _, p := range patterns {
		if match(p, text, wildcards) {
			return true
		}
	}
	return patterns == nil
}

// match differs from path.Match in that stories are no paths: * and ? match a slash too.
func match(pattern, text string, wildcards bool) bool {
	p, t := 0, 0
	afterStar, starEnd := -1, 0
	for t < len(text) {
		if p < len(pattern) {
			switch c := pattern[p]; {
			case c == '*' && wildcards:
				p++
				afterStar, starEnd = p, t
				continue
			case c == '?' && wildcards:
				_, size := utf8.DecodeRuneInString(text[t:])
				p, t = p+1, t+size
				continue
			case c == '\\':
				p++
			}
			if pattern[p] == text[t] {
				p, t = p+1, t+1
				continue
			}
		}
		if afterStar < 0 {
			return false
		}
		_, size := utf8.DecodeRuneInString(text[starEnd:])
		starEnd += size
		p, t = afterStar, starEnd
	}
	return p == len(pattern) || wildcards && strings.Trim(pattern[p:], "*") == ""
}
