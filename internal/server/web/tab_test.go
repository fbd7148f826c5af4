package web_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
)

// tab is a page in Chromium.
type tab struct {
	t   testing.TB
	ctx context.Context
}

// startBrowser returns Chromium's first tab, or skips the test if browser tests are off.
func startBrowser(t testing.TB) *tab {
	if os.Getenv("SLEDMESH_TEST_BROWSER") == "" || testing.Short() {
		t.Skip("needs SLEDMESH_TEST_BROWSER, and no -short")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
	t.Cleanup(cancel)
	// Chromium's sandbox does not start for root, which CI is. No name resolves, so it reaches only loopback.
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.NoSandbox, chromedp.DisableGPU, chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := &tab{t, ctx}
	b.do(chromedp.EmulateViewport(1440, 900))
	return b
}

// open loads a page afresh, for a test that then fails if a script throws or the policy is broken.
func (p *tab) open(t testing.TB, address, fragment string) *tab {
	p = &tab{t, p.ctx}
	p.do(chromedp.Navigate("about:blank"), chromedp.EmulateViewport(1440, 900), chromedp.Navigate("http://"+address+"/"+fragment))
	p.eval(`window.faults = [];
		for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"])
			addEventListener(kind, (e) => faults.push(kind + " " + (e.message ?? e.reason ?? e.violatedDirective)))`)
	return p
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, steps...); err != nil {
		p.t.Fatal(err)
	}
}

// eval returns a script's value as JSON.
func (p *tab) eval(script string) string {
	p.t.Helper()
	return string(must(chromedp.Run(p.ctx, chromedp.Evaluate[[]byte](script)))(p.t))
}

// until waits for an expression to have a value.
func (p *tab) until(expression string, want any) {
	p.t.Helper()
	var got string
	defer func() {
		if p.t.Failed() {
			p.t.Logf("it is %s; the page says %.2000s", got, p.eval("document.body.innerText"))
		}
	}()
	test := fmt.Sprintf("JSON.stringify(%s) === JSON.stringify(%s) || String(JSON.stringify(%[1]s))", expression, must(json.Marshal(want))(p.t))
	nodetest.Eventually(p.t, fmt.Sprintf("%s is %v", expression, want), func() bool {
		got = p.eval(test)
		return got == "true"
	})
	if faults := p.eval("faults"); faults != "[]" {
		p.t.Fatalf("the page had faults: %s", faults)
	}
}

// shows waits until the visible elements that match a selector have exactly these texts.
func (p *tab) shows(selector string, texts ...string) {
	p.t.Helper()
	p.until(fmt.Sprintf("[...document.querySelectorAll(%q)].filter((e) => e.checkVisibility()).map((e) => e.textContent)", selector), append([]string{}, texts...))
}

func (p *tab) counts(selector string, n int) {
	p.t.Helper()
	p.until(fmt.Sprintf("document.querySelectorAll(%q).length", selector), n)
}

func (p *tab) click(selector string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.CSS(selector)))
}

func (p *tab) press(keys string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys))
}

// fitsAPhone checks that nothing makes the page itself scroll sideways.
func (p *tab) fitsAPhone() {
	p.t.Helper()
	p.do(chromedp.EmulateViewport(360, 740))
	p.until("[innerWidth, document.documentElement.scrollWidth - document.documentElement.clientWidth]", []int{360, 0})
	p.do(chromedp.EmulateViewport(1440, 900))
}
