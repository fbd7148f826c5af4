package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// The plain rows call with generated unary stubs, as other languages do, beside
// a gRPC server with default options whose one call does nothing.

const (
	plainCallers = 64
	plainGoal    = "0.7 x"
	// If this variable is "empty", the program runs as that server. If it is a URL, the
	// program runs as a bare reverse proxy for it.
	serverVariable = "BENCH_SERVER"
	empty          = "empty"
)

type emptyServer struct {
	pb.UnimplementedClusterServiceServer
}

func (emptyServer) GetNode(context.Context, *pb.GetNodeRequest) (*pb.GetNodeResponse, error) {
	return &pb.GetNodeResponse{}, nil
}

func serveIfAsked() {
	kind := os.Getenv(serverVariable)
	if kind == "" {
		return
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	if strings.HasPrefix(kind, "http://") {
		serveBareProxy(listener, kind)
	}
	server := grpc.NewServer()
	pb.RegisterClusterServiceServer(server, emptyServer{})
	fmt.Println("listening", listener.Addr())
	log.Fatal(server.Serve(listener))
}

func (l *lab) dial(address string) (*grpc.ClientConn, error) {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err == nil {
		l.atEnd(func() { conn.Close() })
	}
	return conn, err
}

// startSelf starts this program as a gRPC server.
func (l *lab) startSelf(kind string) (*process, *grpc.ClientConn, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	p, err := l.start([]string{serverVariable + "=" + kind}, self)
	if err != nil {
		return nil, nil, err
	}
	line, err := l.logged(p, "listening")
	if err != nil {
		return nil, nil, err
	}
	conn, err := l.dial(strings.Fields(line)[1])
	return p, conn, err
}

func (l *lab) raceEmpty(ours contender) ([]figure, error) {
	p, conn, err := l.startSelf(empty)
	if err != nil {
		return nil, err
	}
	stub := pb.NewClusterServiceClient(conn)
	w := work{
		call: func(int, int) error {
			_, err := stub.GetNode(l.ctx, &pb.GetNodeRequest{})
			return err
		},
		check: func([]int) error { return nil }, // it writes nothing
	}
	emptyCall := contender{"empty call", []*process{p}, func(int) (work, error) { return w, nil }}
	return l.race(plainGoal, plainCallers, 1, []contender{ours, emptyCall})
}

// plain starts a sled, and calls it through the stubs.
func (l *lab) plain() (system, error) {
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return system{}, err
	}
	conn, err := l.dial(n.address)
	if err != nil {
		return system{}, err
	}
	s, appends, sessions := l.sledmesh(n), pb.NewEventServiceClient(conn), pb.NewSessionServiceClient(conn)
	s.append = func(first, count int) error {
		_, err := appends.AppendEvents(l.ctx, &pb.AppendEventsRequest{Events: eventsFrom(first, count)})
		return err
	}
	s.reader = func(name string) (reader, error) {
		req := &pb.AssemblePromptContextRequest{Session: name, MaxEvents: perRead, TextOnly: true}
		return reader{
			next: func(first int) error {
				resp, err := sessions.AssemblePromptContext(l.ctx, req)
				return checkBlock(first, resp, err)
			},
			position: func() (int, error) { return l.position(n, name) },
		}, nil
	}
	return s, nil
}

func (l *lab) plainAppendRow() ([]figure, error) {
	s, err := l.plain()
	if err != nil {
		return nil, err
	}
	return l.raceEmpty(s.appending(plainCallers, 1))
}

func (l *lab) plainContextRow() ([]figure, error) {
	s, err := l.plain()
	if err != nil {
		return nil, err
	}
	ours, err := l.reading(s, plainCallers)
	if err != nil {
		return nil, err
	}
	return l.raceEmpty(ours)
}
