// Package fault makes the errors that callers of the API see. Each has a gRPC
// status code, and bad input names its field, in the message and in the details.
package fault

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Error is a failure with a status code. Its text is the message alone.
type Error struct {
	Code    codes.Code
	Field   string
	Message string
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus lets gRPC send e as it is.
func (e *Error) GRPCStatus() *status.Status {
	s := status.New(e.Code, e.Message)
	if e.Field == "" {
		return s
	}
	detailed, err := s.WithDetails(&errdetails.BadRequest{
		FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: e.Field, Description: e.Message}},
	})
	if err != nil {
		return s
	}
	return detailed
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

// From gives any error a code: its own, its context's, or INTERNAL.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return &Error{Code: e.Code, Field: e.Field, Message: err.Error()}
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return &Error{Code: status.FromContextError(err).Code(), Message: err.Error()}
	}
	if s, ok := status.FromError(err); ok {
		return &Error{Code: s.Code(), Message: s.Message()}
	}
	return &Error{Code: codes.Internal, Message: err.Error()}
}

// ToProto is err as the outcome of a call on a stream.
func ToProto(err error) *pb.CallError {
	e := From(err)
	return &pb.CallError{Code: int32(e.Code), Message: e.Message, Field: e.Field}
}

// FromProto reverses ToProto.
func FromProto(e *pb.CallError) error {
	return &Error{Code: codes.Code(e.GetCode()), Field: e.GetField(), Message: e.GetMessage()}
}
