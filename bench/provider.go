package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"time"
)

// These request headers script the provider's reply.
const (
	// chunksHeader asks for a stream of so many chunks. Each holds the time at which it was sent.
	chunksHeader = "Bench-Chunks"
	// holdHeader keeps the stream open after its chunks, until the caller hangs up.
	holdHeader = "Bench-Hold"
)

// receivedHeader, in a reply, is the length of the request that reached the provider.
const receivedHeader = "Bench-Received"

// epoch lets the provider and its callers, which share a process, share a monotonic clock.
var epoch = time.Now()

// startProvider starts a mock provider that answers at once, and returns its URL.
func (l *lab) startProvider() string {
	server := httptest.NewServer(http.HandlerFunc(answer))
	l.atEnd(server.Close)
	return server.URL
}

func answer(w http.ResponseWriter, r *http.Request) {
	size, err := io.Copy(io.Discard, r.Body)
	if err != nil {
		return
	}
	w.Header().Set(receivedHeader, strconv.FormatInt(size, 10))
	chunks, _ := strconv.Atoi(r.Header.Get(chunksHeader)) // 0 if there is none
	if chunks == 0 {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"usage":%s}`, usages[r.URL.Path])
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for range chunks {
		time.Sleep(2 * time.Millisecond)
		fmt.Fprintf(w, chunkFormat+"\n", time.Since(epoch))
		if http.NewResponseController(w).Flush() != nil {
			return
		}
	}
	if r.Header.Get(holdHeader) != "" {
		<-r.Context().Done()
	}
}

const chunkFormat = `data: {"sent":%d,"choices":[{"index":0,"delta":{"content":"word"}}]}` + "\n"

var usages = map[string]string{
	"/v1/chat/completions": `{"prompt_tokens":50000,"prompt_tokens_details":{"cached_tokens":49000}}`,
	"/v1/responses":        `{"input_tokens":50000,"input_tokens_details":{"cached_tokens":49000}}`,
	"/v1/messages":         `{"input_tokens":1000,"cache_read_input_tokens":49000}`,
}

// serveBareProxy runs the standard library's reverse proxy, with nothing added.
func serveBareProxy(listener net.Listener, upstream string) {
	target, err := url.Parse(upstream)
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: httputil.NewSingleHostReverseProxy(target), ReadHeaderTimeout: time.Minute}
	fmt.Printf("{\"url\":\"http://%s\"}\n", listener.Addr())
	log.Fatal(server.Serve(listener))
}
