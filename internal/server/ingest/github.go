package ingest

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/server/httpcall"
	"github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// A delivery's signature can be checked only once its whole body has arrived, so
// until then it may come from anyone. These limits stop strangers from filling the memory.
const (
	maxDeliveries  = 256 // deliveries in flight at a time
	maxLargeBodies = 4   // how many of them may be over largeBodySize
	largeBodySize  = 256 << 10
)

var (
	errTooManyDeliveries = fault.New(codes.ResourceExhausted,
		"%d deliveries are in flight already: redeliver this one", maxDeliveries)
	errTooManyLarge = fault.New(codes.ResourceExhausted,
		"%d deliveries of over %d KiB are arriving already: redeliver this one", maxLargeBodies, largeBodySize>>10)
)

// slotLimitedBody is a request body that must take a slot to read past largeBodySize.
// It holds the slot until release is called.
type slotLimitedBody struct {
	io.ReadCloser
	slots chan struct{}
	read  int
	held  bool
}

func (b *slotLimitedBody) Read(p []byte) (int, error) {
	if b.read > largeBodySize && !b.held {
		select {
		case b.slots <- struct{}{}:
			b.held = true
		default:
			return 0, errTooManyLarge
		}
	}
	n, err := b.ReadCloser.Read(p)
	b.read += n
	return n, err
}

func (b *slotLimitedBody) release() {
	if b.held {
		<-b.slots
	}
}

// GitHub returns the handler of GitHub's webhooks. A delivery needs no token, only
// a valid signature, so without a secret every delivery is refused.
func GitHub(secret string, log Append, mail MailBranch, count func(Refusal)) http.Handler {
	inFlight := make(chan struct{}, maxDeliveries)
	slots := make(chan struct{}, maxLargeBodies)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if secret == "" {
			httpcall.Fail(w, fault.New(codes.NotFound,
				"GitHub webhooks are off: start this node with --github-secret-file"))
			return
		}
		refuse := func(why string) {
			count(BadSignature)
			reason := status.New(codes.Unauthenticated, "X-Hub-Signature-256 "+why)
			httpcall.Reply(w, http.StatusUnauthorized, reason.Proto())
		}
		digits, prefixed := strings.CutPrefix(r.Header.Get("X-Hub-Signature-256"), "sha256=")
		signature, err := hex.DecodeString(digits)
		if !prefixed || err != nil || len(signature) != sha256.Size {
			refuse("is missing or malformed: give the webhook a secret on GitHub")
			return
		}
		select {
		case inFlight <- struct{}{}:
			defer func() { <-inFlight }()
		default:
			count(TooMany)
			httpcall.Fail(w, errTooManyDeliveries)
			return
		}
		limited := &slotLimitedBody{ReadCloser: r.Body, slots: slots}
		defer limited.release()
		body, ok := readBody(w, r, limited, count)
		if !ok {
			return
		}
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write(body)
		if !hmac.Equal(mac.Sum(nil), signature) {
			refuse("does not match the body: the webhook's secret is not this node's")
			return
		}
		var p payload
		events, err := parse(r, body, p.read)
		if err != nil {
			httpcall.Fail(w, err)
			return
		}
		log.mailingFailure(&p, mail).serve(w, r, events)
	})
}

// read fills p from a delivery. It returns no events for one that moves no story.
func (p *payload) read(r *http.Request, body []byte) ([]*pb.Event, error) {
	kind := r.Header.Get("X-GitHub-Event")
	id := r.Header.Get("X-GitHub-Delivery")
	move := gitHubMoves[kind]
	switch {
	case kind == "":
		return nil, fault.Invalid("X-GitHub-Event", "is missing")
	case move == nil:
		return nil, nil
	case id == "" || !utf8.ValidString(id):
		return nil, fault.Invalid("X-GitHub-Delivery", "is missing, or is not text")
	}
	if bytes.HasPrefix(body, []byte("payload=")) { // GitHub's default content type is a form
		form, err := url.ParseQuery(string(body))
		if err != nil {
			return nil, invalid("body", err)
		}
		body = []byte(form.Get("payload"))
	}
	if err := json.Unmarshal(body, p); err != nil {
		return nil, invalid("body", err)
	}
	if p.Action == "" {
		return nil, missing("action")
	}
	if p.Repository.FullName == "" {
		return nil, missing("repository.full_name")
	}
	e, err := move(p)
	if e == nil {
		return nil, err
	}
	e.Project = fitName(p.Repository.FullName)
	e.Story = fitName(e.GetStory())
	e.IdempotencyKey = fitName("github:" + id)
	return []*pb.Event{e}, nil
}

func missing(field string) error { return fault.Invalid("body", "has no %s", field) }
