// Package fault makes the errors that cross the wire. Each has a gRPC status code and a message for
// people. Whatever a program may act on is in typed details, so no code has to read the message.
package fault

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Reason tells a program more than the status code does. It is sent in a google.rpc.ErrorInfo.
type Reason string

const (
	// OutcomeUnknown says that an append may or may not have been logged.
	OutcomeUnknown Reason = "OUTCOME_UNKNOWN"
	// UpgradeNeeded says that some members lack a feature. The metadata names them under "members".
	UpgradeNeeded Reason = "UPGRADE_NEEDED"
	// DiskFull says that the node, or the sled that an append was for, has no room for the write.
	DiskFull Reason = "DISK_FULL"
	// Retired tells a member that it was retired. The metadata names its adoption under "adoption".
	Retired Reason = "RETIRED"
	// Claimed says that another session holds a story or path. The metadata has its "session", its
	// "agent", the "claim" id, and the time "until" which it holds it.
	Claimed Reason = "CLAIMED"
	// HomeUnreachable says that a strict claim was refused, because its home did not answer.
	HomeUnreachable Reason = "HOME_UNREACHABLE"
	// NotPassedOn tells a member that a hub got no answer from the member that its call was for.
	NotPassedOn Reason = "NOT_PASSED_ON"
	// CatchingUp says that the call needs history which the node is still loading.
	CatchingUp Reason = "CATCHING_UP"
	// NoMemory says that the node's memory budget has no room for the call.
	NoMemory Reason = "NO_MEMORY"
	// RateLimited says that the call's token has used up its rate.
	RateLimited Reason = "RATE_LIMITED"
)

// domain is the ErrorInfo domain of every Reason.
const domain = "sledmesh"

// Error is a failure with a status code. Its text is the message alone.
type Error struct {
	Code    codes.Code
	Message string
	// Field names the field of the request that was refused, if any.
	Field    string
	Reason   Reason
	Metadata map[string]string
	// RetryDelay, if positive, says that the call was refused and may be repeated after that long.
	// It is sent in a google.rpc.RetryInfo.
	RetryDelay time.Duration
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus lets gRPC send e with its details.
func (e *Error) GRPCStatus() *status.Status {
	var details []protoadapt.MessageV1
	if e.Field != "" {
		details = append(details, &errdetails.BadRequest{
			FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: e.Field, Description: e.Message}},
		})
	}
	if e.Reason != "" {
		details = append(details, &errdetails.ErrorInfo{Domain: domain, Reason: string(e.Reason), Metadata: e.Metadata})
	}
	if e.RetryDelay > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(e.RetryDelay)})
	}
	plain := status.New(e.Code, e.Message)
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed
	}
	return plain
}

// New returns an error with a status code.
func New(code codes.Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid returns INVALID_ARGUMENT for a request's field.
func Invalid(field, format string, args ...any) error {
	return &Error{Code: codes.InvalidArgument, Field: field, Message: field + ": " + fmt.Sprintf(format, args...)}
}

// Text returns INVALID_ARGUMENT unless value is UTF-8 of at most limit bytes.
func Text(field, value string, limit int) error {
	if len(value) > limit {
		return Invalid(field, "is %d bytes long; the limit is %d", len(value), limit)
	}
	if !utf8.ValidString(value) {
		return Invalid(field, "is not valid UTF-8")
	}
	return nil
}

// Is reports whether err has a reason.
func Is(err error, reason Reason) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Reason == reason
}

// From returns a copy of any error as an Error. One that has no code of its own, and is not the
// end of a context, gets INTERNAL.
func From(err error) *Error {
	if inner, ok := errors.AsType[*Error](err); ok {
		e := *inner
		e.Message = err.Error()
		return &e
	}
	if refusal, ok := errors.AsType[*budget.Exhausted](err); ok {
		e := &Error{Code: codes.ResourceExhausted, Reason: NoMemory, Message: err.Error()}
		if refusal.Temporary() {
			e.RetryDelay = budget.MaxWait / 2
		} else {
			e.Message += ": send it in parts, or raise the node's --max-memory"
		}
		return e
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return &Error{Code: status.FromContextError(err).Code(), Message: err.Error()}
	}
	if s, ok := status.FromError(err); ok {
		return fromStatus(s)
	}
	return &Error{Code: codes.Internal, Message: err.Error()}
}

// fromStatus reverses GRPCStatus.
func fromStatus(s *status.Status) *Error {
	e := &Error{Code: s.Code(), Message: s.Message()}
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.BadRequest:
			for _, violation := range detail.GetFieldViolations() {
				e.Field = violation.GetField()
			}
		case *errdetails.RetryInfo:
			e.RetryDelay = detail.GetRetryDelay().AsDuration()
		case *errdetails.ErrorInfo:
			if detail.GetDomain() == domain {
				e.Reason, e.Metadata = Reason(detail.GetReason()), detail.GetMetadata()
			}
		}
	}
	return e
}

// ToProto returns err as the outcome of one call in a frame, or of a call between members.
func ToProto(err error) *pb.CallError {
	e := From(err)
	out := &pb.CallError{
		Code:     int32(e.Code),
		Message:  strings.ToValidUTF8(e.Message, "\uFFFD"), // it may quote bytes that a peer sent
		Field:    e.Field,
		Reason:   string(e.Reason),
		Metadata: e.Metadata,
	}
	if e.RetryDelay > 0 {
		out.RetryDelay = durationpb.New(e.RetryDelay)
	}
	return out
}

// FromProto reverses ToProto.
func FromProto(e *pb.CallError) *Error {
	return &Error{
		Code:       codes.Code(e.GetCode()),
		Message:    e.GetMessage(),
		Field:      e.GetField(),
		Reason:     Reason(e.GetReason()),
		Metadata:   e.GetMetadata(),
		RetryDelay: e.GetRetryDelay().AsDuration(),
	}
}
