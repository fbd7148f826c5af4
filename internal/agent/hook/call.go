package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sledmesh/sledmesh/client"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	// Limit is how long a hook may run. It leaves the process time to start and exit within 500 ms.
	Limit = 380 * time.Millisecond

	maxInput = 64 << 20 // mid-turn input holds the tools' output
	// doubledWithin is how close two starts of one conversation must be to count as one.
	doubledWithin = 2 * time.Second
	// A digest reads every event. For a backlog longer than this, a snapshot is quicker.
	longestDigest = 20_000
	// maxCaveats bounds the bytes of the lines about the answer's coverage.
	maxCaveats = 500
)

// Call is one run of an agent's hook.
type Call struct {
	Agent    Agent
	Scope    string
	MaxBytes int
	// Limit is how long Answer may take.
	Limit time.Duration

	// Connect returns a client that has reached a node.
	Connect func(context.Context) (*client.Client, error)
	// Caveats words the ways in which a reply may be incomplete.
	Caveats func(proto.Message) []string
	// Explain words an error for the person.
	Explain func(error) string
}

type input struct {
	Session  string `json:"session_id"`
	Subagent string `json:"agent_id"`
	Event    string `json:"hook_event_name"`
	Source   string `json:"source"`
}

type output struct {
	Specific *specificOutput `json:"hookSpecificOutput,omitempty"`
	Message  string          `json:"systemMessage,omitempty"`
}

type specificOutput struct {
	Event   string `json:"hookEventName"`
	Context string `json:"additionalContext"`
}

// Answer reads the agent's input and writes at most one JSON object. It returns
// within c.Limit, even from a read or a write that is stuck: the process is
// expected to exit.
func (c Call) Answer(ctx context.Context, stdin io.Reader, stdout io.Writer) {
	hard, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.Limit)
	go func() {
		defer cancel()
		// The last sixth is for saying what went wrong.
		ctx, cancel := context.WithTimeout(ctx, c.Limit*5/6)
		defer cancel()
		c.answer(ctx, stdin, stdout)
	}()
	<-hard.Done()
}

func (c Call) answer(ctx context.Context, stdin io.Reader, stdout io.Writer) {
	started, files := time.Now(), makeState()
	defer func() {
		// A panic exits with 2, which would make the agent reject the prompt.
		if r := recover(); r != nil {
			files.recordFailure(c.Agent, fmt.Sprint("a bug in sledctl: ", r))
		}
	}()
	in, err := c.read(ctx, stdin)
	session := in.Session
	if in.Subagent != "" {
		session += "/" + in.Subagent
	}
	unlock, busy := files.lock(ctx, session)
	defer unlock()
	if busy {
		return
	}

	before := files.recall(session)
	mem, printed := before, false
	if err == nil {
		doubled := mem.LastSnapshot.After(started.Add(-doubledWithin)) && !mem.LastSnapshot.After(time.Now())
		if in.Event == startEvent && (in.Source == "compact" || in.Source == "clear") && !doubled {
			mem.OwesSnapshot = true
		}
		err = c.deliver(ctx, session, &mem, func(text string) error {
			printed = true
			return write(stdout, output{Specific: &specificOutput{in.Event, text}})
		})
	}
	if err == nil {
		if mem.Warned = false; mem != before {
			files.remember(session, mem)
		}
		files.recordSuccess(c.Agent)
		files.prune()
		return
	}

	cause := c.Explain(err)
	if ctx.Err() != nil && in.Session != "" || status.Code(err) == codes.DeadlineExceeded {
		cause = "the node did not answer in the time that a hook has"
	}
	files.recordFailure(c.Agent, cause)
	warn := !mem.Warned && !printed
	mem.Warned = mem.Warned || warn
	// With nowhere to note the warning, only a session's start can give it just once.
	if saved := files.remember(session, mem); warn && (saved || in.Event == startEvent) {
		_ = write(stdout, output{Message: "sledmesh cannot tell this session what is new: " + cause + `. See "sledctl doctor".`})
	}
}

