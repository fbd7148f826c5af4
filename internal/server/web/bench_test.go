package web_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/sledmesh/sledmesh/internal/testing/nodetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkAMillionEvents times the first message of a stream, and with a
// browser the whole page, on a node with 2,000 stories and a million events.
func BenchmarkAMillionEvents(b *testing.B) {
	n := nodetest.New(b, "gw").Node("gw")
	stages := []string{"backlog", "coding", "review", "qa", "done"}
	for round := range 500 {
		events := make([]*pb.Event, 2000)
		for i := range events {
			events[i] = &pb.Event{
				Project: fmt.Sprint("project", i%4), Story: fmt.Sprint("story", i), FromStage: stages[(i+round)%5], ToStage: stages[(i+round+1)%5],
				Label: "Moved", Note: "A note of about the length of a commit's subject",
			}
		}
		logEvents(b, n, events...)
	}
	must(n.SessionClient.AssemblePromptContext(b.Context(), &pb.AssemblePromptContextRequest{Session: "s"}))(b)
	for _, c := range [][2]string{
		{"fleet", "view=fleet"}, {"one story", "view=fleet&scope=story:story7"}, {"no match", "view=fleet&scope=story:none"},
		{"search", "view=fleet&search=nothing"}, {"story page", "view=story&project=project3&story=story7"}, {"session", "view=session&id=s"},
	} {
		b.Run(c[0], func(b *testing.B) {
			start := cpuTime(b)
			for b.Loop() {
				v := watch(b, n, c[1])
				b.ReportMetric(float64(v.size), "bytes")
				v.body.Close()
			}
			b.ReportMetric((cpuTime(b)-start).Seconds()*1000/float64(b.N), "cpu-ms/op")
		})
	}
	b.Run("page", func(b *testing.B) {
		browser := startBrowser(b)
		for b.Loop() {
			browser.open(b, n.HTTPAddress, "").counts(".card, .event", 5*25+200)
		}
	})
}
