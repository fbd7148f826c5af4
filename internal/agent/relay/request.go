package relay

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sledmesh/sledmesh/internal/platform/version"
)

// format changes with the fields of a request. It tells apart two builds that have no version.
const format = "1"

// Process is what a hook needs to know of the process that the agent started.
type Process struct {
	// Dir is the working directory, and Cache the user's cache directory. Each is "" if there is none.
	Dir, Cache string
	// Env holds only the variables that concern a hook.
	Env []string
}

// ThisProcess describes the running process.
func ThisProcess() Process {
	dir, _ := syscall.Getwd()
	cache, _ := os.UserCacheDir()
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return value == "" || !setsAFlag(name) && !strings.HasPrefix(name, "GIT_") && name != "COPILOT_PROJECT_DIR"
	})
	return Process{Dir: dir, Cache: cache, Env: env}
}

// Getenv returns a variable of Env, or "".
func (p Process) Getenv(name string) string {
	for _, variable := range p.Env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// Request is a hook call on its way to the node.
type Request struct {
	Args    []string
	Started time.Time
	Process Process
	Input   []byte
}

// identity is what sledhook and a node must have in common: their code, and what a path means.
// On Linux each mount namespace has paths of its own. Elsewhere there is no such link.
var identity = sync.OnceValue(func() string {
	mounts, _ := os.Readlink("/proc/self/ns/mnt")
	return format + " " + version.String() + " " + mounts
})

// Append encodes the request. Each field but the input ends with a zero byte, which none can hold.
func (r *Request) Append(to []byte) []byte {
	fixed := []string{
		identity(), strconv.FormatInt(r.Started.UnixNano(), 10), r.Process.Dir, r.Process.Cache,
		strconv.Itoa(len(r.Args)), strconv.Itoa(len(r.Process.Env)),
	}
	for _, field := range slices.Concat(fixed, r.Args, r.Process.Env) {
		to = append(append(to, field...), 0)
	}
	return append(to, r.Input...)
}

// Decode reverses Append. It refuses the request of a sledhook that differs from this process.
func Decode(encoded []byte) (*Request, error) {
	d := decoder{rest: encoded}
	if d.text() != identity() {
		return nil, errors.New("sledhook has another version than the node, or sees other files")
	}
	r := &Request{Started: time.Unix(0, d.number()), Process: Process{Dir: d.text(), Cache: d.text()}}
	args, env := d.number(), d.number()
	r.Args, r.Process.Env = d.list(args), d.list(env)
	r.Input = d.rest
	if d.broken {
		return nil, errors.New("the request is malformed")
	}
	return r, nil
}

type decoder struct {
	rest   []byte
	broken bool
}

func (d *decoder) text() string {
	field, rest, found := bytes.Cut(d.rest, []byte{0})
	d.rest, d.broken = rest, d.broken || !found
	return string(field)
}

func (d *decoder) number() int64 {
	n, err := strconv.ParseInt(d.text(), 10, 64)
	d.broken = d.broken || err != nil
	return n
}

func (d *decoder) list(n int64) (fields []string) {
	const longest = 1000
	d.broken = d.broken || n > longest
	for ; n > 0 && !d.broken; n-- {
		fields = append(fields, d.text())
	}
	return fields
}
