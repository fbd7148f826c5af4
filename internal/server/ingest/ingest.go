// Package ingest logs what other systems send: CloudEvents and GitHub webhooks.
// An event is built from its request alone, never from the clock or the story's
// state. A redelivery therefore gives the same event, and is recognised by its
// idempotency key.
package ingest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/model"
	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/httpcall"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// maxBody is the size of the largest payload that GitHub sends.
const maxBody = 25 << 20

// A body is held readCopies times over while its buffer grows, and parseCopies times more while it is parsed.
const (
	readCopies  = 2
	parseCopies = 6
)

// Append logs a batch, as EventService.AppendEvents does.
type Append func(context.Context, *pb.AppendEventsRequest) (*pb.AppendEventsResponse, error)

// Refusal is why a request was turned away before it became an append.
type Refusal string

// The refusals.
const (
	BadSignature Refusal = "signature"
	TooLarge     Refusal = "size"
	TooMany      Refusal = "deliveries"
)

// serve logs a request's events on the sled that its query names, and answers it.
func (a Append) serve(w http.ResponseWriter, r *http.Request, events []*pb.Event) {
	if len(events) == 0 {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	sled := strings.ToValidUTF8(r.URL.Query().Get("sled"), "?")
	resp, err := a(httpcall.Context(r), &pb.AppendEventsRequest{Events: events, Sled: sled})
	if err != nil {
		httpcall.Fail(w, err)
		return
	}
	httpcall.Reply(w, http.StatusOK, resp)
}

// readBody returns a request's body. If it cannot, it sends the error reply and returns false.
func readBody(w http.ResponseWriter, r *http.Request, from io.ReadCloser, count func(Refusal)) (body []byte, ok bool) {
	if r.ContentLength > maxBody {
		refuseTooLarge(w, count)
		return nil, false
	}
	body, err := io.ReadAll(paidReader{r.Context(), http.MaxBytesReader(w, from, maxBody)})
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	_, noMemory := errors.AsType[*budget.Exhausted](err)
	switch {
	case err == nil:
		return body, true
	case tooLarge:
		refuseTooLarge(w, count)
	case errors.Is(err, errTooManyLarge):
		count(TooMany)
		httpcall.Fail(w, err)
	case noMemory:
		httpcall.Fail(w, err)
	default:
		httpcall.Fail(w, invalid("body", err))
	}
	return nil, false
}

// paidReader takes memory for the bytes that have arrived, and not for the length that the request
// claims. A stranger could otherwise hold the budget by sending nothing.
type paidReader struct {
	ctx  context.Context
	body io.Reader
}

func (r paidReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	if refusal := budget.Take(r.ctx, readCopies*n); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// parse takes the memory to parse a body, and then calls read.
func parse(r *http.Request, body []byte, read func(*http.Request, []byte) ([]*pb.Event, error)) ([]*pb.Event, error) {
	if err := budget.Take(r.Context(), parseCopies*len(body)); err != nil {
		return nil, err
	}
	return read(r, body)
}

func refuseTooLarge(w http.ResponseWriter, count func(Refusal)) {
	count(TooLarge)
	reason := status.Newf(codes.ResourceExhausted, "body: is over the limit of %d MiB", maxBody>>20)
	httpcall.Reply(w, http.StatusRequestEntityTooLarge, reason.Proto())
}

// invalid reports a parser's error, which may quote any bytes of its input, on one short line.
func invalid(field string, err error) error {
	text := strings.TrimSpace(strings.ToValidUTF8(err.Error(), "?"))
	return fault.Invalid(field, "%.300s", strings.ReplaceAll(text, "\n", "; "))
}

// fitName shortens a name that is too long for an event's field. The result ends
// in a hash of the whole name, so names that differ stay different.
func fitName(name string) string {
	if len(name) <= model.MaxField {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	hash := fmt.Sprintf("~%x", sum[:16])
	return truncate(name, model.MaxField-len(hash)) + hash
}

// truncate shortens text to at most limit bytes, without splitting a character.
func truncate(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