func (c Call) read(ctx context.Context, stdin io.Reader) (input, error) {
	var in input
	decoded := make(chan error, 1)
	go func() { decoded <- json.NewDecoder(io.LimitReader(stdin, maxInput)).Decode(&in) }()
	select {
	case <-ctx.Done():
		return input{}, fmt.Errorf("%s's input did not arrive in time", c.Agent.Title)
	case err := <-decoded:
		switch events := c.Agent.Events(true); {
		case err != nil:
			return input{}, fmt.Errorf("the input is not the JSON object that %s gives a hook (%w)", c.Agent.Title, err)
		case in.Session == "":
			return input{}, errors.New("the input has no session_id")
		case !slices.Contains(events, in.Event):
			// The agent would throw the output away. The session's other hooks may be fine, so this is not its failure.
			return input{}, fmt.Errorf("the hook ran on %.40q, and can add context only on %s", in.Event, strings.Join(events, ", "))
		}
		return in, nil
	}
}

// deliver peeks, prints and then commits.
func (c Call) deliver(ctx context.Context, session string, mem *memory, emit func(string) error) error {
	cl, err := c.Connect(ctx)
	if err != nil {
		return err
	}
	commit := func() error {
		_, err := cl.Sessions().Commit(ctx, &pb.CommitRequest{Session: session, Cursor: mem.Uncommitted})
		if code := status.Code(err); code != codes.DeadlineExceeded && code != codes.Canceled {
			mem.Uncommitted = ""
		}
		return err
	}
	// A refusal means that the session was deleted, or that the cluster is another.
	if mem.Uncommitted != "" {
		if err := commit(); mem.Uncommitted != "" {
			return err
		}
	}

	peek := func(cursor string, digest bool) (*pb.AssemblePromptContextResponse, error) {
		return cl.Session(session).Next(ctx, &pb.AssemblePromptContextRequest{
			Peek: true, Cursor: cursor, Digest: digest, Start: pb.Start_START_SNAPSHOT,
			Scope: c.Scope, MaxBytes: int32(min(c.MaxBytes, c.Agent.MaxBytes)),
		})
	}
	var resp *pb.AssemblePromptContextResponse
	if mem.OwesSnapshot || mem.Overran {
		resp, err = peek("start", false)
	} else if resp, err = peek("", false); resp.GetRemaining() > longestDigest {
		resp, err = peek("start", false)
	} else if resp.GetRemaining() > 0 {
		resp, err = peek("", true)
	}
	if status.Code(err) == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded) {
		// A backlog that the scope filters out is read again by each peek, and only grows.
		// If it is the snapshot that overran, the backlog gets another try.
		mem.Overran = !mem.Overran
	}
	if err != nil {
		return err
	}
	if len(resp.GetLines()) > 0 {
		if err := emit(c.render(resp)); err != nil {
			return fmt.Errorf("write the answer: %w", err)
		}
	}
	if mem.OwesSnapshot {
		mem.OwesSnapshot, mem.LastSnapshot = false, time.Now()
	}
	// An empty block is committed too: its cursor is past all that was filtered out or skipped.
	mem.Overran, mem.Uncommitted = false, resp.GetCursor()
	return commit()
}

// render words a reply as facts. The agent adds its own wrapper.
func (c Call) render(resp *pb.AssemblePromptContextResponse) string {
	lines := append([]string{"Latest moves of stories in the sledmesh fleet (time, sled, story: from -> to):"}, resp.GetLines()...)
	if resp.GetOmitted() > 0 {
		lines = append(lines, "`sledctl stories` lists every story's stage, and `sledctl events --scope story:NAME` one story's history.")
	}
	room := maxCaveats
	for _, caveat := range c.Caveats(resp) {
		if room -= len(caveat) + len("()\n"); room < 0 {
			lines = append(lines, "(`sledctl sleds` lists more sleds that are not up to date)")
			break
		}
		lines = append(lines, "("+caveat+")")
	}
	return strings.Join(lines, "\n")
}

func write(w io.Writer, out output) error {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc.Encode(out)
}
