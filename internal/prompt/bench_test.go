package prompt_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/sledmesh/sledmesh/internal/prompt"
	"github.com/sledmesh/sledmesh/internal/prompt/message"
	"github.com/sledmesh/sledmesh/internal/prompt/transcript"
)

// grown returns a session whose live window has about live tokens, in tool rounds of 450, behind
// compacted history of the given multiple of that.
func grown(t reporter, live, history int) *session {
	s := newSession(t, say("system", "Be careful."), say("user", task))
	code := strings.Repeat("\tif err := run(\"step\", n); err != nil {\n\t\treturn err\n\t}\n", 22)
	batch, err := transcript.Prepare(context.Background(), message.Chat, call("c")+result("c", code), "")
	s.must(err)
	target := request(message.Chat, 1_000_000).Target
	target.KeepTokens = 1
	for i := range history + 1 {
		if i > 0 {
			s.compact(target)
		}
		s.must(s.change(func(w *transcript.Window) (err error) {
			for err == nil && w.Tokens() < live {
				_, _, err = w.Append(batch, transcript.AppendOptions{})
			}
			return err
		}))
	}
	return s
}

// BenchmarkBuild appends one message to a session of 400,000 tokens and builds its prompt, with the
// window in memory (warm) and read from its records (cold).
func BenchmarkBuild(b *testing.B) {
	for _, history := range []int{1, 10} {
		base := grown(b, 400_000, history)
		for _, f := range message.Formats {
			for _, state := range []string{"warm", "cold"} {
				b.Run(fmt.Sprintf("history=%dx/%s/%s", history, f, state), func(b *testing.B) {
					s, r := *base, request(f, 1_000_000)
					_, err := s.tryBuild(r)
					s.must(err)
					b.ReportAllocs()
					for b.Loop() {
						next := s
						if state == "cold" {
							next.window = nil
						}
						next.window, err = transcript.Load(context.Background(), next.log, next.window, transcript.LoadOptions{})
						s.must(err)
						next.add(message.Chat, say("user", "And now the lexer."))
						built, err := prompt.Build(context.Background(), next.window.Fork(), r)
						s.must(err)
						if built.Tokens < 400_000 {
							b.Fatalf("only %d tokens", built.Tokens)
						}
					}
				})
			}
		}
	}
}

type countingLog struct {
	transcript.Records
	reads *int
}

func (l countingLog) Read(from, to uint64, fn func(uint64, []byte) error) error {
	return l.Records.Read(from, to, func(position uint64, data []byte) error {
		*l.reads++
		return fn(position, data)
	})
}

func TestHistoryBeforeTheLastCompactionIsNeverRead(t *testing.T) {
	var reads [2]int
	for i, history := range []int{1, 10} {
		s := grown(t, 10_000, history)
		_, err := transcript.Load(context.Background(), countingLog{s.log, &reads[i]}, nil, transcript.LoadOptions{})
		s.must(err)
	}
	if reads[1] > reads[0] {
		t.Errorf("loading read %d records, and %d with ten times the history", reads[0], reads[1])
	}
}
