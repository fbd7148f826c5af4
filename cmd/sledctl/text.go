package main

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sledmesh/sledmesh/internal/agent/phrase"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const maxText = 32 << 20

// readText returns the whole of a file argument.
func (a *app) readText(name string) (string, error) {
	file, err := a.open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	name = inputName(name)
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxText+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("%s: %w", name, err)
	case len(data) > maxText:
		return "", fmt.Errorf("%s is over the limit of 32 MiB", name)
	case !utf8.Valid(data):
		return "", fmt.Errorf("%s is not UTF-8; save it as UTF-8", name)
	}
	return string(data), nil
}

// inputName returns what a message calls a file argument.
func inputName(name string) string {
	if name == "-" {
		return "standard input"
	}
	return name
}

// readSetting is readText for a file that replaces a setting. It refuses a blank file, which
// would remove the setting and is more often the output of a command that failed.
func (a *app) readSetting(name string) (string, error) {
	text, err := a.readText(name)
	if err == nil && strings.TrimSpace(text) == "" {
		return "", fmt.Errorf(
			`%s is empty; to remove what it would set, give an empty value ("") in its place`, inputName(name))
	}
	return text, err
}

// readBlocks reads arguments of the form NAME=TEXT or NAME=@FILE.
func (a *app) readBlocks(args []string) ([]*pb.Block, error) {
	var blocks []*pb.Block
	for _, arg := range args {
		name, text, ok := strings.Cut(arg, "=")
		if !ok {
			return nil, fmt.Errorf("%.80q is not NAME=TEXT or NAME=@FILE", arg)
		}
		if file, ok := strings.CutPrefix(text, "@"); ok {
			content, err := a.readSetting(file)
			if err != nil {
				return nil, fmt.Errorf("block %q: %w", name, err)
			}
			// The same file must give the same cached prefix, whichever system checked it out.
			text = strings.TrimRight(strings.ReplaceAll(content, "\r\n", "\n"), "\n")
		}
		blocks = append(blocks, &pb.Block{Name: name, Text: text})
	}
	return blocks, nil
}

// printText prints text with each line indented, and with control characters escaped.
func (a *app) printText(indent, text string) error {
	var out strings.Builder
	for line := range strings.Lines(text) {
		cells := strings.Split(strings.TrimRight(line, "\r\n"), "\t")
		for i := range cells {
			cells[i] = phrase.Safe(cells[i])
		}
		out.WriteString(indent + strings.Join(cells, "\t") + "\n")
	}
	_, err := io.WriteString(a.stdout, out.String())
	return err
}

// printBlocks prints each block under its name. It labels the first stable blocks as stable.
func (a *app) printBlocks(blocks []*pb.Block, stable int) error {
	for i, b := range blocks {
		label := ""
		if i < stable {
			label = " (stable)"
		}
		if err := a.say("%s%s:", b.GetName(), label); err != nil {
			return err
		}
		if err := a.printText("  ", b.GetText()); err != nil {
			return err
		}
	}
	return nil
}
