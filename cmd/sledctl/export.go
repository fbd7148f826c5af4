package main

import (
	"bufio"
	"context"

	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	"github.com/sledmesh/sledmesh/internal/wire/eventfile"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type exportCmd struct {
	Scope string `placeholder:"SCOPE" help:"The events to export: ${scope}."`
}

func (c *exportCmd) Run(ctx context.Context, a *app) error {
	out := bufio.NewWriter(a.stdout)
	l := listEvents(a, &pb.ListEventsRequest{Scope: c.Scope})
	return l.each(ctx, a, func(p *pb.ListEventsResponse, _ bool) error {
		for _, e := range p.GetEvents() {
			line, err := eventfile.Marshal(e)
			if err != nil {
				return err
			}
			if _, err := out.WriteString(phrase.SafeJSON(line) + "\n"); err != nil {
				return err
			}
		}
		return out.Flush()
	})
}
