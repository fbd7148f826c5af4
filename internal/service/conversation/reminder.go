package conversation

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/prompt"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// retoldNotice heads a reminder after a rewind, so that mail which was acted on is not taken for a new order.
const retoldNotice = "The conversation was edited or shortened, so some of this may have been handled already.\n"

// addReminder puts new events in the request to be built, and reports them in the response.
func (s *Service) addReminder(
	ctx context.Context, t *turn, req buildCall, r *prompt.Request, resp *pb.BuildPromptResponse,
) error {
	if t.window.Cursor == "" && !t.readsFromBranch() {
		r.Since = t.Cursor()
	}
	news, err := s.newEvents(ctx, t, req)
	if err != nil {
		return err
	}
	first, err := t.window.Retell.FirstText(s.longestBranch(ctx, t.Entity))
	if err != nil {
		return err
	}
	r.Reminder = first + news.GetText()
	if t.window.Retell.Due {
		r.Reminder = strings.Replace(r.Reminder, ">\n", ">\n"+retoldNotice, 1) // after the opening tag
	}
	r.Sleds = sledsOf(news)
	r.Cursor = news.GetCursor()
	resp.NewEvents = uint32(len(news.GetEvents()))
	resp.RemainingEvents = news.GetRemaining()
	resp.ExpiredEvents = news.GetExpired()
	resp.Coverage = news.GetCoverage()
	resp.MayDiverge = resp.GetMayDiverge() || news.GetMayRepeat()
	return nil
}

// readsFromBranch reports whether a reminder starts at the transcript's own cursor, which skips nothing.
// The session's marks may cover events that only another branch was told, or only a rewound tail.
// So they are used only to catch up with a context call.
func (t *turn) readsFromBranch() bool {
	return t.RemindedLast() || t.Behind() || len(t.Branches()) > 1 || t.window.Retell.Due || t.retell
}

// newEvents returns the events for a reminder, and advances the turn's marks over them.
func (s *Service) newEvents(ctx context.Context, t *turn, req buildCall) (*pb.AssemblePromptContextResponse, error) {
	ask := &pb.AssemblePromptContextRequest{
		Session: req.GetSession(), Peek: req.GetPreview(), MaxBytes: int32(req.reminderBytes),
		Digest: req.GetDigest() || t.window.Retell.Fold, Strict: req.GetStrict(), Start: req.GetStart(),
	}
	if t.readsFromBranch() {
		ask.Cursor = cmp.Or(t.window.Cursor, "start")
	}
	q, err := s.sessions.Parse(ask)
	if err != nil {
		return nil, err
	}
	return t.Remind(ctx, q)
}

func sledsOf(news *pb.AssemblePromptContextResponse) []string {
	var sleds []string
	for _, e := range news.GetEvents() {
		sleds = append(sleds, e.GetSled())
	}
	slices.Sort(sleds)
	return slices.Compact(sleds)
}
