package sim

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sledmesh/sledmesh/internal/model/entity"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// scenario runs a script on a converged cluster, whose members are a, b and so on.
func scenario(t *testing.T, members int, script func(t *testing.T, w *world, m []*machine)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(plan{members: members, sessions: []session{{name: "other"}}}, true)
		defer func() {
			w.close()
			if len(w.violations) > 0 || t.Failed() {
				t.Errorf("%v\n%s", w.violations, w.trace.String())
			}
		}()
		if w.startCluster() {
			time.Sleep(2 * time.Second) // until the links are idle
			script(t, w, w.machines)
		}
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func logOne(t *testing.T, m *machine) {
	t.Helper()
	_, err := m.process.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "x"}}})
	check(t, err)
	time.Sleep(beat)
}

func tell(t *testing.T, m *machine, req *contextRequest) *contextResponse {
	t.Helper()
	resp, err := m.process.Sessions.Context(t.Context(), req)
	check(t, err)
	return resp
}

func (w *world) restartNow(m *machine) {
	w.kill(m, 0)
	w.start(m, nil)
}

func (w *world) newSled(name string) *machine {
	m := w.addMachine(name, w.newDisk())
	w.start(m, nil)
	return m
}

func TestAHandOverLastsThoughItsCallFails(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		w.setLink(0, 1, condition{delay: 100 * time.Millisecond}) // so that no push makes up for it
		for id, call := range map[string]func(*process, string) error{
			"abandoned": func(p *process, id string) error {
				ctx, cancel := context.WithTimeout(t.Context(), time.Microsecond)
				defer cancel()
				_, err := p.Sessions.Context(ctx, &contextRequest{Session: id})
				return err
			},
			"refused": func(p *process, id string) error {
				_, err := m[0].process.Sessions.Context(t.Context(), &contextRequest{Session: id})
				check(t, err)
				_, err = p.Conversations.Append(t.Context(), &pb.AppendMessagesRequest{
					Session: id, Format: "anthropic", Messages: `{"role":"user","content":"hi"}`, Position: new(uint64(5)),
				})
				return err
			},
		} {
			if call(m[1].process, id) == nil {
				t.Fatalf("the %s call worked", id)
			}
			if st, err := m[1].process.Store.Peek(entity.SessionKey(id)); err != nil || st.Home != "b" {
				t.Errorf("after the %s call, b takes %q for the home (%v)", id, st.Home, err)
			}
		}
	})
}

// unknownRun gives a cursor that ends in a run of writer's that the host cut off lacks.
func unknownRun(t *testing.T, w *world, writer *machine, cutOff int) string {
	logOne(t, writer)
	w.split(1<<cutOff, refused)
	w.restartNow(writer)
	logOne(t, writer)
	return tell(t, writer, &contextRequest{Session: "s", Cursor: "start"}).GetCursor()
}

func TestARetiredSledNeverTakesARunForLost(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		cursor := unknownRun(t, w, m[0], 1)
		check(t, m[0].process.Peers.Retire(t.Context(), "b"))
		w.split(0, open)
		time.Sleep(15 * time.Second)
		if m[1].process.Roster.View().Self.Active() {
			t.Fatal("b has not learnt that it is retired")
		}
		if resp := tell(t, m[1], &contextRequest{Session: "s", Cursor: cursor}); resp.GetText() != "" {
			t.Errorf("b repeats %q", resp.GetText())
		}
	})
}

// readFrom makes a call with a cursor as the simulated readers do, so that the checker can judge it.
func readFrom(w *world, m *machine, cursor string, strict bool) *read {
	r := w.newRead(&reader{session: session{name: "s", style: byCursor}, cursor: cursor}, "")
	r.req.Strict = strict
	w.tryRead(m, longTimeout, &r)
	return &r
}

// flagIsAllowed reports whether the checker would let r's reply say may_repeat.
func flagIsAllowed(w *world, r *read) bool {
	flagged := *r
	flagged.resp = &contextResponse{Events: r.resp.GetEvents(), MayRepeat: true}
	c := &checker{history: &w.history}
	c.checkFlag(&flagged)
	return len(c.violations) == 0
}

func TestANodeRestoredFromBeforeAnAdoptionFlagsRepeatsUntilItMeetsThatMember(t *testing.T) {
	scenario(t, 1, func(t *testing.T, w *world, m []*machine) {
		a := m[0]
		logOne(t, a)
		w.backUp(step{}) // and logs a second event, in a new run
		check(t, w.join(w.newSled("b"), a))
		cursor := readFrom(w, a, "start", false).resp.GetCursor()
		w.mustConverge()
		w.restore(step{variant: 1, strength: 1}) // cut off from b, and logs two more

		// b holds the second run, but b is not on a's roster.
		if r := readFrom(w, a, cursor, true); status.Code(r.err) != codes.Unavailable || !r.mayBeRefused() {
			t.Errorf("want a refusal that the checker allows; got %v", r)
		}
		if r := readFrom(w, a, cursor, false); len(r.ids()) != 3 || !r.resp.GetMayRepeat() || !flagIsAllowed(w, r) {
			t.Errorf("want the first event again and two new ones, with a flag that the checker allows; got %v", r)
		}
		w.split(0, open)
		check(t, w.join(a, w.machines[1]))
		w.mustConverge()
		if r := readFrom(w, a, cursor, false); len(r.ids()) != 2 || r.resp.GetMayRepeat() || flagIsAllowed(w, r) {
			t.Errorf("want the two new events, with no flag given or allowed; got %v", r)
		}
	})
}

