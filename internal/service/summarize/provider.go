package summarize

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/tidwall/gjson"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
)

// maxReplyBytes is far more than any summary needs. It bounds what a broken server can make a node hold.
const maxReplyBytes = 4 << 20

// replyCopies is how many copies of a reply are held while it is read and decoded.
const replyCopies = 3

// provider posts JSON to one provider's API, and retries as the providers' own SDKs do.
type provider struct {
	base   *url.URL
	header http.Header
	client *retryablehttp.Client
}

func newProvider(base *url.URL, header http.Header) *provider {
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json")
	return &provider{base: base.JoinPath("/"), header: header, client: &retryablehttp.Client{
		HTTPClient:   &http.Client{CheckRedirect: stayOnOrigin},
		RetryMax:     2,
		RetryWaitMin: 500 * time.Millisecond,
		RetryWaitMax: 8 * time.Second,
		CheckRetry:   shouldRetry,
		Backoff:      retryDelay,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}}
}

// post sends request to a path below the base URL, and decodes the answer into reply.
func (p *provider) post(ctx context.Context, path string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	// Take the room for the reply now, so that one which has been paid for is never refused.
	if err := budget.Take(ctx, replyCopies*maxReplyBytes); err != nil {
		return err
	}
	defer budget.Give(ctx, replyCopies*maxReplyBytes)
	endpoint := p.base.ResolveReference(&url.URL{Path: path})
	req, err := retryablehttp.NewRequestWithContext(ctx, http.MethodPost, endpoint.String(), body)
	if err != nil {
		return err
	}
	req.Header = p.header.Clone()
	// Reading the body here makes a connection that breaks in the middle of a reply count as a failed attempt.
	var answer []byte
	req.SetResponseHandler(func(resp *http.Response) (err error) {
		answer, err = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
		return err
	})
	resp, err := p.client.Do(req)
	if resp != nil {
		defer func() { _ = resp.Body.Close() }()
	}
	switch {
	case err != nil:
		return err
	case resp.StatusCode >= http.StatusMultipleChoices:
		// The handler has not read the body of a last attempt that was itself worth retrying.
		rest, _ := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
		return refused(resp.StatusCode, cmp.Or(string(rest), string(answer)))
	}
	return decodeReply(answer, reply)
}

// decodeReply decodes a provider's answer. reply must have no slice or map, which could take many
// times the size of their JSON.
func decodeReply(answer []byte, reply any) error {
	if len(answer) > maxReplyBytes {
		return fmt.Errorf("the reply is over the limit of %d bytes", maxReplyBytes)
	}
	if err := json.Unmarshal(answer, reply); err != nil {
		return fmt.Errorf("the reply is not the JSON that this API returns: %w", err)
	}
	return nil
}

// stayOnOrigin follows a redirect only within the provider's own server, because the request carries the key.
func stayOnOrigin(next *http.Request, via []*http.Request) error {
	first := via[0].URL
	if len(via) >= 10 || next.URL.Scheme != first.Scheme || !strings.EqualFold(next.URL.Host, first.Host) {
		return http.ErrUseLastResponse
	}
	return nil
}

// shouldRetry adds the providers' own rules to the usual ones: the X-Should-Retry header, and statuses 408 and 409.
func shouldRetry(ctx context.Context, resp *http.Response, err error) (bool, error) {
	if err == nil && ctx.Err() == nil {
		if retry, err := strconv.ParseBool(resp.Header.Get("X-Should-Retry")); err == nil {
			return retry, nil
		}
		if resp.StatusCode == http.StatusRequestTimeout || resp.StatusCode == http.StatusConflict {
			return true, nil
		}
	}
	return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
}

// retryDelay waits as long as the provider asked, or else backs off. The summary's timeout bounds the wait.
func retryDelay(shortest, longest time.Duration, attempt int, resp *http.Response) time.Duration {
	if resp == nil {
		return retryablehttp.DefaultBackoff(shortest, longest, attempt, nil)
	}
	for _, asked := range []string{resp.Header.Get("Retry-After-Ms") + "ms", resp.Header.Get("Retry-After") + "s"} {
		if delay, err := time.ParseDuration(asked); err == nil && delay >= 0 {
			return delay
		}
	}
	if at, err := http.ParseTime(resp.Header.Get("Retry-After")); err == nil {
		return time.Until(at)
	}
	return retryablehttp.DefaultBackoff(shortest, longest, attempt, nil)
}

// refused describes an HTTP error. The body of a 401 or 403 is left out: it may quote part of the key.
func refused(status int, body string) error {
	reason := cmp.Or(gjson.Get(body, "error.message").Str, body)
	if status == http.StatusUnauthorized || status == http.StatusForbidden {
		reason = "check the API key in the node's environment"
	}
	return fmt.Errorf("the provider answered %d %s: %s", status, http.StatusText(status), reason)
}

// errCutOff refuses a reply that the model did not finish.
var errCutOff = errors.New("the reply was cut off")

// question is what a model is asked, in neither provider's format.
type question struct {
	instructions string
	history      string
	maxTokens    int
}

// object is a JSON object in a request.
type object = map[string]any
