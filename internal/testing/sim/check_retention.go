package sim

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/sledmesh/sledmesh/crdt"
	"github.com/sledmesh/sledmesh/internal/mesh/roster"
	"github.com/sledmesh/sledmesh/internal/model/cursor"
	"github.com/sledmesh/sledmesh/internal/model/entity"
	"github.com/sledmesh/sledmesh/internal/model/forgotten"
	"github.com/sledmesh/sledmesh/internal/service/redaction"
	"github.com/sledmesh/sledmesh/internal/testing/disktest"
	"github.com/sledmesh/sledmesh/internal/wire"
	callfault "github.com/sledmesh/sledmesh/internal/wire/fault"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	checkCounted  = "told-or-counted" // a cursor passes only events that its reply shows, or counts as expired
	checkOnlyCopy = "only-copy"       // an event expires only once two disks have held it
	checkStayGone = "stays-gone"      // what has expired on a disk that survives is on no member in the end
	checkOutlives = "outlives"        // a story and waiting mail outlive their events, on every member
	checkRedacted = "redacted"        // a node that knows a redaction shows its text nowhere
)

// floors is what has been seen to expire.
type floors struct {
	// expired is how far each run has expired on any disk, and byDisk on each.
	expired holdings
	byDisk  map[*disk]holdings
	// alone is the events that a node held while its cluster had no other member.
	alone holdings
	// deleted is the highest generation that each disk has had of each session.
	deleted map[*disk]map[entity.Key]uint64
	// forgotten is each record of forgotten sleds that any node has had.
	forgotten map[uint64]*wire.Forgotten
}

func newFloors() floors {
	return floors{
		expired: holdings{}, byDisk: map[*disk]holdings{}, alone: holdings{},
		deleted: map[*disk]map[entity.Key]uint64{}, forgotten: map[uint64]*wire.Forgotten{},
	}
}

func expiredOn(p *process) holdings {
	expired := holdings{}
	p.Store.ViewAll(func(logs map[string]*crdt.Log) {
		for sled, log := range logs {
			_, spans := log.SplitExpired(log.After(nil, 0))
			for _, span := range spans {
				expired[runID{sled, span.Run}] = span.Last
			}
		}
	})
	return expired
}

// watchFloors looks at every node many times a beat, until stop is closed.
func (w *world) watchFloors(stop <-chan struct{}) {
	for tick := 0; ; tick++ {
		select {
		case <-stop:
			return
		case <-time.After(beat / 15):
		}
		w.locked(func() {
			w.observeAll()
			for _, m := range w.machines {
				if m.running() {
					w.observeFloors(m.process, tick%15 == 0)
				}
			}
		})
	}
}

// observeFloors checks the events that have expired on a node since it was last looked at. w.mu is held.
func (w *world) observeFloors(p *process, withSessions bool) {
	f, expired := &w.purge.floors, expiredOn(p)
	if len(p.Roster.View().Peers()) == 0 {
		f.alone.add(p.disk.held)
	}
	if e, ok := f.byDisk[p.disk].missingFrom(expired); ok {
		w.fail(checkStayGone, "%v had expired on %v, and has not now", e, p.machine)
	}
	for run, seq := range expired {
		holders := slices.DeleteFunc(slices.Clone(w.disks), func(d *disk) bool { return d.held[run] < seq })
		if seq > f.expired[run] && seq > f.alone[run] && len(holders) < 2 {
			w.fail(checkOnlyCopy, "%v has expired on %v, which alone held it", eventID{run, seq}, p.machine)
		}
	}
	f.byDisk[p.disk] = expired
	f.expired.add(expired)
	if !withSessions {
		return
	}
	generations := map[entity.Key]uint64{}
	for period := range int(time.Since(w.began)/(4*beat)) + 1 {
		key := entity.SessionKey(fmt.Sprint("passing", period))
		st, _ := p.Store.Peek(key) // a disk that has failed shows nothing new
		generations[key] = max(st.Generation, f.deleted[p.disk][key])
	}
	f.deleted[p.disk] = generations
}

// goneFrom returns the events that have expired on a node, and the secrets that its roster redacts.
func (w *world) goneFrom(p *process) (expired holdings, redacted []string) {
	rules := redaction.New(p.Roster.View().Redactions())
	w.mu.Lock()
	defer w.mu.Unlock()
	for n := range w.purge.secrets {
		if rules.Holds(secretNumber(n)) {
			redacted = append(redacted, secretNumber(n))
		}
	}
	return expiredOn(p), redacted
}

func (w *world) noteForgotten(p *process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.observe(p)
	for _, record := range p.Store.ForgottenSleds().Stored {
		w.purge.forgotten[forgotten.ID(record)] = record
	}
}

func (r *purgeRead) refusedAsDeleted() bool {
	return r.err != nil && callfault.From(r.err).Field == "cursor"
}

