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

type ask = pb.AssemblePromptContextRequest

// scenario runs a script on a converged cluster, whose members are a, b and so on.
func scenario(t *testing.T, members int, script func(t *testing.T, w *world, m []*machine)) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(plan{members: members}, true)
		defer func() {
			if w.close(); len(w.violations) > 0 || t.Failed() {
				t.Errorf("%v\n%s", w.violations, w.trace.String())
			}
		}()
		if w.found() {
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

func tell(t *testing.T, m *machine, req *ask) *pb.AssemblePromptContextResponse {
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
				_, err := p.Sessions.Context(ctx, &ask{Session: id})
				return err
			},
			"refused": func(p *process, id string) error { return p.Sessions.Delete(t.Context(), id) },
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
	return tell(t, writer, &ask{Session: "s", Cursor: "start"}).GetCursor()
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
		if resp := tell(t, m[1], &ask{Session: "s", Cursor: cursor}); resp.GetText() != "" {
			t.Errorf("b repeats %q", resp.GetText())
		}
	})
}

func TestANodeRestoredFromBeforeAnAdoptionFlagsRepeatsUntilItMeetsThatMember(t *testing.T) {
	scenario(t, 1, func(t *testing.T, w *world, m []*machine) {
		a := m[0]
		logOne(t, a)
		w.backUp(step{}) // and logs a second event, in a new run
		check(t, w.join(w.newSled("b"), a))
		cursor := tell(t, a, &ask{Session: "s", Cursor: "start"}).GetCursor()
		w.mustConverge(healLimit)
		w.restore(step{b: 1, n: 1}) // cut off from b, and logs two more

		if _, err := a.process.Sessions.Context(t.Context(), &ask{Session: "s", Cursor: cursor, Strict: true}); status.Code(err) != codes.Unavailable {
			t.Errorf("a strict call got %v", err)
		}
		if resp := tell(t, a, &ask{Session: "s", Cursor: cursor}); len(resp.GetEvents()) != 3 || !resp.GetMayRepeat() {
			t.Errorf("want the first event again and two new ones, flagged; got %v", resp)
		}
		w.split(0, open)
		check(t, w.join(a, w.machines[1]))
		w.mustConverge(healLimit)
		if resp := tell(t, a, &ask{Session: "s", Cursor: cursor}); len(resp.GetEvents()) != 2 || resp.GetMayRepeat() {
			t.Errorf("want the two new events, unflagged; got %v", resp)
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
		if !w.mustConverge(healLimit) {
			return
		}
		if _, err := m[0].process.Events.Append(t.Context(), &pb.AppendEventsRequest{Events: []*pb.Event{{Story: "x"}}, Copies: 4}); err == nil {
			t.Error("three disks made four copies")
		}
		check(t, m[0].process.Peers.Retire(t.Context(), "c"))
		c.retired = true
		w.mustConverge(healLimit)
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
		if w.mustConverge(healLimit) && len(tell(t, c, &ask{Session: "s"}).GetEvents()) != 1 {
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
				if w.start(m[0], newTrap(at, false, 50)) {
					m[0].process.trap.Store(nil)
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
