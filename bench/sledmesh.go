package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// node is a sledd or a gateway, with its defaults.
type node struct {
	*process
	*client.Client
	program, name, dir, address string
	// startup is how long its last start took, until it was ready.
	startup time.Duration
}

func (l *lab) startNode(program, name string, args ...string) (*node, error) {
	dir, err := os.MkdirTemp(l.scratch, name)
	if err != nil {
		return nil, err
	}
	n := &node{program: program, name: name, dir: dir}
	return n, l.boot(n, args...)
}

func (l *lab) boot(n *node, args ...string) (err error) {
	start := time.Now()
	args = append([]string{"--name", n.name, "--data", n.dir, "--port", "0", "--log-format", "json"}, args...)
	if l.profiles != "" {
		args = append(args, "--pprof")
	}
	n.process, err = l.start(nil, filepath.Join(l.bin, n.program), args...)
	if err != nil {
		return err
	}
	line, err := l.logged(n.process, `"msg":"ready"`)
	if err != nil {
		return err
	}
	n.startup = time.Since(start)
	var ready struct{ GRPC, HTTP string }
	if err := json.Unmarshal([]byte(line), &ready); err != nil {
		return err
	}
	c, err := client.New([]string{ready.GRPC}, client.Options{NoSocket: l.noSocket})
	if err != nil {
		return err
	}
	n.address, n.Client, l.firstHTTP = ready.GRPC, c, cmp.Or(l.firstHTTP, ready.HTTP)
	l.atEnd(func() { c.Close() })
	return nil
}

func (l *lab) join(inviter *node, program, name string) (*node, error) {
	invite, err := inviter.Cluster().CreateInvite(l.ctx, &pb.CreateInviteRequest{})
	if err != nil {
		return nil, err
	}
	return l.startNode(program, name, "--join", invite.GetToken())
}

// cluster starts sleds and, last, a gateway, and waits until all see each other.
func (l *lab) cluster(size int) ([]*node, error) {
	first, err := l.startNode("sledd", "alpha")
	if err != nil {
		return nil, err
	}
	nodes := []*node{first}
	for i := 1; i < size; i++ {
		program := "sledd"
		if i == size-1 {
			program = "gateway"
		}
		n, err := l.join(first, program, fmt.Sprintf("%s-%d", program, i))
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, n)
	}
	return nodes, l.await("the members to meet", 50*time.Millisecond, func() error {
		for _, n := range nodes {
			list, err := n.Cluster().ListSleds(l.ctx, &pb.ListSledsRequest{})
			up := 0
			for _, s := range list.GetSleds() {
				if s.GetState() == pb.SledState_SLED_STATE_UP {
					up++
				}
			}
			if err != nil {
				return err
			} else if up < size {
				return fmt.Errorf("%s sees %d of %d", n.name, up, size)
			}
		}
		return nil
	})
}

func (l *lab) eventsHeld(n *node) (held int, err error) {
	list, err := n.Cluster().ListSleds(l.ctx, &pb.ListSledsRequest{})
	for _, s := range list.GetSleds() {
		held += int(s.GetEvents())
	}
	return held, err
}

func (l *lab) awaitEvents(n *node, want int) error {
	return l.await("events to reach "+n.name, 20*time.Millisecond, func() error {
		held, err := l.eventsHeld(n)
		if err == nil && held < want {
			err = fmt.Errorf("it holds %d of %d", held, want)
		}
		return err
	})
}

// sledmesh calls a node through the Go client.
func (l *lab) sledmesh(n *node) system {
	var cursor string
	return system{
		name: "sledmesh", servers: []*process{n.process},
		append: func(first, count int) error {
			_, err := n.Append(l.ctx, &pb.AppendEventsRequest{Events: eventsFrom(first, count)})
			return err
		},
		readBack: func() (read tally, err error) {
			for {
				page, err := n.Events().ListEvents(l.ctx, &pb.ListEventsRequest{PageSize: 10_000, PageToken: cursor})
				if err != nil {
					return read, err
				}
				for _, e := range page.GetEvents() {
					read.add(payloadOf(e))
				}
				cursor = page.GetCursor()
				if page.GetNextPageToken() == "" {
					return read, nil
				}
			}
		},
		reader: func(name string) (reader, error) {
			session := n.Session(name)
			return reader{
				next: func(first int) error {
					resp, err := session.Next(l.ctx, nextBlock)
					return checkBlock(first, resp, err)
				},
				position: func() (int, error) { return l.position(n, name) },
			}, nil
		},
	}
}

var nextBlock = &pb.AssemblePromptContextRequest{MaxEvents: perRead, TextOnly: true}

// checkBlock takes the outcome of a call that should have told of perRead events from first on.
func checkBlock(first int, resp *pb.AssemblePromptContextResponse, err error) error {
	if err != nil {
		return err
	}
	_, rest, _ := strings.Cut(resp.GetText(), "\n")
	return checkRead(first, strings.Count(rest, "\n")-1, func(_, number int) bool {
		var line string
		line, rest, _ = strings.Cut(rest, "\n")
		return strings.HasSuffix(line, events[number].GetNote())
	})
}

func (l *lab) position(n *node, session string) (at int, err error) {
	resp, err := n.Sessions().GetSession(l.ctx, &pb.GetSessionRequest{Session: session})
	for _, mark := range resp.GetSession().GetMarks() {
		at += int(mark.GetSeq())
	}
	return at, err
}