// covered returns the records of the logs that marks cover, also through the forgotten sleds. w.mu is held.
func (w *world) covered(marks crdt.Marks) map[eventID]bool {
	list := forgotten.NewList(slices.Collect(maps.Values(w.purge.forgotten)))
	all := crdt.Marks{}
	for i := range maxMachines {
		all[sledName(i)] = slices.Concat(marks[sledName(i)], list.Implied(marks, sledName(i)))
	}
	covered := map[eventID]bool{}
	for _, e := range tipsOf(all) {
		for ; e.seq > 0 && !covered[e]; e = w.history.parent(e) {
			covered[e] = true
		}
	}
	return covered
}

// checkPurgeRead compares a reply with how far it moves its cursor. w.mu is held.
func (w *world) checkPurgeRead(r *purgeReader, got *purgeRead, accepted bool) {
	before, passed := w.covered(got.before.Marks), w.covered(got.after.Marks)
	maps.DeleteFunc(passed, func(e eventID, _ bool) bool { return before[e] })
	for _, e := range got.resp.GetEvents() {
		id := idOf(e)
		shows := func(s string) bool { return strings.Contains(e.GetNote(), s) }
		if i := slices.IndexFunc(got.redacted, shows); i >= 0 {
			w.fail(checkRedacted, "%v shows %s, which its node had redacted", id, got.redacted[i])
		}
		if r.told[id] && !got.resp.GetMayRepeat() {
			w.fail(checkCursor, "%q is told of %v again", r.session, id)
		}
		r.told[id] = r.told[id] || accepted
		if isMail(e) {
			w.purge.shownMail[strings.Fields(e.GetNote())[0]] = true
			if got.expired[id.forEvents()] >= id.seq {
				w.seen["mail was told after its age"]++
			}
			continue
		}
		if got.expired[id.runID] >= id.seq {
			w.fail(checkStayGone, "%v is shown, and had expired on its node", id)
		}
		w.purge.logged[id] = e
		delete(passed, id)
	}
	// The others may be mail, which is counted only once it has expired.
	events := 0
	for e := range passed {
		if w.purge.logged[e] != nil {
			events++
		}
	}
	// A node that lacks a run of the cursor cannot tell which expired events that covers.
	mayOvercount := len(w.history.dataLossAt) > 0
	if n := int(got.resp.GetExpired()); n < events || n > len(passed) && !mayOvercount {
		w.fail(checkCounted, "%q passes %v unshown, and is told that %d have expired",
			r.session, slices.Collect(maps.Keys(passed)), n)
	} else if n > 0 {
		w.seen["a reader was told of expired events"]++
	}
	if got.after.Marks[forgotten.Key] != nil {
		w.seen["a cursor stood for forgotten sleds"]++
	}
}

// noteMailInLostReply is for a reply that its node did not live to send. Like any lost reply, it
// counts as telling its mail, which may then expire.
func (w *world) noteMailInLostReply(resp *contextResponse) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range resp.GetEvents() {
		if isMail(e) {
			w.purge.shownMail[strings.Fields(e.GetNote())[0]] = true
		}
	}
}

// finishRetention ends the policy, has the readers read to the end, and checks what the members hold.
func (w *world) finishRetention() {
	w.logf("== reading to the end")
	members := w.members()
	off := &pb.SetRetentionRequest{UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"*"}}}
	if !w.mustConverge() {
		return
	}
	if _, err := members[0].process.Retention.Set(context.Background(), off); !w.must("end the policy", err) {
		return
	}
	time.Sleep(2 * time.Second) // for the passes that have begun
	if !w.mustConverge() {
		return
	}
	rng := rand.New(rand.NewPCG(w.plan.seed, 2))
	for _, r := range w.purge.readers {
		until(healLimit, func() string {
			if w.readPastFloors(rng, r, 1000, 0) {
				return "there may be more"
			}
			return ""
		})
	}
	if !w.mustConverge() {
		return
	}
	var first, firstMail string
	for _, m := range members {
		m.disk.survived = true
	}
	for _, m := range members {
		shown, mail := w.checkEnd(m)
		if m == members[0] {
			first, firstMail = shown, mail
		}
		// An outbound-only member lacks the sessions that show which mail was told.
		if shown != first || !m.outboundOnly && mail != firstMail {
			first, shown := first+firstMail, shown+mail
			w.locked(func() { w.fail(checkConverges, "%v shows\n%s\nand %v\n%s", members[0], first, m, shown) })
		}
	}
	w.locked(func() { w.checkReadersAtEnd(members[0]) })
}

