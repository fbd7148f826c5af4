package web_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestAnOpenPageLosesARedactedText(t *testing.T) {
	n := nodetest.New(t, "a").Node("a")
	logEvents(t, n, &pb.Event{Story: "s", ToStage: "qa", Note: "use hunter22"})
	fleet, story := watch(t, n, "view=fleet"), watch(t, n, "view=story&story=s")
	fleet.until("events.0.note", `"use hunter22"`)
	must(n.Retention.Redact(t.Context(), &pb.RedactRequest{Text: "hunter22"}))(t)
	fleet.until("[events.0.note,board.columns.0.cards.0.note]", `["use [redacted]","use [redacted]"]`)
	story.until("history.items.0.note", `"use [redacted]"`)
	watch(t, n, "view=disk").until("retention.redactions.#.sled", `["a"]`)
}

func diskPage(t *testing.T, browser *tab) {
	n := nodetest.New(t, "gw").Node("gw")
	p := browser.open(t, n.HTTPAddress, "")
	p.click("#nav-disk")
	p.shows(".empty strong", "Everything, for ever", "None")
	p.counts("#use meter", 6)
	policy := &pb.RetentionPolicy{Events: durationpb.New(30 * day), Sessions: durationpb.New(90 * time.Minute), MaxBytes: 3 << 29}
	must(n.Retention.Set(t.Context(), &pb.SetRetentionRequest{Policy: policy}))(t)
	must(n.Retention.Redact(t.Context(), &pb.RedactRequest{Text: "hunter22"}))(t)
	p.shows("#policy dd, #due", "30 days", "for ever", "90 minutes", "1.5 GiB", "Nothing is due to go.")
	p.shows("#redactions td:nth-child(2)", "A text")
	p.fitsAPhone()
}