func TestARunIsNotLostWhileAMemberThatIsDownHoldsIt(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		cursor := unknownRun(t, w, m[0], 1)
		w.kill(m[0], 0)
		if r := readFrom(w, m[1], cursor, false); len(r.ids()) > 0 || len(r.lostTips()) > 0 {
			t.Errorf("want the events held back, and no run lost; got %v, and %v lost", r, r.lostTips())
		}
		check(t, m[1].process.Peers.Retire(t.Context(), "a"))
		time.Sleep(time.Second)
		if r := readFrom(w, m[1], cursor, false); !r.resp.GetMayRepeat() || !flagIsAllowed(w, r) {
			t.Errorf("want a flag that the checker allows, now that a is retired; got %v", r)
		}
	})
}

func TestAnEventSpreadsSoonThoughItsWriterDiesUnnoticed(t *testing.T) {
	scenario(t, 3, func(t *testing.T, w *world, m []*machine) {
		w.setLink(0, 2, condition{cut: silent})
		logOne(t, m[0])
		w.kill(m[0], 0)
		time.Sleep(2 * time.Second)
		if len(m[2].process.Store.Heads()["a"]) == 0 {
			t.Error("c lacks the event that b has")
		}
	})
}

func TestAJoinTriedThroughTwoInvitersMakesOneMember(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		c := w.newSled("c")
		w.setLink(0, 1, condition{cut: refused})
		w.setLink(1, 0, condition{cut: refused})
		invite, _, err := m[0].process.Roster.Invite(time.Hour, 1)
		check(t, err)
		application, err := c.process.Roster.Application(invite)
		check(t, err)
		_, err = m[0].process.Roster.Adopt(c.process.Roster.View().Self.Key, application, "") // c never hears of this one
		check(t, err)
		w.setLink(0, 2, condition{cut: refused})
		check(t, w.join(c, m[1]))
		w.split(0, open)
		if !w.mustConverge() {
			return
		}
		if _, err := m[0].process.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "x"}}, Copies: 4}); err == nil {
			t.Error("three disks made four copies")
		}
		check(t, m[0].process.Peers.Retire(t.Context(), "c"))
		c.retired = true
		w.mustConverge()
	})
}

func TestASledThatSleptThroughAChangeOfEveryMemberJoinsAgainWithItsEvents(t *testing.T) {
	scenario(t, 2, func(t *testing.T, w *world, m []*machine) {
		w.split(1<<1, refused)
		logOne(t, m[1])
		c := w.newSled("c")
		check(t, w.join(c, m[0]))
		check(t, c.process.Peers.Retire(t.Context(), "a"))
		w.kill(m[0], 0)
		m[0].retired = true
		w.split(0, open)
		check(t, w.join(m[1], c))
		if w.mustConverge() && len(tell(t, c, &contextRequest{Session: "s"}).GetEvents()) != 1 {
			t.Error("c lacks b's event")
		}
	})
}

func TestAPowerCutAtAnyStepOfAStartLosesNothing(t *testing.T) {
	scenario(t, 1, func(t *testing.T, w *world, m []*machine) {
		// Each start checks the disk against all that it has shown.
		// A start that is cut can lengthen the next, so past the first steps the stride
		// grows, or the cut might never reach the end of one.
		rounds, everyStep := 4, 400
		if testing.Short() {
			rounds, everyStep = 1, 1
		}
		for range rounds {
			for at := 1; len(w.violations) == 0; at += 1 + at/everyStep {
				logOne(t, m[0])
				w.kill(m[0], 0)
				if w.start(m[0], crashAfter(at, 50)) {
					m[0].process.diskFault.Store(nil)
					w.restartNow(m[0])
					break
				}
				w.start(m[0], nil)
			}
		}
	})
}

func TestAPartitionOfMinutesHealsWithoutTheNodeThatAllJoined(t *testing.T) {
	scenario(t, 5, func(t *testing.T, w *world, m []*machine) {
		w.kill(m[0], 0)
		w.split(1<<1|1<<2, silent)
		logOne(t, m[1])
		logOne(t, m[4])
		time.Sleep(10 * time.Minute)
		w.split(0, open)
		time.Sleep(healLimit)
		for _, m := range m[1:] {
			if logs, down := len(m.process.Store.Heads()), m.process.Peers.Down(); logs != 2 || len(down) != 1 {
				t.Errorf("%v holds %d logs, and sees %v down", m, logs, down)
			}
		}
	})
}
