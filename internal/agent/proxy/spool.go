package proxy

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
)

// What all spools together may hold.
const spoolMemory, spoolDisk = 16 << 20, 1 << 30

var (
	errTooLarge = fmt.Errorf("the body is larger than the limit of %d MiB", maxBody>>20)
	errNoRoom   = errors.New("the proxy holds too many bodies already")
)

// spooler shares out the room for spools, in bytes.
type spooler struct{ memory, disk *semaphore.Weighted }

func newSpooler(memory, disk int64) *spooler {
	return &spooler{semaphore.NewWeighted(memory), semaphore.NewWeighted(disk)}
}

// spool holds a body until it is needed. A watched request is needed only when its stream ends, and
// a thousand of them would fill memory. So a body that finds no room there goes to a temporary file.
//
// It is safe for concurrent use, since an upstream may reply before the request has been sent.
type spool struct {
	room     *spooler
	encoding string

	mu     sync.Mutex
	memory strings.Builder
	file   *os.File
	// reserved is the share of room.memory, and size is the share of room.disk once there is a file.
	reserved, size int64
	// err is the first failure. The spool holds nothing after it.
	err error
}

// open returns a spool for a body with some headers. length is -1 if it is unknown.
func (r *spooler) open(length int64, h http.Header) *spool {
	s := &spool{room: r, encoding: strings.ToLower(h.Get("Content-Encoding"))}
	switch {
	case length > maxBody:
		s.err = errTooLarge
	case length > 0 && !s.reserve(length):
		s.fail(s.spill())
	}
	return s
}

// reserve makes room in memory for n bytes in all, if it can.
func (s *spool) reserve(n int64) bool {
	if n <= s.reserved {
		return true
	}
	n = max(n, 2*s.reserved) // as the builder grows
	if !s.room.memory.TryAcquire(n - s.reserved) {
		return false
	}
	s.reserved = n
	s.memory.Grow(int(n) - s.memory.Len())
	return true
}

// spill moves the spool from memory to a file that only this user can read.
func (s *spool) spill() (err error) {
	held := s.memory.String()
	s.release()
	s.file, err = os.CreateTemp("", "sledmesh-proxy-")
	if err != nil {
		return err
	}
	_ = os.Remove(s.file.Name()) // Windows refuses while it is open, so release tries again
	return s.writeFile([]byte(held))
}

func (s *spool) writeFile(b []byte) error {
	if !s.room.disk.TryAcquire(int64(len(b))) {
		return errNoRoom
	}
	s.size += int64(len(b))
	_, err := s.file.Write(b)
	return err
}

func (s *spool) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := s.size + int64(len(b))
	if size > maxBody {
		s.fail(errTooLarge)
	}
	if s.err == nil && s.file == nil && !s.reserve(size) {
		s.fail(s.spill())
	}
	switch {
	case s.err != nil:
	case s.file != nil:
		s.fail(s.writeFile(b))
	default:
		s.size = size
		s.memory.Write(b)
	}
	if s.err != nil {
		return 0, s.err
	}
	return len(b), nil
}

// fail empties the spool for good, unless err is nil.
func (s *spool) fail(err error) {
	if err != nil && s.err == nil {
		s.err = err
		s.release()
	}
}

func (s *spool) release() {
	if s.file != nil {
		s.room.disk.Release(s.size)
		s.file.Close()
		_ = os.Remove(s.file.Name()) // see spill
	}
	s.room.memory.Release(s.reserved)
	s.memory.Reset()
	s.file, s.reserved, s.size = nil, 0, 0
}

// close frees the spool. It does nothing to a nil one.
func (s *spool) close() {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fail(os.ErrClosed)
	}
}

// weight returns the most bytes that text can return.
func (s *spool) weight() int64 {
	if s == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.compressed() {
		return maxBody
	}
	return s.size
}

func (s *spool) compressed() bool { return s.encoding != "" && s.encoding != "identity" }

// text returns the body, decompressed. If compressed data is cut short, it returns the start with the error.
func (s *spool) text() (_ string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || s.file == nil && !s.compressed() {
		return s.memory.String(), s.err
	}
	var from io.Reader = strings.NewReader(s.memory.String())
	if s.file != nil {
		from = bufio.NewReader(io.NewSectionReader(s.file, 0, s.size))
	}
	switch {
	case s.encoding == "gzip":
		from, err = gzip.NewReader(from)
	case s.encoding == "deflate":
		from, err = zlib.NewReader(from)
	case s.compressed():
		err = fmt.Errorf("the proxy cannot read the Content-Encoding %.20q", s.encoding)
	}
	if err != nil {
		return "", err
	}
	var text strings.Builder
	text.Grow(int(s.size))
	n, err := io.Copy(&text, io.LimitReader(from, maxBody+1))
	if n > maxBody {
		return "", errTooLarge
	}
	return text.String(), err
}

// keepReadableEncodings stops a request from inviting a reply that text could not read.
func keepReadableEncodings(h http.Header) {
	offered := strings.Split(strings.Join(h.Values("Accept-Encoding"), ","), ",")
	kept := slices.DeleteFunc(slices.Clone(offered), func(offer string) bool {
		name, _, _ := strings.Cut(strings.ToLower(offer), ";")
		return !slices.Contains([]string{"", "gzip", "deflate", "identity"}, strings.TrimSpace(name))
	})
	if len(kept) == 0 {
		h.Set("Accept-Encoding", "identity")
	} else if len(kept) < len(offered) {
		h.Set("Accept-Encoding", strings.TrimSpace(strings.Join(kept, ",")))
	}
}
