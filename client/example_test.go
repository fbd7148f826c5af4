package client_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sledmesh/sledmesh/client"
	"github.com/sledmesh/sledmesh/internal/server/node"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// startSled stands in for a running "sledd --name alpha".
func startSled() (addr string, stop func()) {
	var config node.Config
	config.Name, config.Dir = "alpha", must(os.MkdirTemp("", "sledmesh-example"))
	sled := must(node.Start(context.Background(), config))
	return sled.GRPCAddress, func() {
		sled.Close()
		os.RemoveAll(config.Dir)
	}
}

// Log an event, and tell a session of it once.
func Example() {
	addr, stop := startSled()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	c, err := client.New([]string{addr}, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	_, err = c.Append(ctx, &pb.AppendEventsRequest{Events: []*pb.Event{{
		Story: "42_login", FromStage: "backlog", ToStage: "coding", Label: "DepsMet",
		Time: timestamppb.New(time.Date(2026, 3, 2, 9, 14, 7, 0, time.UTC)),
	}}})
	if err != nil {
		log.Fatal(err)
	}

	session := c.Session("planner")
	for range 2 {
		news, err := session.Next(ctx, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Print(news.GetText()) // the second time, nothing is new
	}
	// Output:
	// <system-reminder>
	// 2026-03-02T09:14:07Z alpha 42_login: backlog -> coding (DepsMet)
	// </system-reminder>
}

// Wait until a story is done.
func ExampleClient_Watch() {
	addr, stop := startSled()
	defer stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	c, err := client.New([]string{addr}, client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	_, err = c.Append(ctx, &pb.AppendEventsRequest{Events: []*pb.Event{
		{Story: "42_login", ToStage: "qa"}, {Story: "43_search", ToStage: "done"}, {Story: "42_login", ToStage: "done"},
	}})
	if err != nil {
		log.Fatal(err)
	}

	for resp, err := range c.Watch(ctx, &pb.WatchEventsRequest{Scope: "story:42_login"}) {
		if err != nil {
			log.Fatal(err)
		}
		for _, e := range resp.GetEvents() {
			fmt.Println(e.GetStory(), e.GetToStage())
			if e.GetToStage() == "done" {
				return
			}
		}
	}
	// Output:
	// 42_login qa
	// 42_login done
}
