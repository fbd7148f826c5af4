package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// dialect is how a format writes a request and a tool round. round takes a number and the result.
type dialect struct{ name, path, request, round string }

var dialects = []dialect{
	{"Chat", "/v1/chat/completions", `{"model":"gpt-5","messages":[%s]}`,
		`{"role":"assistant","tool_calls":[{"id":"c%d","type":"function",` +
			`"function":{"name":"read","arguments":"{}"}}]},{"role":"tool","tool_call_id":"c%[1]d","content":%q}`},
	{"Responses", "/v1/responses", `{"model":"gpt-5","input":[%s]}`,
		`{"type":"function_call","call_id":"c%d","name":"read","arguments":"{}"},` +
			`{"type":"function_call_output","call_id":"c%[1]d","output":%q}`},
	{"Anthropic", "/v1/messages", `{"model":"claude-opus-4-5","max_tokens":4096,"messages":[%s]}`,
		`{"role":"assistant","content":[{"type":"tool_use","id":"c%d","name":"read","input":{}}]},` +
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"c%[1]d","content":%q}]}`},
}

// body returns a request of 50,000 tokens in 100 tool rounds, followed by some short rounds.
func (d dialect) body(short int) string {
	messages := []string{`{"role":"user","content":"Find the fault in the parser."}`}
	for n := range 100 + short {
		result := "No change."
		if n < 100 {
			result = strings.Repeat("\tif err := parse(\"word\"); err != nil {\n", 38) // 13 tokens a line
		}
		messages = append(messages, fmt.Sprintf(d.round, n, result))
	}
	return fmt.Sprintf(d.request, strings.Join(messages, ","))
}

// relay is a proxy. Its mode is "bare" for the standard library's.
type relay struct {
	*process
	mode, url string
}

func (l *lab) startRelay(mode, upstream string, n *node) (*relay, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	env, args := []string{serverVariable + "=" + upstream}, []string(nil)
	if mode != "bare" {
		program = filepath.Join(l.bin, "sledctl")
		args = []string{
			"proxy", "--json", "--addr", n.address, "--listen", "127.0.0.1:0", "--upstream", upstream, "--mode", mode,
		}
	}
	r := &relay{mode: mode}
	r.process, err = l.start(env, program, args...)
	if err != nil {
		return nil, err
	}
	line, err := l.logged(r.process, `"url"`)
	if err != nil {
		return nil, err
	}
	var announced struct{ URL string }
	err = json.Unmarshal([]byte(line), &announced)
	r.url = announced.URL
	return r, err
}

// post sends a request, and checks that it reached the provider whole: as it was, or with events added.
func (r *relay) post(ctx context.Context, d dialect, session, body string, h http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url+d.path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = h
	req.Header.Set("X-Sledmesh-Session", r.mode+"-"+session)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	received, _ := strconv.Atoi(resp.Header.Get(receivedHeader)) // 0 if the provider was not reached
	if received < len(body) || (received > len(body)) != (r.mode == "manage") {
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		return nil, fmt.Errorf("%s passed on %d bytes for %d: %.300s", r.mode, received, len(body), text)
	}
	return resp, nil
}

// proxyRow measures both modes of "sledctl proxy" beside a bare reverse proxy.
func (l *lab) proxyRow() (figures []figure, err error) {
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return nil, err
	}
	upstream := l.startProvider()
	relays := make([]*relay, 3)
	for i, mode := range []string{"bare", "watch", "manage"} {
		relays[i], err = l.startRelay(mode, upstream, n)
		if err != nil {
			return nil, err
		}
	}
	for _, d := range dialects {
		times, err := l.requestTimes(n, relays, d)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", d.name, err)
		}
		figures = append(figures, added("watch, "+d.name, times[1], times[0], "1 ms"),
			added("manage, "+d.name, times[2], times[0], "5 ms"))
	}
	delays := make([]samples, len(relays))
	for i, r := range relays {
		delays[i], err = l.chunkDelays(r)
		if err != nil {
			return nil, err
		}
	}
	for i, r := range relays[1:] {
		megabytes, err := l.openStreams(r)
		if err != nil {
			return nil, err
		}
		figures = append(figures, added(r.mode+", a chunk", delays[i+1], delays[0], "1 ms"),
			figure{Name: r.mode + ", open streams", Ours: megabytes, Unit: "MB", goal: "200 MB"})
	}
	return figures, nil
}

func added(name string, ours, bare samples, goal string) figure {
	return figure{
		Name: name, Ours: ours.median() - bare.median(), Unit: "ms added", goal: goal,
		detail: fmt.Sprintf("median %s ms, p99 %s; bare: %s, %s", number(ours.median()), number(ours.quantile(0.99)),
			number(bare.median()), number(bare.quantile(0.99))),
	}
}

// requestTimes plays one conversation through each relay in turn, with an event before every third request.
func (l *lab) requestTimes(n *node, relays []*relay, d dialect) ([]samples, error) {
	times := make([]samples, len(relays))
	turns := l.count(100) + 1
	for turn := range turns {
		if turn%3 == 0 {
			if _, err := n.Append(l.ctx, &pb.AppendEventsRequest{Events: eventsFrom(turn, 1)}); err != nil {
				return nil, err
			}
		}
		body := d.body(turn)
		for i, r := range relays {
			start := time.Now()
			resp, err := r.post(l.ctx, d, d.name, body, http.Header{})
			if err != nil {
				return nil, err
			}
			_, err = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
			if turn > 0 { // the first request stores the whole history
				times[i] = append(times[i], milliseconds(time.Since(start)))
			}
			// The pause stands for the client's tool, and keeps one relay's report out of the next one's time.
			if err := cmp.Or(err, l.pause(10*time.Millisecond)); err != nil {
				return nil, err
			}
		}
	}
	return times, cmp.Or(l.awaitReports(n, "watch-"+d.name, turns), l.awaitReports(n, "manage-"+d.name, turns))
}

func (l *lab) awaitReports(n *node, session string, want int) error {
	return l.await("the usage reports", 10*time.Millisecond, func() error {
		req, got := &pb.ListUsageRequest{Session: session}, 0
		for more := true; more; more = req.GetPageToken() != "" {
			page, err := n.Prompts().ListUsage(l.ctx, req)
			if err != nil {
				return err
			}
			got, req.PageToken = got+len(page.GetEntries()), page.GetNextPageToken()
		}
		if got != want {
			return fmt.Errorf("session %s has %d of %d", session, got, want)
		}
		return nil
	})
}

// chunkDelays returns how long each chunk of a stream took from the provider to the caller.
func (l *lab) chunkDelays(r *relay) (delays samples, err error) {
	chunks := l.count(1000)
	h := http.Header{chunksHeader: {fmt.Sprint(chunks)}}
	resp, err := r.post(l.ctx, dialects[0], "stream", dialects[0].body(0), h)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	for stream := bufio.NewReader(resp.Body); len(delays) < chunks; {
		var sent time.Duration
		if _, err := fmt.Fscanf(stream, chunkFormat+"\n", &sent); err != nil {
			return nil, fmt.Errorf("%s, chunk %d: %w", r.mode, len(delays)+1, err)
		}
		delays = append(delays, milliseconds(time.Since(epoch)-sent))
	}
	return delays, nil
}

// openStreams opens 1,000 streams, 50 at a time and each in its own session, and returns the relay's peak memory.
func (l *lab) openStreams(r *relay) (float64, error) {
	ctx, hangUp := context.WithCancel(l.ctx)
	defer hangUp()
	body := dialects[0].body(0)
	err := together(l.count(50), func(caller int) error {
		for i := range 20 {
			h := http.Header{chunksHeader: {"1"}, holdHeader: {"1"}}
			resp, err := r.post(ctx, dialects[0], fmt.Sprint(caller, "-", i), body, h) //nolint:bodyclose // hangUp does
			if err != nil {
				return err
			}
			if _, err := resp.Body.Read(make([]byte, 1)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return r.megabytes(residentPeak)
}
