// Package phrase puts errors and a reply's caveats into words, and makes text safe for a terminal.
package phrase

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/internal/agent"
	"github.com/sledmesh/sledmesh/internal/platform/secret"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

// Explain words an error for a person: no gRPC framing, and the remedy where the server cannot know it.
func Explain(err error) string {
	type statusError interface {
		error
		GRPCStatus() *status.Status
	}
	rpc, ok := errors.AsType[statusError](err)
	if !ok {
		return err.Error()
	}
	s := rpc.GRPCStatus()
	text := s.Message()
	switch s.Code() {
	case codes.Unauthenticated:
		text += " (give a token with --token, --token-file or SLEDMESH_TOKEN)"
	case codes.DeadlineExceeded:
		text = strings.ReplaceAll(text, context.DeadlineExceeded.Error(), "no answer in time")
		text += " (--timeout sets how long to wait)"
	case codes.Canceled:
		text = strings.ReplaceAll(text, context.Canceled.Error(), "interrupted")
	case codes.Unimplemented:
		text += " (is --addr a sledmesh node, and as new as this sledctl?)"
	}
	return strings.Replace(err.Error(), rpc.Error(), text, 1)
}

// ExplainSafely describes an error in one line, with no token in it.
func ExplainSafely(err error) string { return Safe(secret.Hide(Explain(err))) }

// Caveats describes the ways in which a reply may be incomplete or may repeat events.
func Caveats(reply proto.Message) (texts []string) {
	if r, ok := reply.(interface{ GetCoverage() *pb.Coverage }); ok {
		for _, name := range r.GetCoverage().GetDown() {
			texts = append(texts, fmt.Sprintf("sled %q is down: its latest events may be missing", name))
		}
		for _, name := range r.GetCoverage().GetAway() {
			texts = append(texts, fmt.Sprintf("sled %q is away: what it logs meanwhile comes when it returns", name))
		}
		if r.GetCoverage().GetCatchingUp() {
			texts = append(texts, agent.CatchingUp)
		} else {
			for _, name := range r.GetCoverage().GetAhead() {
				texts = append(texts, fmt.Sprintf("sled %q has events that have not reached this node yet", name))
			}
		}
		for _, name := range r.GetCoverage().GetUnknown() {
			texts = append(texts,
				fmt.Sprintf("sled %q is not in this cluster; the scope covers it once it is adopted", name))
		}
	}
	if r, ok := reply.(interface{ GetMayRepeat() bool }); ok && r.GetMayRepeat() {
		texts = append(texts, "some of these events may have been delivered before")
	}
	if r, ok := reply.(interface{ GetMayDiverge() bool }); ok && r.GetMayDiverge() {
		texts = append(texts, "the node that last served this session cannot be reached; "+
			"the conversation goes on from this node's copy")
	}
	return texts
}

// unsafeRune reports whether r could control a terminal, start a new line or reorder text.
func unsafeRune(r rune) bool {
	const nonJoiner, joiner = '\u200c', '\u200d' // needed in emoji and in many scripts
	if r >= ' ' && r <= '~' || r == nonJoiner || r == joiner {
		return false
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

// escapeUnsafe replaces each unsafe rune, and each byte that is not UTF-8.
func escapeUnsafe(text string, escape func(rune) string) string {
	text = strings.ToValidUTF8(text, "\ufffd")
	if !strings.ContainsFunc(text, unsafeRune) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if unsafeRune(r) {
			b.WriteString(escape(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Safe returns text as one line, with every character that a terminal could act on escaped.
func Safe(text string) string {
	return escapeUnsafe(text, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// SafeJSON is like Safe for compact JSON. It uses JSON's escapes, so the value stays the same.
func SafeJSON(compact []byte) string {
	return escapeUnsafe(string(compact), func(r rune) (escaped string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
}
