package main

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/png"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const mebibyte = 1 << 20

// setPolicy replaces the whole policy.
func (l *lab) setPolicy(n *node, policy *pb.RetentionPolicy) error {
	all := &fieldmaskpb.FieldMask{Paths: []string{"*"}}
	_, err := n.Retention().SetRetention(l.ctx, &pb.SetRetentionRequest{Policy: policy, UpdateMask: all})
	return err
}

func (l *lab) boundedEventsRow() ([]figure, error) {
	const batch = 256
	return l.fillPastLimit(batch*eventBytes, func(n *node, i int) error { return l.sledmesh(n).append(i*batch, batch) })
}

func (l *lab) boundedSessionsRow() ([]figure, error) {
	message, err := screenshot()
	if err != nil {
		return nil, err
	}
	return l.fillPastLimit(len(message), func(n *node, _ int) error {
		return l.appendMessages(&conversation{node: n, session: rand.Text()}, message)
	})
}

// screenshot returns a user's message of about 256 KiB. It is mostly a picture, because counting the
// tokens of so much text would take an hour.
func screenshot() (string, error) {
	picture := image.NewGray(image.Rect(0, 0, 512, 384))
	_, _ = rand.Read(picture.Pix) // never fails
	var file bytes.Buffer
	err := png.Encode(&file, picture)
	return fmt.Sprintf(`{"role":"user","content":[{"type":"text","text":"What is wrong here?"},`+
		`{"type":"image_url","image_url":{"url":"data:image/png;base64,%s"}}]}`,
		base64.StdEncoding.EncodeToString(file.Bytes())), err
}

// fillPastLimit writes ten times the size limit as fast as it can, and follows the node's directory and
// memory. write adds some bytes at each call.
func (l *lab) fillPastLimit(each int, write func(n *node, i int) error) ([]figure, error) {
	const steps = 10
	limit, calls := max(l.count(1<<30), 16*mebibyte), max(l.count(1<<30)/each, 1)
	n, err := l.startNode("sledd", "alpha")
	if err == nil {
		err = l.setPolicy(n, &pb.RetentionPolicy{MaxBytes: uint64(limit)})
	}
	var disk, resident samples
	start := time.Now()
	for step := 0; step < steps && err == nil; step++ {
		var most float64
		var looked time.Time
		for i := 0; i < calls && err == nil; i++ {
			err = write(n, step*calls+i)
			if err == nil && time.Since(looked) > 100*time.Millisecond {
				var bytes float64
				bytes, err = diskBytes(n.dir)
				most, looked = max(most, bytes), time.Now()
			}
		}
		megabytes, readErr := n.megabytes(residentNow)
		disk, resident, err = append(disk, most/mebibyte), append(resident, megabytes), errors.Join(err, readErr)
		fmt.Fprintf(l.log, "tenth %d: %.0f MiB on disk, %.0f MB resident\n", step+1, most/mebibyte, megabytes)
	}
	if err != nil {
		return nil, err
	}
	written := float64(steps * calls * each)
	return []figure{{
		Ours: slices.Max(disk), Unit: "MiB", goal: fmt.Sprintf("%d MiB", limit*5/4/mebibyte),
		detail: fmt.Sprintf("%s MiB written at %s MiB a second; in each tenth, the directory's peak: %.0f MiB, "+
			"and resident: %.0f MB", number(written/mebibyte), number(written/mebibyte/time.Since(start).Seconds()),
			[]float64(disk), []float64(resident)),
	}}, nil
}

// passRow compares the rate of 64 callers' appends during a pass, which removes a million of
// their events and request ids, with their rate just before.
func (l *lab) passRow() ([]figure, error) {
	n, err := l.startNode("sledd", "alpha")
	if err != nil {
		return nil, err
	}
	var appended atomic.Int64
	var over atomic.Bool
	done := make(chan error, 1)
	go func() {
		done <- together(64, func(int) (err error) {
			for !over.Load() && err == nil {
				err = l.sledmesh(n).append(int(appended.Add(1)), 1)
			}
			over.Store(true)
			return err
		})
	}()
	rateDuring := func(do func() error) (float64, time.Duration, error) {
		before, start := appended.Load(), time.Now()
		err := do()
		return float64(appended.Load()-before) / time.Since(start).Seconds(), time.Since(start), err
	}
	var ratios, seconds samples
	for round := 0; round < min(l.rounds, 3) && err == nil; round++ {
		enough := appended.Load() + int64(l.count(1_000_000))
		usual, _, fillErr := rateDuring(func() (err error) {
			for appended.Load() < enough && !over.Load() && err == nil {
				err = l.pause(10 * time.Millisecond)
			}
			return err
		})
		during, took, passErr := rateDuring(func() error { return l.expireAll(n) })
		ratios, seconds = append(ratios, during/usual), append(seconds, took.Seconds())
		err = errors.Join(fillErr, passErr)
	}
	over.Store(true)
	if err := errors.Join(err, <-done); err != nil {
		return nil, err
	}
	return []figure{{
		Ours: ratios.median(), Unit: "x", goal: "0.8 x", detail: fmt.Sprintf("%v; a pass took %v s", ratios, seconds),
	}}, nil
}

// expireAll runs passes until one has removed the events that are older than a second.
func (l *lab) expireAll(n *node) error {
	err := l.setPolicy(n, &pb.RetentionPolicy{Events: durationpb.New(time.Second)})
	if err == nil {
		err = l.await("events to expire", 100*time.Millisecond, func() error {
			_, err := n.Retention().ApplyRetention(l.ctx, &pb.ApplyRetentionRequest{})
			page, listErr := n.Events().ListEvents(l.ctx, &pb.ListEventsRequest{PageSize: 1})
			if page.GetExpired() == 0 {
				err = errors.Join(err, errors.New("none has"))
			}
			return errors.Join(err, listErr)
		})
	}
	return errors.Join(err, l.setPolicy(n, nil))
}

// redactRow redacts a text that is in 100 of 10 million events, far from each other.
func (l *lab) redactRow() ([]figure, error) {
	const copies = 100
	n, err := l.startNode("sledd", "alpha")
	secret, between := "sk-"+rand.Text(), l.count(10_000_000/copies)
	for i := 0; i < copies && err == nil; i++ {
		leak := &pb.Event{Story: fmt.Sprint("leak-", i), Note: "try " + secret}
		_, err = n.Append(l.ctx, &pb.AppendEventsRequest{Events: []*pb.Event{leak}})
		err = errors.Join(err, l.sledmesh(n).load(i*between, between))
	}
	if err != nil {
		return nil, err
	}
	start := time.Now()
	resp, err := n.Retention().Redact(l.ctx, &pb.RedactRequest{Text: secret})
	took := time.Since(start)
	left, listErr := n.Events().ListEvents(l.ctx, &pb.ListEventsRequest{Search: "try [redacted]"})
	if err := errors.Join(err, listErr); err != nil {
		return nil, err
	}
	if resp.GetEvents() != copies || len(left.GetEvents()) != copies || strings.Contains(left.String(), secret) {
		return nil, fmt.Errorf("%d events were said to hold the text, and %d are redacted",
			resp.GetEvents(), len(left.GetEvents()))
	}
	return []figure{{
		Ours: took.Seconds(), Unit: "s", goal: "60 s",
		detail: fmt.Sprintf("among %d events, until the text has left the files", copies*between),
	}}, nil
}
