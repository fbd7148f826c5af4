package api

import (
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/server/httpcall"
	"github.com/sledmesh/sledmesh/internal/server/transfer"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
)

// exchange is an HTTP request and its reply, as the memory budget sees them.
type exchange struct {
	http.ResponseWriter
	conn              *transfer.Conn
	account           *budget.Account
	arriving, leaving transfer.Transfer
	// mustDrain says that the caller sends its whole body even if it is refused, and draining that it was.
	mustDrain, draining bool
	// refusal is why the body was not read to its end. The generated routes keep only its text.
	refusal atomic.Pointer[fault.Error]
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

// serveCharged answers a request, with an account in its context.
func (s *Server) serveCharged(w http.ResponseWriter, r *http.Request, caller *grant.Grant, next http.Handler) {
	conn := transfer.ConnAt(r.Context().Value(http.LocalAddrContextKey).(net.Addr))
	ctx := withCall(r.Context(), caller, conn, r.Header)
	callOf(ctx).cost += requestCopies * len(r.RequestURI)
	ctx, account, err := s.open(ctx)
	defer account.Close()
	e := &exchange{ResponseWriter: w, conn: conn, account: account}
	e.arriving.Account = account
	e.leaving.Account = account
	defer conn.End(&e.arriving)
	ctx, cancel := context.WithCancel(context.WithValue(ctx, exchangeKey{}, e))
	defer cancel()
	body := r.Body
	r = r.WithContext(ctx) // a copy, because net/http inspects the type of the original's Body
	if r.ContentLength != 0 {
		conn.Begin(&e.arriving, int(min(max(r.ContentLength, 0), maxRequest)))
		r.Body = arrivingBody{body, e}
		// A caller that expects 100 Continue sends no body unasked, and a stream's may never end.
		e.mustDrain = r.Header.Get("Expect") == "" && !isFrames(r)
	}
	if err != nil {
		refuse(e, err)
	} else {
		next.ServeHTTP(e, r)
	}
	if e.draining {
		account.Close()
		if http.NewResponseController(w).Flush() == nil {
			_, _ = io.CopyN(io.Discard, body, maxRequest) // the caller may stop sending
		}
	}
}

func isFrames(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, ":stream") }

// WriteHeader arranges for the rest of a refused request to be discarded. Many clients read the
// reply only after they have sent the whole body, and would otherwise see a broken connection.
func (e *exchange) WriteHeader(httpStatus int) {
	if httpStatus == http.StatusTooManyRequests && e.mustDrain {
		e.draining = http.NewResponseController(e.ResponseWriter).EnableFullDuplex() == nil
	}
	e.ResponseWriter.WriteHeader(httpStatus)
}

// Unwrap is for http.ResponseController.
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e *exchange) Write(p []byte) (int, error) {
	// Escapes can make JSON several times as long as the reply that was paid for.
	unpaid := max(len(p)-e.account.Held(), 0)
	e.account.Add(unpaid)
	defer e.account.Give(unpaid)
	e.conn.Begin(&e.leaving, len(p))
	defer e.conn.End(&e.leaving)
	return e.ResponseWriter.Write(p)
}

// FlushError is for http.ResponseController.
func (e *exchange) FlushError() error {
	e.conn.Begin(&e.leaving, 0)
	defer e.conn.End(&e.leaving)
	return http.NewResponseController(e.ResponseWriter).Flush()
}

func (e *exchange) bodyError() error {
	if refusal := e.refusal.Load(); refusal != nil {
		return refusal
	}
	return nil
}

// arrivingBody ends the request's transfer when all of it has arrived.
type arrivingBody struct {
	io.ReadCloser
	exchange *exchange
}

func (b arrivingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.exchange.conn.End(&b.exchange.arriving)
	}
	return n, err
}

// limitBody makes the requests of the generated routes pay for their JSON.
func (s *Server) limitBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e := exchangeOf(r.Context())
		body := &jsonBody{server: s, ctx: r.Context(), exchange: e}
		body.ReadCloser = http.MaxBytesReader(e.ResponseWriter, r.Body, maxRequest)
		size := int(max(r.ContentLength, 0))
		if isFrames(r) && size <= maxRequest {
			// A stream's body may stay open indefinitely, and is held one frame at a time.
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // both HTTP versions support it
			body.frames = true
			size = 0
		}
		switch err := s.takeRequest(r.Context(), size); {
		case size > maxRequest:
			refuseWith(w, http.StatusRequestEntityTooLarge, err)
		case err != nil:
			refuse(w, err)
		default:
			body.paidBytes = size
			r.Body = body
			next.ServeHTTP(w, r)
		}
	})
}

// jsonBody pays for JSON before the decoder gets it. A decoder keeps a buffer as large as its
// largest value, so nothing is given back between the frames of a stream.
type jsonBody struct {
	io.ReadCloser
	server   *Server
	ctx      context.Context
	exchange *exchange
	frames   bool

	counter                          jsonCounter
	readBytes, paidBytes, paidFields int
}

func (b *jsonBody) Read(p []byte) (int, error) {
	if err := b.exchange.bodyError(); err != nil {
		return 0, err
	}
	n, readErr := b.ReadCloser.Read(p)
	b.readBytes += n
	ended := b.counter.ended
	b.counter.count(p[:n])
	if b.frames && b.counter.ended > ended && readErr == nil && b.ctx.Err() == nil {
		b.exchange.conn.Begin(&b.exchange.arriving, b.paidBytes)
	}
	if err := b.pay(); err != nil {
		b.exchange.refusal.Store(fault.From(err))
		return 0, err
	}
	return n, readErr
}

func (b *jsonBody) pay() error {
	if b.counter.mostFields > maxFields {
		b.server.metrics.refuse(tooLarge)
		return errTooManyFields
	}
	held := b.readBytes
	if b.frames {
		held = b.counter.mostBytes
	}
	bytes := max(held-b.paidBytes, 0)
	fields := b.counter.mostFields - b.paidFields
	b.paidBytes += bytes
	b.paidFields += fields
	if bytes+fields == 0 {
		return nil
	}
	return budget.Take(b.ctx, requestCopies*bytes+fieldCost*fields)
}

// jsonInTextField matches protojson's error for a list or an object in a string field. Fields such
// as messages, usage and params hold a provider's JSON as text, which keeps its bytes exact.
var jsonInTextField = regexp.MustCompile(`^proto:.*invalid value for string (?:field|type) (\w+): [\[{]$`)

// writeError is how the generated routes report a failure.
func writeError(
	ctx context.Context, mux *runtime.ServeMux, m runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error,
) {
	if refusal := exchangeOf(ctx).bodyError(); refusal != nil {
		err = refusal
	}
	if match := jsonInTextField.FindStringSubmatch(status.Convert(err).Message()); match != nil {
		err = fault.Invalid(match[1], "must be a string; to send JSON in it, encode the JSON as a string, "+
			"as in: jq -n --rawfile text FILE '{%s: $text}'", match[1])
	}
	httpcall.SetRetryAfter(w, err)
	runtime.DefaultHTTPErrorHandler(ctx, mux, m, w, r, err)
}

// streamStatus is writeError for a stream. The header counts only if nothing has been written.
func streamStatus(ctx context.Context, err error) *status.Status {
	httpcall.SetRetryAfter(exchangeOf(ctx), err)
	return status.Convert(err)
}
