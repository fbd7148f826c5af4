package model

import (
	"regexp"
	"strconv"
	"strings"
)

// shortID is how many characters of a session's id stand for it.
const shortID = 8

var (
	plainWord  = regexp.MustCompile(`^[\pL\pM\pN._-]+$`)
	escapeTags = strings.NewReplacer("<", "&lt;", ">", "&gt;")
)

// Quote returns a user's text for a model to read: in quotes, on one line, and unable to close a tag.
func Quote(text string) string { return escapeTags.Replace(strconv.Quote(text)) }

// Word is Quote, but leaves a plain name as it is.
func Word(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return Quote(text)
}

// Author returns the name of the agent that caused an event, or else a short form of its session, or "".
func Author(agent, session string) string {
	if agent != "" {
		return agent
	}
	id := []rune(session)
	// Some agents' ids start with the time, so it is their ends that differ.
	if len(id) > 2*shortID {
		id = id[len(id)-shortID:]
	}
	return string(id)
}

// WithAuthor adds "[by NAME]" after the time in an event's line. No sled's name starts with a bracket,
// so an event's text cannot forge that.
func WithAuthor(line, author string) string {
	return strings.Replace(line, " ", " [by "+Word(author)+"] ", 1)
}
