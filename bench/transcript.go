package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// transcriptShape is a kind of conversation. unit returns the messages of its nth step.
type transcriptShape struct {
	name string
	unit func(n int) string
}

var transcriptShapes = []transcriptShape{
	{"tool rounds", func(n int) string {
		return fmt.Sprintf(`{"role":"assistant","tool_calls":[{"id":"call_%d","type":"function",`+
			`"function":{"name":"read","arguments":"{}"}}]}{"role":"tool","tool_call_id":"call_%d","content":%q}`,
			n, n, strings.Repeat(" word", 200))
	}},
	{"large user messages", func(int) string {
		return fmt.Sprintf(`{"role":"user","content":%q}`, strings.Repeat(" word", 1<<20/5))
	}},
}

// transcriptRow compares a short append to an uncompacted transcript of 1 GiB with one to a
// transcript of 1 MiB.
func (l *lab) transcriptRow() (figures []figure, err error) {
	for _, shape := range transcriptShapes {
		f, err := l.transcriptFigure(shape)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", shape.name, err)
		}
		figures = append(figures, f)
		l.clear()
	}
	return figures, nil
}

// conversation is a session that is being appended to.
type conversation struct {
	node    *node
	session string
	// position is how many messages it has.
	position uint64
	// The median short append of each round, in microseconds.
	medians samples
}

func (l *lab) transcriptFigure(shape transcriptShape) (figure, error) {
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return figure{}, err
	}
	short, long := &conversation{node: n, session: "short"}, &conversation{node: n, session: "long"}
	if err := l.fillTranscript(long, shape, l.count(1<<30)); err != nil {
		return figure{}, err
	}
	if err := l.fillTranscript(short, shape, l.count(1<<20)); err != nil {
		return figure{}, err
	}
	for range l.rounds + 1 {
		for _, c := range []*conversation{short, long} {
			var times samples
			for range l.count(200) {
				took, err := l.shortAppend(c)
				if err != nil {
					return figure{}, err
				}
				times = append(times, 1000*milliseconds(took))
			}
			c.medians = append(c.medians, times.median())
		}
	}
	short.medians, long.medians = short.medians[1:], long.medians[1:] // the first round warms up
	n.kill()
	if err := l.boot(n); err != nil {
		return figure{}, err
	}
	cold, err := l.shortAppend(long)
	if err != nil {
		return figure{}, err
	}
	peak, err := n.megabytes(residentPeak)
	return figure{
		Name: shape.name, Ours: long.medians.median() / short.medians.median(), Unit: "x", goal: "2 x",
		detail: fmt.Sprintf("%d messages: %v µs; %d messages: %v µs; "+
			"the first after a restart: %s ms, at %s MB resident",
			long.position, long.medians, short.position, short.medians, number(milliseconds(cold)), number(peak)),
	}, err
}

// fillTranscript appends at least the given bytes of messages.
func (l *lab) fillTranscript(c *conversation, shape transcriptShape, bytes int) error {
	const batchBytes = 24 << 20
	for step := 0; bytes > 0; {
		var units []string
		for size := 0; size < batchBytes && bytes > 0; step++ {
			unit := shape.unit(step)
			units = append(units, unit)
			size += len(unit)
			bytes -= len(unit)
		}
		if err := l.appendMessages(c, strings.Join(units, "\n")); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) shortAppend(c *conversation) (time.Duration, error) {
	start := time.Now()
	err := l.appendMessages(c, `{"role":"user","content":"And now the lexer."}`)
	return time.Since(start), err
}

// appendMessages passes the conversation's position, so it fails if the node has lost a message.
func (l *lab) appendMessages(c *conversation, messages string) error {
	resp, err := c.node.Prompts().AppendMessages(l.ctx, &pb.AppendMessagesRequest{
		Session: c.session, Format: client.OpenAIChat, Messages: messages, Position: &c.position,
	})
	c.position += uint64(resp.GetCount())
	return err
}
