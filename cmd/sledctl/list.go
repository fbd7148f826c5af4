package main

import (
	"context"
	"io"
	"math"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sledmesh/sledmesh/internal/agent"
)

// page is the reply of a List call. Its first field holds the items.
type page interface {
	proto.Message
	GetNextPageToken() string
}

// listing reads and prints a List call, a page at a time.
type listing[P page, T proto.Message] struct {
	// limit, if positive, is the most items to read.
	limit int
	token string
	fetch func(ctx context.Context, size int32, token string) (P, error)
	items func(P) []T

	header []string
	row    func(T) []string
	empty  string // a hint for when there is nothing to list
}

// each connects, and visits every page after printing its caveats.
func (l listing[P, T]) each(ctx context.Context, a *app, visit func(p P, last bool) error) error {
	if err := a.connect(ctx); err != nil {
		return err
	}
	return l.pages(ctx, a, func(p P, last bool) error {
		a.noticeCaveats(p)
		a.noticeExpired(p)
		return visit(p, last)
	})
}

// noticeExpired says how many events a list or a watch has passed over. A block has a line for that instead.
func (a *app) noticeExpired(reply proto.Message) {
	if r, ok := reply.(interface{ GetExpired() uint32 }); ok && r.GetExpired() > 0 {
		a.notice("%s", agent.Expired(r.GetExpired()))
	}
}

// pages fetches and visits pages until the last one, or until the limit is reached.
func (l listing[P, T]) pages(ctx context.Context, a *app, visit func(p P, last bool) error) error {
	const pageSize = 5000
	token := l.token
	read := 0
	for {
		size := pageSize
		if l.limit > 0 {
			size = min(size, l.limit-read)
		}
		callCtx, cancel := a.deadline(ctx, 0)
		p, err := l.fetch(callCtx, int32(size), token)
		cancel()
		if err != nil {
			return err
		}
		token = p.GetNextPageToken()
		read += len(l.items(p))
		last := token == "" || l.limit > 0 && read >= l.limit
		if err := visit(p, last); err != nil || last {
			return err
		}
	}
}

// print prints a table or, under --json, one reply that holds every page's items.
func (l listing[P, T]) print(ctx context.Context, a *app) error {
	if a.JSON {
		return l.printJSON(ctx, a)
	}
	started := false
	return l.each(ctx, a, func(p P, last bool) error {
		var rows [][]string
		for _, item := range l.items(p) {
			if !started {
				rows = append(rows, l.header)
				started = true
			}
			rows = append(rows, l.row(item))
		}
		if last && !started {
			a.hint("%s", l.empty)
		}
		return a.table(rows...)
	})
}

// printJSON prints all pages as one reply, without holding them all in memory. It marshals each
// page with its items removed, and writes the items between the brackets of that empty list.
func (l listing[P, T]) printJSON(ctx context.Context, a *app) error {
	var opened, mayRepeat bool
	var expired uint64
	separator := ""
	return l.each(ctx, a, func(p P, last bool) error {
		items := l.items(p)
		m := p.ProtoReflect()
		fields := m.Descriptor().Fields()
		if flag := fields.ByName("may_repeat"); flag != nil {
			mayRepeat = mayRepeat || m.Get(flag).Bool()
			m.Set(flag, protoreflect.ValueOfBool(mayRepeat))
		}
		if field := fields.ByName("expired"); field != nil {
			expired += m.Get(field).Uint()
			m.Set(field, protoreflect.ValueOfUint32(uint32(min(expired, math.MaxUint32))))
		}
		m.Clear(fields.Get(0))
		rest, err := marshal(p)
		if err != nil {
			return err
		}
		opening, closing, _ := strings.Cut(rest, "[")

		var out strings.Builder
		if !opened {
			out.WriteString(opening + "[")
			opened = true
		}
		for _, item := range items {
			text, err := marshal(item)
			if err != nil {
				return err
			}
			out.WriteString(separator + text)
			separator = ","
		}
		if last {
			out.WriteString(closing + "\n")
		}
		_, err = io.WriteString(a.stdout, out.String())
		return err
	})
}
