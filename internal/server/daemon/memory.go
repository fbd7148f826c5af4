package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/sledmesh/sledmesh/internal/platform/budget"
	"github.com/sledmesh/sledmesh/internal/platform/bytesize"
)

const (
	// leastMemory is the smallest --max-memory.
	leastMemory = 192 << 20
	// fixedMemory is what a node needs apart from its calls: the program, the store's caches and
	// its tables. outsideGo is the part of that which Go's garbage collector does not manage.
	fixedMemory = 128 << 20
	outsideGo   = 80 << 20
	// assumedMachine stands in for the memory of a machine that does not say.
	assumedMachine = 4 << 30
)

type memoryFlags struct {
	MaxMemory bytesize.Size `help:"The most memory to use, such as 512MiB or 2GiB. Default: the cgroup's limit, or half of the machine's memory." placeholder:"SIZE"`
}

// applyMemory sets Go's soft limit, and returns the budget for calls and caches.
func (f memoryFlags) applyMemory(logger *slog.Logger) (*budget.Budget, error) {
	cgroup, err := memlimit.FromCgroup()
	unlimited := errors.Is(err, memlimit.ErrNoLimit) || errors.Is(err, memlimit.ErrNoCgroup) ||
		errors.Is(err, memlimit.ErrCgroupsNotSupported)
	if err != nil && !unlimited && f.MaxMemory == 0 {
		logger.Warn("cannot read the cgroup's memory limit: if there is one, set --max-memory", "error", err)
	}
	machine, err := memlimit.FromSystem()
	if err != nil {
		machine = assumedMachine
	}
	most, err := chooseMemory(uint64(f.MaxMemory), cgroup, machine)
	if err != nil {
		return nil, err
	}
	if cgroup != 0 && cgroup < max(uint64(f.MaxMemory), leastMemory) {
		logger.Warn("the cgroup allows less memory than the node should have",
			"cgroup_mib", cgroup>>20, "max_memory_mib", most>>20)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(most - outsideGo - most/8)) // an eighth is for sockets and for overshoot
	}
	return budget.New((most - fixedMemory) / 2), nil // the other half is room for garbage
}

// chooseMemory returns the most memory that the node uses. flag and cgroup are 0 if they are not set.
func chooseMemory(flag, cgroup, machine uint64) (int, error) {
	if flag != 0 && flag < leastMemory {
		return 0, fmt.Errorf("--max-memory is %d MiB: give at least %dMiB", flag>>20, leastMemory>>20)
	}
	most := flag
	if cgroup != 0 && cgroup < machine && (most == 0 || cgroup < most) {
		most = cgroup
	}
	if most == 0 {
		most = machine / 2
	}
	return int(min(max(most, leastMemory), math.MaxInt)), nil
}
