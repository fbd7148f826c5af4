//go:build unix

package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestProxyServesUntilItIsStoppedAndShowsNoKey(t *testing.T) {
	c, n := alone(t)
	n.Log("42_login")
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"usage":{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":7}},"got":%s}`, must(io.ReadAll(r.Body)))
	}))
	defer upstream.Close()
	for mode, events := range map[string]int{"watch": 0, "manage": 1} {
		out, stop := c.start("--json", "proxy", "--listen", "127.0.0.1:0", "--upstream", upstream.URL+"?key=hidden", "--mode", mode)
		out.await(t, "\n")
		resp := must(http.Post(gjson.Get(out.String(), "url").Str+"/s/"+mode+"/v1/chat/completions", "application/json", //nolint:bodyclose // the linter cannot see through must
			strings.NewReader(`{"model":"gpt-5","messages":[{"role":"user","content":"Hello."}]}`)))
		equal(t, strings.Count(string(must(io.ReadAll(resp.Body))), "42_login"), events)
		resp.Body.Close()
		equal(t, stop(), 0)
		lacks(t, out.String(), "hidden")
		has(t, c.ok("cache", mode), "7 tokens")
	}
}

func TestProxyNamesWhatIsWrongWithItsFlags(t *testing.T) {
	c := ctl{t: t, addr: deadAddr}
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	taken := free.Addr().String()
	for flags, want := range map[string]string{
		"--upstream " + deadAddr:                           "starts with https://",
		"--upstream http://me:hidden@" + deadAddr:          "password",
		"--upstream http://" + deadAddr + " --window 8000": "need --mode manage",
		"--upstream http://" + deadAddr:                    "--listen",
	} {
		message := c.fails(append([]string{"proxy", "--listen", taken}, strings.Fields(flags)...)...)
		has(t, message, want)
		lacks(t, message, "hidden")
	}
	free.Close()
	has(t, c.fails("proxy", "--listen", taken, "--upstream", "http://"+taken), "own address")
}
