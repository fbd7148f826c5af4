// Package ingest logs what other systems send: CloudEvents and GitHub webhooks.
// An event is made of its request alone, never of the clock or the story's
// state, so a redelivery matches the idempotency key that the log has on disk.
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

	"github.com/sledmesh/sledmesh/internal/server/httpcall"
	"github.com/sledmesh/sledmesh/internal/store"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// maxBody holds the largest payload that GitHub sends.
const maxBody = 25 << 20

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
	resp, err := a(httpcall.Context(r), &pb.AppendEventsRequest{Events: events, Sled: strings.ToValidUTF8(r.URL.Query().Get("sled"), "?")})
	if err != nil {
		httpcall.Fail(w, err)
		return
	}
	httpcall.Reply(w, http.StatusOK, resp)
}

// readBody returns a request's body, or answers the request.
func readBody(w http.ResponseWriter, r io.ReadCloser, length int64, count func(Refusal)) (body []byte, ok bool) {
	var err error
	if length <= maxBody {
		if body, err = io.ReadAll(http.MaxBytesReader(w, r, maxBody)); err == nil {
			return body, true
		}
	}
	if _, large := errors.AsType[*http.MaxBytesError](err); large || err == nil {
		count(TooLarge)
		httpcall.Reply(w, http.StatusRequestEntityTooLarge, status.Newf(codes.ResourceExhausted, "body: is over the limit of %d MiB", maxBody>>20).Proto())
	} else if errors.Is(err, errBusy) {
		count(TooMany)
		httpcall.Fail(w, err)
	} else {
		httpcall.Fail(w, invalid("body", err))
	}
	return nil, false
}

// invalid reports a parser's error, which may quote any bytes of its input, on one short line.
func invalid(field string, err error) error {
	return fault.Invalid(field, "%.300s", strings.ReplaceAll(strings.TrimSpace(strings.ToValidUTF8(err.Error(), "?")), "\n", "; "))
}

// fit returns a name as a field can hold it. A longer one is cut and ends in a
// hash of the whole, so names that differ stay different.
func fit(name string) string {
	if len(name) <= store.MaxField {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	hash := fmt.Sprintf("~%x", sum[:16])
	return cut(name, store.MaxField-len(hash)) + hash
}

// cut shortens text to limit bytes, between characters.
func cut(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
