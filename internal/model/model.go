// Package model states the limits that every layer holds an event to. The packages below it
// define the values that members replicate, and how two copies of one merge. None does I/O.
package model

import "strings"

const (
	// MaxField is the most bytes in an event's field, other than its note, and in a name or an id.
	MaxField = 256
	// MaxNote is the most bytes in an event's note.
	MaxNote = 4096
	// MaxBatch is the most events in one append.
	MaxBatch = 10_000
)

// Finished reports whether a story in this stage needs no more work.
func Finished(stage string) bool {
	switch strings.ToLower(stage) {
	case "done", "merged", "deployed", "released", "closed", "cancelled", "canceled":
		return true
	}
	return false
}

// PrintedName is a story's name as lines and tables show it, such as "web/42_login".
func PrintedName(project, story string) string {
	if project == "" {
		return story
	}
	return project + "/" + story
}
