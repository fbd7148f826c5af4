package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type usageCmd struct {
	Session string `arg:"" help:"The session's id."`
	File    string `arg:"" help:"A provider's usage object, or its whole response; - is standard input."`
	formatFlag
	Model           string         `required:"" placeholder:"M" help:"The model, as it was given to \"sledctl prompt\"."`
	Request         string         `placeholder:"FILE" help:"The request's body, if you built it yourself. A warning then says where its prefix changed."`
	RunID           string         `placeholder:"ID" help:"A new value starts the cache monitor afresh."`
	ID              string         `placeholder:"KEY" help:"Repeating the command with this key counts the response once. Default: the response's id."`
	At              time.Time      `placeholder:"TIME" help:"When the response came, in RFC 3339. Default: now."`
	CollapseRatio   *float64       `placeholder:"SHARE" help:"Reading less than this share of the cached prefix is a miss. Default: 0.5."`
	MinPrefixTokens *int32         `placeholder:"N" help:"The shortest prefix whose loss is a miss. Default: the model's."`
	CacheTTL        *time.Duration `name:"cache-ttl" placeholder:"DURATION" help:"How long the provider keeps a prefix. Default: the model's."`
	FailOnWarning   bool           `help:"Exit with an error if the cache was missed."`
}

func (c *usageCmd) Run(ctx context.Context, a *app) error {
	text, err := a.readText(c.File)
	if err != nil {
		return err
	}
	req := &pb.ReportUsageRequest{
		Format: c.Format, Model: c.Model, Usage: text, RunId: c.RunID, IdempotencyKey: c.ID,
		CollapseRatio: c.CollapseRatio, MinPrefixTokens: c.MinPrefixTokens, FailOnWarning: c.FailOnWarning,
	}
	if c.Request != "" {
		req.Request, err = c.readRequest(a)
		if err != nil {
			return err
		}
	}
	if !c.At.IsZero() {
		req.Time = timestamppb.New(c.At)
	}
	if c.CacheTTL != nil {
		req.CacheTtl = durationpb.New(*c.CacheTTL)
	}
	return a.call(ctx, func(ctx context.Context, cl *client.Client) error {
		resp, err := cl.Conversation(c.Session).Report(ctx, req)
		if err != nil {
			return err
		}
		a.noticeCaveats(resp)
		for _, w := range resp.GetWarnings() {
			a.notice("the cache was missed: %s", w.GetMessage())
		}
		switch {
		case resp.GetDuplicate():
			return a.reply(resp, "This response was reported before.")
		case resp.GetSkipped():
			return a.reply(resp, "Request %d has no usage, and is skipped.", resp.GetRequestNumber())
		case resp.GetCacheUnknown():
			return a.reply(resp, "Request %d: %d tokens. The usage does not say how many were read from the cache.",
				resp.GetRequestNumber(), resp.GetUncachedTokens())
		}
		return a.reply(resp, "Request %d: %d tokens read from the cache, %d written to it, %d uncached.",
			resp.GetRequestNumber(), resp.GetReadTokens(), resp.GetWrittenTokens(), resp.GetUncachedTokens())
	})
}

func (c *usageCmd) readRequest(a *app) (string, error) {
	if c.Request == "-" && c.File == "-" {
		return "", errors.New("the usage and the request cannot both be standard input")
	}
	text, err := a.readText(c.Request)
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty; want the request's body", inputName(c.Request))
	}
	return text, err
}
