package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/wire/eventfile"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	importBatch = 2000
	maxKey      = 256
)

type importCmd struct {
	File string `arg:"" help:"JSON Lines or a JSON array; - is standard input."`
	Skip int    `placeholder:"N" help:"Leave out the first N records, to go on after an import that stopped."`
	appendFlags
}

func (*importCmd) Help() string {
	return `A record has "story", and any of "from", "to", "event", "project", "note", "id", "at", "session" and "sled":

  {"story":"42_login","from":"backlog","to":"coding","event":"DepsMet","id":"k1"}

A record with an "id" is stored once, however often it is imported. It goes to the sled that --sled names,
else to its own "sled" if that is a member, else to the node called. --project and --session fill gaps.`
}

// importer sends records in the file's order, so what is stored is always the start of the file.
type importer struct {
	*importCmd
	app     *app
	members map[string]bool
	// owners remembers, by hash, which exported event has each key in each log.
	owners  map[[8]byte][8]byte
	ignored map[string]bool

	added, duplicates int
	lastLine          int
	// doubtful counts the records of a call that failed and may have stored them.
	doubtful int
}

func (c *importCmd) Run(ctx context.Context, a *app) error {
	if c.Skip < 0 {
		return errors.New("--skip cannot be negative")
	}
	file, err := a.open(c.File)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := a.connect(ctx); err != nil {
		return err
	}
	im := &importer{importCmd: c, app: a, owners: map[[8]byte][8]byte{}, ignored: map[string]bool{}}
	if err := im.run(ctx, eventfile.NewReader(file)); err != nil {
		name := c.File
		if name == "-" {
			name = "standard input"
		}
		stored := im.added + im.duplicates
		if im.doubtful > 0 {
			return fmt.Errorf("%s: %w; stored before it: %s, and perhaps the next %d (look at `sledctl events`, and go on with --skip %d if they are there, or --skip %d)",
				name, err, count(stored, "event"), im.doubtful, c.Skip+stored+im.doubtful, c.Skip+stored)
		}
		if stored == 0 {
			return fmt.Errorf("%s: %w; nothing was stored before it", name, err)
		}
		return fmt.Errorf("%s: %w; stored before it: %s, up to line %d (go on with --skip %d)", name, err, count(stored, "event"), im.lastLine, c.Skip+stored)
	}
	switch {
	case a.JSON:
		return a.say(`{"imported":%d,"duplicates":%d}`, im.added, im.duplicates)
	case im.duplicates > 0:
		return a.say("Imported %s; %d already there.", count(im.added, "event"), im.duplicates)
	}
	return a.say("Imported %s.", count(im.added, "event"))
}

// run sends whatever has been read whenever the node is free, so a file goes in
// large batches and a slow pipe's events go at once.
func (im *importer) run(ctx context.Context, reader *eventfile.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	records := make(chan eventfile.Record, importBatch)
	var readErr error
	go func() { // not waited for: a read of standard input cannot be interrupted
		defer close(records)
		for {
			var r eventfile.Record
			if r, readErr = reader.Next(); readErr != nil {
				return
			}
			select {
			case records <- r:
			case <-ctx.Done():
				readErr = ctx.Err()
				return
			}
		}
	}()

	interval := 5 * time.Second
	if isTerminal(im.app.stderr) {
		interval = time.Second
	}
	progress := time.NewTicker(interval)
	defer progress.Stop()
	var batch []eventfile.Record
	var batchSled string
	flush := func() error {
		defer func() { batch = batch[:0] }()
		return im.send(ctx, batchSled, batch)
	}
	for read, reported := 0, 0; ; {
		if len(batch) == importBatch || len(records) == 0 {
			if err := flush(); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return errors.New("interrupted")
		case <-progress.C:
			if stored := im.added + im.duplicates; stored > reported {
				im.app.notice("%s so far, up to line %d", count(stored, "event"), im.lastLine)
				reported = stored
			}
		case r, ok := <-records:
			if !ok {
				if errors.Is(readErr, io.EOF) {
					return nil
				}
				return readErr
			}
			sled, err := im.prepare(ctx, r)
			if err != nil {
				return err
			}
			if read++; read <= im.Skip {
				continue
			}
			if sled != batchSled {
				if err := flush(); err != nil {
					return err
				}
			}
			batch, batchSled = append(batch, r), sled
		}
	}
}

