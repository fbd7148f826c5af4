package relay

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	// DefaultLimit is how long a hook runs by default. It leaves the process time to start and exit within 500 ms.
	DefaultLimit = 380 * time.Millisecond
	// LongestLimit keeps a hook within the five seconds after which an agent would kill it.
	LongestLimit = 4 * time.Second
	// HighestWakeCap is the most that a node takes for either of the WakeCaps.
	HighestWakeCap = 100

	defaultAddr     = "127.0.0.1:7400"
	defaultMaxBytes = 4000
)

// Options are the choices that a hook's flags make.
type Options struct {
	Scope    string
	MaxBytes int
	// Limit is how long the hook may take.
	Limit time.Duration
	// Name is the name that the person has given the agent, or "". With NoPresence the agent is not listed at all.
	Name       string
	NoPresence bool
	// Deny refuses an edit of a file that another agent holds, where the default is to warn.
	Deny bool
	// Wake says that mail may start a turn.
	Wake bool
	WakeCaps
}

// WakeCaps are the caps of WaitForWake. Zero means the node's default.
type WakeCaps struct{ MaxDepth, MaxPerHour uint32 }

// CommandLine is a command line that a node can answer.
type CommandLine struct {
	Agent string
	Options

	addr, givenToken, tokenFile string
	// tokenIsFlag says that givenToken is not from the environment, and so wins over tokenFile.
	tokenIsFlag bool
}

// flagOf returns the flag that a variable sets, if Parse knows it.
func flagOf(variable string) string {
	switch variable {
	case "SLEDMESH_ADDR":
		return "--addr"
	case "SLEDMESH_TOKEN":
		return "--token"
	case "SLEDMESH_TOKEN_FILE":
		return "--token-file"
	case "SLEDMESH_SCOPE":
		return "--scope"
	case "SLEDMESH_AGENT_NAME":
		return "--name"
	case "SLEDMESH_HOOK_MAX_BYTES":
		return "--max-bytes"
	case "SLEDMESH_HOOK_TIME_LIMIT":
		return "--time-limit"
	}
	return ""
}

// setsAFlag reports whether "sledctl hook" reads a variable.
func setsAFlag(variable string) bool {
	switch variable {
	case "SLEDMESH_TLS", "SLEDMESH_TLS_CA", "SLEDMESH_TIMEOUT", "SLEDMESH_JSON":
		return true
	}
	return flagOf(variable) != "" || strings.HasPrefix(variable, "SLEDMESH_HOOK_")
}

// Parse reads the usual command lines of a hook as sledctl does. It fails on a mistake, and on a flag
// or variable that it does not know, such as those for TLS and for a waiter. sledctl then deals with it.
func Parse(args []string, p Process) (CommandLine, error) {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return CommandLine{}, errors.New("the first argument is not an agent")
	}
	c := CommandLine{Agent: args[0], addr: defaultAddr}
	c.MaxBytes, c.Limit = defaultMaxBytes, DefaultLimit
	for _, variable := range p.Env {
		name, value, _ := strings.Cut(variable, "=")
		if setsAFlag(name) && !c.set(flagOf(name), value) {
			return c, fmt.Errorf("%s is for sledctl", name)
		}
	}
	for rest := args[1:]; len(rest) > 0; rest = rest[1:] {
		flag, value, hasValue := strings.Cut(rest[0], "=")
		if !hasValue && c.switchOn(flag) {
			continue
		}
		if !hasValue && len(rest) > 1 && !strings.HasPrefix(rest[1], "-") {
			rest = rest[1:]
			value = rest[0]
		}
		if value == "" || !c.set(flag, value) {
			return c, fmt.Errorf("%.40q is for sledctl", flag)
		}
	}
	if !c.Wake && c.WakeCaps != (WakeCaps{}) {
		return c, errors.New("the caps need --wake")
	}
	c.tokenIsFlag = c.givenToken != p.Getenv("SLEDMESH_TOKEN")
	return c, nil
}

func (c *CommandLine) switchOn(flag string) (known bool) {
	switch flag {
	case "--wake":
		c.Wake = true
	case "--no-presence":
		c.NoPresence = true
	default:
		return false
	}
	return true
}

func (c *CommandLine) set(flag, value string) (valid bool) {
	switch flag {
	case "--addr":
		c.addr = value
	case "--token":
		c.givenToken = value
	case "--token-file":
		c.tokenFile = value
	case "--scope":
		c.Scope = value
	case "--name":
		c.Name = strings.TrimSpace(value)
	case "--guard":
		c.Deny = value == "deny"
		return c.Deny || value == "warn"
	case "--time-limit":
		c.Limit, _ = time.ParseDuration(value)
		return c.Limit > 0 && c.Limit <= LongestLimit
	case "--max-bytes":
		c.MaxBytes = int(count(value, 1<<30))
		return c.MaxBytes > 0
	case "--max-depth":
		c.MaxDepth = count(value, HighestWakeCap)
		return c.MaxDepth > 0
	case "--max-wakes":
		c.MaxPerHour = count(value, HighestWakeCap)
		return c.MaxPerHour > 0
	default:
		return false
	}
	return true
}

// count returns the number that text holds, or 0 if it holds none up to most.
func count(text string, most uint64) uint32 {
	n, err := strconv.ParseUint(text, 0, 32)
	if err != nil || n > most {
		return 0
	}
	return uint32(n)
}

// token returns the API token, or "". It fails unless the token is one word of ASCII.
func (c *CommandLine) token() (string, error) {
	token := strings.TrimSpace(c.givenToken)
	if c.tokenFile != "" && !c.tokenIsFlag {
		// What is read from a pipe would be missing for sledctl.
		if info, err := os.Stat(c.tokenFile); err != nil || !info.Mode().IsRegular() {
			return "", errors.New("the token's file is not a regular file")
		}
		text, err := os.ReadFile(c.tokenFile)
		token = strings.TrimSpace(string(text))
		if err != nil || token == "" {
			return "", errors.New("the token's file holds no token")
		}
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", errors.New("the token is not one word of ASCII")
	}
	return token, nil
}