// checkEnd checks one member. It returns as text its events and stories, and its mail that waits.
func (w *world) checkEnd(m *machine) (shown, waiting string) {
	ctx, p := context.Background(), m.process
	tidyErr := p.Store.Tidy(ctx)
	events, eventsErr := p.listEvents(ctx)
	stories, storiesErr := p.Events.Stories(ctx, &pb.ListStoriesRequest{})
	mail, mailErr := p.Work.ListMail(ctx, &pb.ListMailRequest{})
	if !w.must("list what "+m.String()+" holds", errors.Join(tidyErr, eventsErr, storiesErr, mailErr)) {
		return "", ""
	}
	_, redacted := w.goneFrom(p)
	w.checkErased(m, redacted)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.observe(p)
	w.checkStaysGone(m, events.GetEvents())
	w.checkStoriesOutlive(m, stories.GetStories())
	kept := p.Roster.View().Redactions()
	for _, r := range w.purge.redactions {
		isKept := func(other *wire.Redaction) bool { return roster.RedactionID(other) == r.id }
		if r.disk.survived && !slices.ContainsFunc(kept, isKept) {
			w.fail(checkRedacted, "%v lacks the redaction of %s", m, r.secret)
		}
	}
	for _, e := range slices.Concat(events.GetEvents(), stories.GetStories()) {
		shown += fmt.Sprintln(idOf(e), e.GetStory(), e.GetNote())
	}
	for _, letter := range mail.GetMail() {
		// Each member drops in its own time the mail that was told, and that for a session which had expired.
		if st, _ := p.Store.Peek(entity.SessionKey(letter.GetTo())); letter.GetState() != "told" && st.Generation == 0 {
			waiting += fmt.Sprintln(letter.GetId(), letter.GetText())
		}
	}
	return shown, waiting
}

// checkErased looks for secrets in a member's files and in a new backup.
func (w *world) checkErased(m *machine, secrets []string) {
	var backup bytes.Buffer
	err := m.process.Store.Backup(&backup)
	var stored []byte
	if zr, zipErr := gzip.NewReader(&backup); zipErr == nil {
		stored, zipErr = io.ReadAll(zr)
		err = errors.Join(err, zipErr)
	}
	time.Sleep(time.Millisecond) // Pebble removes its files in the background
	for _, secret := range secrets {
		files, filesErr := disktest.FilesWith(m.disk.fs, dataDir, secret)
		if w.must("search "+m.String(), errors.Join(err, filesErr)) &&
			(files != nil || bytes.Contains(stored, []byte(secret))) {
			w.locked(func() { w.fail(checkRedacted, "%v has %s in its backup, or in %v", m, secret, files) })
		}
		w.count("a secret was looked for")
	}
}

// checkStaysGone compares a member with all that was seen to be gone from the disks that have survived. w.mu is held.
func (w *world) checkStaysGone(m *machine, events []*pb.Event) {
	for _, d := range w.disks {
		if !d.survived {
			continue
		}
		for _, e := range events {
			if id := idOf(e); w.purge.byDisk[d][id.runID] >= id.seq {
				w.fail(checkStayGone, "%v lists %v, which had expired", m, id)
			}
		}
		for key, generation := range w.purge.deleted[d] {
			if st, _ := m.process.Store.Peek(key); st.Exists && st.Generation < generation {
				w.fail(checkStayGone, "%v has the %s, which had expired", m, key.Describe())
			} else if generation > 0 {
				w.seen["a session expired"]++
			}
		}
	}
}

// checkStoriesOutlive checks that a member has just the stories with an event above their floors. w.mu is held.
func (w *world) checkStoriesOutlive(m *machine, stories []*pb.Event) {
	floors := m.process.Store.StoryFloors()
	for _, e := range stories {
		if w.history.covers(floors, idOf(e)) {
			w.fail(checkStayGone, "%v has story %s at %v, which had expired", m, e.GetStory(), idOf(e))
		}
	}
	for id, e := range w.purge.logged {
		onBoard := slices.ContainsFunc(stories, func(other *pb.Event) bool { return other.GetStory() == e.GetStory() })
		switch {
		case m.disk.held[id.runID] < id.seq:
		case w.history.covers(floors, id):
			w.seen["a story's event outlived its age"]++
		case !onBoard:
			w.fail(checkOutlives, "%v lacks story %s, which %v moved", m, e.GetStory(), id)
		}
	}
}

// checkReadersAtEnd checks that each cursor has come to the end, and that all mail was told. w.mu is held.
func (w *world) checkReadersAtEnd(m *machine) {
	for _, r := range w.purge.readers {
		at, _ := cursor.Parse(r.cursor)
		covered := w.covered(at.Marks)
		for id := range w.purge.logged {
			if m.disk.held[id.runID] >= id.seq && !covered[id] {
				w.fail(checkCounted, "%q was never told of %v", r.session, id)
			}
		}
	}
	for _, l := range w.purge.letters {
		st, _ := m.process.Store.Peek(entity.SessionKey(l.to))
		_, mayBeLost := w.history.dataLossAt[l.sled]
		if !w.purge.shownMail[l.name] && !mayBeLost && st.Generation == 0 {
			w.fail(checkOutlives, "%s was never told the mail %s", l.to, l.name)
		}
	}
}
