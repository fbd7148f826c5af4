package main

import (
	"context"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type memoryCmd struct {
	Set  memorySetCmd  `cmd:"" help:"Change some of a session's memory blocks."`
	Show memoryShowCmd `cmd:"" help:"Show a session's memory blocks."`
}

type memorySetCmd struct {
	Session string   `arg:"" help:"The session's id."`
	Blocks  []string `arg:"" sep:"none" name:"name=text" help:"A block; NAME=@FILE reads it, and NAME= deletes it."`
}

func (c *memorySetCmd) Run(ctx context.Context, a *app) error {
	blocks, err := a.readBlocks(c.Blocks)
	if err != nil {
		return err
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Prompts().UpdateMemory(ctx, &pb.UpdateMemoryRequest{Session: c.Session, Blocks: blocks})
		if err != nil {
			return err
		}
		return a.reply(resp, "Session %q has %s.", c.Session, count(len(resp.GetBlocks()), "memory block"))
	})
}

type memoryShowCmd struct {
	Session string `arg:"" help:"The session's id."`
}

func (c *memoryShowCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Prompts().GetMemory(ctx, &pb.GetMemoryRequest{Session: c.Session})
		if err != nil {
			return err
		}
		if a.JSON {
			return a.printJSON(resp)
		}
		return a.printBlocks(resp.GetBlocks(), 0)
	})
}
