package claim

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// special is the characters that have a meaning in a glob.
const special = `*?[]{}\`

const (
	// maxBraces bounds the time of a match, which grows with the product of the lists in braces.
	maxBraces = 2
	// comparedParts bounds the time that it takes to compare two globs.
	comparedParts = 12
)

// CleanPath returns a path within a repository in its shortest form.
func CleanPath(text string) (string, error) {
	cleaned := path.Clean(text)
	switch {
	case strings.TrimSpace(text) == "":
		return "", errors.New("is empty")
	case path.IsAbs(text):
		return "", errors.New("is absolute; give it relative to the repository's root")
	case cleaned == ".." || strings.HasPrefix(cleaned, "../"):
		return "", errors.New("is outside the repository")
	}
	return cleaned, nil
}

// CleanGlob is CleanPath for a glob. One that ends in a slash, or is the root, covers all below it.
func CleanGlob(text string) (string, error) {
	cleaned, err := CleanPath(text)
	switch {
	case err != nil:
		return "", err
	case !doublestar.ValidatePattern(cleaned):
		return "", errors.New("is not a valid glob: a bracket or brace is not closed, or a backslash ends it")
	case strings.Count(cleaned, "{") > maxBraces:
		return "", errors.New("has more than 2 lists in braces; give several globs instead")
	case cleaned == "." || strings.HasSuffix(text, "/"):
		return path.Join(cleaned, "**"), nil
	}
	return cleaned, nil
}

// Glob is a clean glob, prepared for quick comparisons.
type Glob struct {
	text string
	// Every path that matches starts with prefix and ends with suffix.
	prefix, suffix string
	literal        bool
}

// NewGlob prepares what CleanGlob returned.
func NewGlob(text string) Glob {
	first := strings.IndexAny(text, special)
	if first < 0 {
		return Glob{text, text, text, true}
	}
	// "**" can stand for no folder at all, and then takes one of its slashes with it.
	prefix := strings.TrimSuffix(text[:first], "/")
	suffix := strings.TrimPrefix(text[strings.LastIndexAny(text, special)+1:], "/")
	return Glob{text, prefix, suffix, false}
}

// Matches reports whether g covers a file.
func (g Glob) Matches(file string) bool {
	return strings.HasPrefix(file, g.prefix) && strings.HasSuffix(file, g.suffix) &&
		doublestar.MatchUnvalidated(g.text, file)
}

// Overlaps reports whether some file could match both globs. It is never wrongly false. It can be
// wrongly true where both have wildcards in the same part of the path, as "a*b*" and "a[xy]" do.
func (g Glob) Overlaps(other Glob) bool {
	switch {
	case !g.endsAgree(other):
		return false
	case g.literal:
		return other.Matches(g.text)
	case other.literal:
		return g.Matches(other.text)
	}
	return partsOverlap(g.parts(), other.parts())
}

func (g Glob) endsAgree(other Glob) bool {
	return (strings.HasPrefix(g.prefix, other.prefix) || strings.HasPrefix(other.prefix, g.prefix)) &&
		(strings.HasSuffix(g.suffix, other.suffix) || strings.HasSuffix(other.suffix, g.suffix))
}

// parts splits g at its slashes. After comparedParts, or from a slash in braces or brackets on, the rest
// counts as "**".
func (g Glob) parts() []string {
	parts := strings.Split(g.text, "/")
	for i, part := range parts {
		spansFolders := !doublestar.ValidatePattern(part) || strings.Contains(part, "{") && strings.Contains(part, "**")
		if spansFolders || i == comparedParts {
			return append(parts[:i], "**")
		}
	}
	return parts
}

// partsOverlap walks both globs at once. canEnd[j] says that the parts of a so far, and the first j
// parts of b, can match one path.
func partsOverlap(a, b []string) bool {
	canEnd := make([]bool, len(b)+1)
	before := slices.Clone(canEnd)
	for i := 0; i <= len(a); i++ {
		copy(before, canEnd)
		for j := 0; j <= len(b); j++ {
			anyInA, anyInB := i > 0 && a[i-1] == "**", j > 0 && b[j-1] == "**"
			switch {
			case anyInA || anyInB:
				canEnd[j] = before[j] || j > 0 && canEnd[j-1]
			case i == 0 || j == 0:
				canEnd[j] = i == j
			default:
				canEnd[j] = before[j-1] && partOverlaps(NewGlob(a[i-1]), NewGlob(b[j-1]))
			}
		}
	}
	return canEnd[len(b)]
}

func partOverlaps(a, b Glob) bool {
	if a.literal || b.literal {
		return a.Overlaps(b)
	}
	return a.endsAgree(b)
}
