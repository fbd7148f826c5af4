// Command user stands for someone else's program: it logs an event, and prints a session's block.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func main() {
	c, err := client.New(os.Args[1:], client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	event := &pb.Event{Story: "42_login", FromStage: "backlog", ToStage: "coding", Label: "DepsMet"}
	if _, err := c.Append(context.Background(), &pb.AppendEventsRequest{Events: []*pb.Event{event}}); err != nil {
		log.Fatal(err)
	}
	news, err := c.Session("s").Next(context.Background(), nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(news.GetText())
}
