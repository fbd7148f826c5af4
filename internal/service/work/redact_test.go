package work_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/sledmesh/sledmesh/internal/testing/enginetest"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

func TestARedactedStoryKeepsItsClaimAndBriefUnderEitherName(t *testing.T) {
	enginetest.Run(t, two, func(t *testing.T, c *cluster) {
		a, b, ctx := c.Member("a"), c.Member("b"), t.Context()
		report(t, a, "s", "of-hunter22", working)
		held := sure(a.Work.Claim(ctx, &pb.CreateClaimRequest{Session: "s", Story: "x-hunter22"})).GetClaim()
		sure(a.Work.UpdateBrief(ctx, &pb.UpdateBriefRequest{Session: "s", Story: "x-hunter22", Text: "use hunter22"}))
		time.Sleep(time.Minute)
		sure(b.Retention.Redact(ctx, &pb.RedactRequest{Text: "hunter22"}))
		report(t, a, "new", "hunter22-too", idle)
		time.Sleep(time.Minute)
		for _, m := range []*member{a, b} {
			for _, name := range []string{"x-hunter22", "x-[redacted]"} {
				_, err := m.Work.Claim(ctx, &pb.CreateClaimRequest{Session: "other", Story: name})
				wantError(t, err, codes.AlreadyExists, `holds "x-[redacted]" until `+held.GetExpireTime().AsTime().Format(time.RFC3339))
				brief := sure(m.Work.GetBrief(ctx, &pb.GetBriefRequest{Story: name})).GetBrief()
				wantAll(t, append(brief.GetAuthors(), brief.GetText()), "[redacted]", "use [redacted]\n")
			}
			if rows := fmt.Sprint(agents(t, m)); !strings.Contains(rows, "of-[redacted]") || !strings.Contains(rows, "[redacted]-too") {
				t.Errorf("%s has the agents %s", m.Name, rows)
			}
		}
	})
}
