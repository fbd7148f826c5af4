package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/sledmesh/sledmesh/internal/platform/atomicfile"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

type backupCmd struct {
	File string `arg:"" help:"The file to write; - is standard output."`
}

func (*backupCmd) Help() string {
	return `The file holds the node's private key, so only you can read it. It appears whole or not at all.
"sledd restore FILE --data DIR" reads it.`
}

func (c *backupCmd) Run(ctx context.Context, a *app) error {
	if c.File == "-" && isTerminal(a.stdout) {
		return errors.New("a backup is not text: name a file, or redirect the output")
	}
	if err := a.connect(ctx); err != nil {
		return err
	}
	size := 0
	download := func(w io.Writer) error {
		stream, err := a.client.Cluster().Backup(ctx, &pb.BackupRequest{})
		for err == nil {
			var piece *pb.BackupResponse
			piece, err = stream.Recv()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err == nil {
				size += len(piece.GetData())
				_, err = w.Write(piece.GetData())
			}
		}
		return err
	}
	if c.File == "-" {
		return download(a.stdout)
	}
	if err := atomicfile.Write(c.File, 0o600, download); err != nil {
		return fmt.Errorf("no backup was written: %w", err)
	}
	if a.JSON {
		return json.NewEncoder(a.stdout).Encode(map[string]any{"sled": a.node.GetName(), "file": c.File, "bytes": size})
	}
	return a.say("Backed up %s to %s (%s).", a.node.GetName(), c.File, count(size, "byte"))
}
