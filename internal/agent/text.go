package agent

import (
	"github.com/sledmesh/sledmesh/internal/model"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Quote returns a user's text for a model to read: in quotes, on one line, and unable to close a tag.
func Quote(text string) string { return model.Quote(text) }

// Word is Quote, but leaves a plain name as it is.
func Word(text string) string { return model.Word(text) }

// Author returns the name of the agent that caused an event, or else a short form of its session, or "".
func Author(e *pb.Event) string { return model.Author(e.GetAgent(), e.GetSession()) }

// WithAuthor says in an event's line who caused it. Mail has its sender there already.
func WithAuthor(line string, e *pb.Event) string {
	if Author(e) == "" || e.GetMailId() != "" {
		return line
	}
	return model.WithAuthor(line, Author(e))
}
