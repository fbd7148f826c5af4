package fault

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestDetailsSurviveAStatusAFrameAndWrapping(t *testing.T) {
	for _, sent := range []*Error{
		{Code: codes.NotFound, Message: "plain"},
		{Code: codes.ResourceExhausted, Message: "later", Reason: RateLimited, RetryDelay: 1500 * time.Millisecond},
		{Code: codes.InvalidArgument, Message: "scope: is wrong", Field: "scope"},
		{Code: codes.FailedPrecondition, Message: "upgrade", Reason: UpgradeNeeded, Metadata: map[string]string{"members": "a,b"}},
	} {
		for way, got := range map[string]*Error{
			"status":   From(status.ErrorProto(sent.GRPCStatus().Proto())),
			"frame":    FromProto(ToProto(sent)),
			"wrapping": From(fmt.Errorf("%w", sent)),
		} {
			if diff := cmp.Diff(sent, got); diff != "" {
				t.Errorf("through a %s:\n%s", way, diff)
			}
		}
	}
}
