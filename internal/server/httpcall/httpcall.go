// Package httpcall lets a hand-written HTTP route behave like the generated
// ones: the caller's token reaches the API, and replies and errors look the same.
package httpcall

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// JSON is how the API writes a message over HTTP.
var JSON = protojson.MarshalOptions{UseProtoNames: true, EmitUnpopulated: true}

// Context returns the context for gRPC calls that are made for r.
func Context(r *http.Request) context.Context {
	return metadata.NewOutgoingContext(r.Context(), metadata.MD{"authorization": r.Header.Values("Authorization")})
}

// Reply sends a message.
func Reply(w http.ResponseWriter, httpStatus int, m proto.Message) {
	body, err := JSON.Marshal(m)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(httpStatus)
	_, _ = w.Write(append(body, '\n')) // fails only if the caller has gone
}

// Fail sends an error, with the HTTP status of its gRPC code.
func Fail(w http.ResponseWriter, err error) {
	s := fault.From(err).GRPCStatus()
	SetRetryAfter(w, err)
	if s.Code() == codes.Unauthenticated {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	Reply(w, runtime.HTTPStatusFromCode(s.Code()), s.Proto())
}

// SetRetryAfter sets the Retry-After header, in whole seconds, if err has a retry delay.
func SetRetryAfter(w http.ResponseWriter, err error) {
	if delay := fault.From(err).RetryDelay; delay > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int((delay+time.Second-1)/time.Second)))
	}
}
