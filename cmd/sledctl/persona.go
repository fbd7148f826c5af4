package main

import (
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type personaCmd struct {
	Set    personaSetCmd    `cmd:"" help:"Make a persona, or change its blocks, its stable count or its tools."`
	Show   personaShowCmd   `cmd:"" help:"Show a persona."`
	List   personaListCmd   `cmd:"" help:"List the personas."`
	Delete personaDeleteCmd `cmd:"" help:"Delete a persona's blocks and tools."`
}

type personaSetCmd struct {
	Name   string   `arg:"" help:"The persona's name, which \"sledctl session set --persona\" takes."`
	Block  []string `sep:"none" placeholder:"NAME=TEXT" help:"A block of the system prompt; NAME=@FILE reads it. Give all of them, in order."`
	Stable *uint32  `placeholder:"N" help:"How many of the first blocks are the same for every session, every day."`
	Tools  *string  `placeholder:"FILE" help:"A JSON array of tool definitions, in any format; \"\" removes the tools."`
}

func (c *personaSetCmd) Run(ctx context.Context, a *app) (err error) {
	persona := &pb.Persona{}
	mask := &fieldmaskpb.FieldMask{}
	if len(c.Block) > 0 {
		persona.Blocks, err = a.readBlocks(c.Block)
		mask.Paths = append(mask.Paths, "blocks")
	}
	if c.Stable != nil {
		persona.StableBlocks = *c.Stable
		mask.Paths = append(mask.Paths, "stable_blocks")
	}
	if c.Tools != nil && err == nil {
		mask.Paths = append(mask.Paths, "tools")
		if *c.Tools != "" {
			persona.Tools, err = a.readSetting(*c.Tools)
		}
	}
	if err != nil {
		return err
	}
	if len(mask.Paths) == 0 {
		return errors.New("nothing to set: give --block, --stable or --tools")
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		req := &pb.UpdatePersonaRequest{Name: c.Name, Persona: persona, UpdateMask: mask}
		resp, err := cl.Prompts().UpdatePersona(ctx, req)
		if err != nil {
			return err
		}
		p := resp.GetPersona()
		return a.reply(resp, "Persona %q has %s, %d of them stable.",
			c.Name, count(len(p.GetBlocks()), "block"), p.GetStableBlocks())
	})
}

type personaShowCmd struct {
	Name string `arg:"" help:"The persona's name."`
}

func (c *personaShowCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Prompts().GetPersona(ctx, &pb.GetPersonaRequest{Name: c.Name})
		if err != nil {
			return err
		}
		if a.JSON {
			return a.printJSON(resp)
		}
		p := resp.GetPersona()
		if err := a.printBlocks(p.GetBlocks(), int(p.GetStableBlocks())); err != nil || p.GetTools() == "" {
			return err
		}
		return a.say("Tools: %s", p.GetTools())
	})
}

type personaListCmd struct{}

func (*personaListCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		all := &pb.ListPersonasResponse{}
		for more := true; more; more = all.GetNextPageToken() != "" {
			page, err := cl.Prompts().ListPersonas(ctx, &pb.ListPersonasRequest{PageToken: all.GetNextPageToken()})
			if err != nil {
				return err
			}
			all.Names = append(all.Names, page.GetNames()...)
			all.NextPageToken = page.GetNextPageToken()
		}
		if a.JSON {
			return a.printJSON(all)
		}
		if len(all.GetNames()) == 0 {
			a.hint(`no personas; "sledctl persona set" makes one`)
		}
		for _, name := range all.GetNames() {
			if err := a.say("%s", name); err != nil {
				return err
			}
		}
		return nil
	})
}

type personaDeleteCmd struct {
	Name string `arg:"" help:"The persona's name."`
}

func (c *personaDeleteCmd) Run(ctx context.Context, a *app) error {
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Prompts().DeletePersona(ctx, &pb.DeletePersonaRequest{Name: c.Name})
		if err != nil {
			return err
		}
		return a.reply(resp, "Deleted persona %q.", c.Name)
	})
}
