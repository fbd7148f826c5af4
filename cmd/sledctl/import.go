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
	return `A record has "story", and any of "from", "to", "event", "project", "note", "id", "at", ` +
		`"session", "agent" and "sled":

  {"story":"42_login","from":"backlog","to":"coding","event":"DepsMet","id":"k1"}

A record with an "id" is stored once, however often it is imported. It goes to the sled that --sled names,
else to its own "sled" if that is a member, else to the node called. --project and --session fill gaps.`
}

// importer sends records in the file's order, so what is stored is always the start of the file.
type importer struct {
	*importCmd
	app     *app
	members map[string]bool
	// keyOwners maps a sled and an idempotency key to the exported event that first used that
	// key there. Both sides are short hashes, to save memory.
	keyOwners map[[8]byte][8]byte
	ignored   map[string]bool

	added, duplicates int
	lastLine          int
	// maybeStored counts the records of a call that failed, but may have stored them first.
	maybeStored int

	// batch holds the records that wait to be sent, all to batchSled.
	batch     []eventfile.Record
	batchSled string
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
	im := &importer{importCmd: c, app: a, keyOwners: map[[8]byte][8]byte{}, ignored: map[string]bool{}}
	if err := im.run(ctx, eventfile.NewReader(file)); err != nil {
		return im.explainFailure(err)
	}
	switch {
	case a.JSON:
		return a.say(`{"imported":%d,"duplicates":%d}`, im.added, im.duplicates)
	case im.duplicates > 0:
		return a.say("Imported %s; %d already there.", count(im.added, "event"), im.duplicates)
	}
	return a.say("Imported %s.", count(im.added, "event"))
}

// explainFailure adds to an error what was stored before it, and how to resume.
func (im *importer) explainFailure(err error) error {
	name := inputName(im.File)
	stored := im.added + im.duplicates
	resumeAt := im.Skip + stored
	switch {
	case im.maybeStored > 0:
		return fmt.Errorf("%s: %w; stored before it: %s, and perhaps the next %d "+
			"(look at `sledctl events`, and go on with --skip %d if they are there, or --skip %d)",
			name, err, count(stored, "event"), im.maybeStored, resumeAt+im.maybeStored, resumeAt)
	case stored == 0:
		return fmt.Errorf("%s: %w; nothing was stored before it", name, err)
	}
	return fmt.Errorf("%s: %w; stored before it: %s, up to line %d (go on with --skip %d)",
		name, err, count(stored, "event"), im.lastLine, resumeAt)
}

// readRecords sends the reader's records to a channel. It returns nil at the end of the file.
func readRecords(ctx context.Context, reader *eventfile.Reader, records chan<- eventfile.Record) error {
	for {
		r, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case records <- r:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// run sends the records that have been read as soon as the previous call has returned. A file
// therefore goes in large batches, and events from a slow pipe go at once.
func (im *importer) run(ctx context.Context, reader *eventfile.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	records := make(chan eventfile.Record, importBatch)
	var readErr error // may be read only once records is closed
	// Nothing waits for this goroutine, because a read of standard input cannot be interrupted.
	go func() {
		defer close(records)
		readErr = readRecords(ctx, reader, records)
	}()

	interval := 5 * time.Second
	if isTerminal(im.app.stderr) {
		interval = time.Second
	}
	progress := time.NewTicker(interval)
	defer progress.Stop()
	var read, reported int
	for {
		if len(im.batch) == importBatch || len(records) == 0 {
			if err := im.flush(ctx); err != nil {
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
				return readErr
			}
			sled, err := im.prepare(ctx, r)
			if err != nil {
				return err
			}
			read++
			if read <= im.Skip {
				continue
			}
			if sled != im.batchSled {
				if err := im.flush(ctx); err != nil {
					return err
				}
			}
			im.batch = append(im.batch, r)
			im.batchSled = sled
		}
	}
}

// flush sends the batch and empties it.
func (im *importer) flush(ctx context.Context) error {
	err := im.send(ctx, im.batchSled, im.batch)
	im.batch = im.batch[:0]
	return err
}

// prepare completes a record's event, and returns the sled that is to log it.
func (im *importer) prepare(ctx context.Context, r eventfile.Record) (string, error) {
	const maxNotices = 10
	for _, field := range r.Ignored {
		if !im.ignored[field] && len(im.ignored) < maxNotices {
			im.ignored[field] = true
			im.app.notice("line %d: ignoring the field %.60q, here and below", r.Line, field)
		}
	}
	e := r.Event
	e.Project = cmp.Or(e.Project, im.Project)
	e.Session = cmp.Or(e.Session, im.Session)

	// Name the sled even when it is the node being called. Idempotency keys hold within one
	// sled's log, so a retry that failed over to another sled would store events twice.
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
		key := shortHash(sled + "/" + e.IdempotencyKey)
		owner := shortHash(origin(r))
		if first, taken := im.keyOwners[key]; !taken {
			im.keyOwners[key] = owner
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

// origin identifies an exported event by its sled and, if the record has them, its run and seq.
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

// qualifyKey adds a record's origin to its idempotency key. This keeps apart two events that
// had the same key in different logs, and now go into one log.
func (im *importer) qualifyKey(r eventfile.Record) {
	key := r.Event.IdempotencyKey + "@" + origin(r)
	if len(key) > maxKey && len(r.Event.IdempotencyKey) <= maxKey {
		key = fmt.Sprintf("%x", sha256.Sum256([]byte(key)))
	}
	r.Event.IdempotencyKey = key
	im.app.noticeOnce(`some ids of sled %.64q are in use for other events: they are stored as "ID@%.64s..."`,
		r.Sled, r.Sled)
}

// send stores records up to the first that the node refuses.
func (im *importer) send(ctx context.Context, sled string, records []eventfile.Record) error {
	qualified := false // whether the key of records[0] has been qualified after a refusal
	for size := len(records); len(records) > 0; {
		size = min(size, len(records))
		err := im.append(ctx, sled, records[:size])
		at, cause, refused := refusedEvent(err)
		switch {
		case err == nil:
			records = records[size:]
			size *= 2
			qualified = false
		case !refused || at >= size:
			return fmt.Errorf("line %d: %w", records[0].Line, err)
		case at > 0:
			size = at // send the records before the refused one
		case status.Code(err) == codes.AlreadyExists && records[0].Sled != "" && records[0].Sled != sled && !qualified:
			// An earlier import brought another sled's event with this key. More such
			// clashes are likely, so continue in small batches.
			im.qualifyKey(records[0])
			size = 1
			qualified = true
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
		im.maybeStored = len(records)
	}
	for i, result := range resp.GetResults() {
		im.lastLine = records[i].Line
		if result.GetDuplicate() {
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