// prepare completes a record's event, and returns the sled that is to log it.
func (im *importer) prepare(ctx context.Context, r eventfile.Record) (string, error) {
	const mostNotices = 10
	for _, field := range r.Ignored {
		if !im.ignored[field] && len(im.ignored) < mostNotices {
			im.ignored[field] = true
			im.app.notice("line %d: ignoring the field %.60q, here and below", r.Line, field)
		}
	}
	e := r.Event
	e.Project, e.Session = cmp.Or(e.Project, im.Project), cmp.Or(e.Session, im.Session)

	// The sled is named even when it is the node called: a fail-over to another log would void the keys.
	sled := cmp.Or(im.Sled, im.app.node.GetName())
	if r.Sled == "" {
		return sled, nil
	}
	if im.Sled == "" {
		if err := im.listMembers(ctx); err != nil {
			return "", err
		}
		if im.members[r.Sled] {
			sled = r.Sled
		} else {
			im.app.noticeOnce("sled %.64q is not in this cluster: its events go in the log of %q", r.Sled, sled)
		}
	}
	if e.IdempotencyKey != "" {
		key, owner := shortHash(sled+"/"+e.IdempotencyKey), shortHash(origin(r))
		if first, taken := im.owners[key]; !taken {
			im.owners[key] = owner
		} else if first != owner {
			im.qualifyKey(r)
		}
	}
	return sled, nil
}

func (im *importer) listMembers(ctx context.Context) error {
	if im.members != nil {
		return nil
	}
	ctx, cancel := im.app.deadline(ctx, 0)
	defer cancel()
	resp, err := im.app.client.Cluster().ListSleds(ctx, &pb.ListSledsRequest{})
	im.members = map[string]bool{}
	for _, s := range resp.GetSleds() {
		im.members[s.GetName()] = s.GetState() != pb.SledState_SLED_STATE_RETIRED
	}
	return err
}

// origin identifies an exported event, as far as its record does.
func origin(r eventfile.Record) string {
	if r.Run == "" {
		return r.Sled
	}
	return r.Sled + "/" + r.Run + "/" + r.Seq
}

func shortHash(text string) [8]byte {
	sum := sha256.Sum256([]byte(text))
	return [8]byte(sum[:])
}

// qualifyKey keeps apart events of different logs that share a key and now go in one.
func (im *importer) qualifyKey(r eventfile.Record) {
	key := r.Event.IdempotencyKey + "@" + origin(r)
	if len(key) > maxKey && len(r.Event.IdempotencyKey) <= maxKey {
		key = fmt.Sprintf("%x", sha256.Sum256([]byte(key)))
	}
	r.Event.IdempotencyKey = key
	im.app.noticeOnce(`some ids of sled %.64q are in use for other events: they are stored as "ID@%.64s..."`, r.Sled, r.Sled)
}

// send stores records up to the first that the node refuses.
func (im *importer) send(ctx context.Context, sled string, records []eventfile.Record) error {
	qualified := false // records[0], after a refusal
	for size := len(records); len(records) > 0; {
		size = min(size, len(records))
		err := im.append(ctx, sled, records[:size])
		at, cause, refused := refusedEvent(err)
		switch {
		case err == nil:
			records, size, qualified = records[size:], 2*size, false
		case !refused || at >= size:
			return fmt.Errorf("line %d: %w", records[0].Line, err)
		case at > 0:
			size = at
		case status.Code(err) == codes.AlreadyExists && records[0].Sled != "" && records[0].Sled != sled && !qualified:
			// An earlier import brought another sled's event with this key. More are likely, so go on in small steps.
			im.qualifyKey(records[0])
			size, qualified = 1, true
		default:
			return fmt.Errorf("line %d: %s", records[0].Line, cause)
		}
	}
	return nil
}

func (im *importer) append(ctx context.Context, sled string, records []eventfile.Record) error {
	req := &pb.AppendEventsRequest{Sled: sled, Copies: im.Copies}
	for _, r := range records {
		req.Events = append(req.Events, r.Event)
	}
	ctx, cancel := im.app.deadline(ctx, 0)
	defer cancel()
	resp, err := im.app.client.Append(ctx, req)
	if code := status.Code(err); code == codes.DeadlineExceeded || code == codes.Canceled || code == codes.Unavailable {
		im.doubtful = len(records)
	}
	for i, result := range resp.GetResults() {
		if im.lastLine = records[i].Line; result.GetDuplicate() {
			im.duplicates++
		} else {
			im.added++
		}
	}
	return err
}

var eventField = regexp.MustCompile(`events\[(\d+)\]\.(\w+)(.*)`)

// refusedEvent returns the index of the event that an append's error blames, and
// the cause, with the field named as files and flags name it.
func refusedEvent(err error) (index int, cause string, ok bool) {
	s := status.Convert(err)
	m := eventField.FindStringSubmatch(s.Message())
	if m == nil || s.Code() != codes.InvalidArgument && s.Code() != codes.AlreadyExists {
		return 0, "", false
	}
	index, err = strconv.Atoi(m[1])
	return index, eventfile.FieldName(m[2]) + m[3], err == nil
}
