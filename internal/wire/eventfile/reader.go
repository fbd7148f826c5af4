// Package eventfile reads and writes the files of "sledctl import" and "sledctl
// export": JSON objects, one after another or in an array. Reading takes memory
// for one record, and every error names a line.
package eventfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxRecord is the size limit of a record. It is far above the largest event, to leave room
// for fields that are ignored.
const maxRecord = 1 << 20

var errTooLong = errors.New("the record is longer than 1 MiB")

// Reader reads records.
type Reader struct {
	in        *bufio.Reader
	line      int
	arrayLine int // where the open array began; 0 outside one
}

// NewReader reads UTF-8, or whatever a byte order mark says.
func NewReader(r io.Reader) *Reader {
	return &Reader{in: bufio.NewReader(transform.NewReader(r, textunicode.BOMOverride(transform.Nop))), line: 1}
}

// Next returns the next record, or io.EOF. It reads no further than the record's end.
func (r *Reader) Next() (Record, error) {
	if err := r.seekObject(); err != nil {
		return Record{}, err
	}
	line := r.line
	record, err := r.readObject()
	if err != nil {
		return Record{}, fmt.Errorf("line %d: %w", line, err)
	}
	record.Line = line
	return record, nil
}

// readObject reads the record that starts at the next byte.
func (r *Reader) readObject() (Record, error) {
	var raw json.RawMessage
	err := json.NewDecoder(&objectReader{Reader: r, room: maxRecord}).Decode(&raw)
	_, malformed := errors.AsType[*json.SyntaxError](err)
	switch {
	case malformed:
		return Record{}, fmt.Errorf("the record is not valid JSON: %w", err)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return Record{}, errors.New("the file ends in the middle of the record")
	case err != nil:
		return Record{}, err
	case !utf8.Valid(raw):
		return Record{}, errors.New("the text is not UTF-8: save the file as UTF-8")
	}
	return parseRecord(raw)
}

// seekObject moves to the next "{". It skips white space, commas and an array's brackets.
func (r *Reader) seekObject() error {
	const byteOrderMark, endOfFile = '\ufeff', '\x1a' // found mid-file when files were concatenated
	for last := rune(0); ; {
		c, _, err := r.in.ReadRune()
		switch {
		case errors.Is(err, io.EOF) && r.arrayLine > 0:
			return fmt.Errorf("line %d: the file ends before the array of line %d is closed", r.line, r.arrayLine)
		case errors.Is(err, io.EOF):
			return io.EOF
		case err != nil:
			return fmt.Errorf("line %d: %w", r.line, err)
		case c == '{':
			return r.in.UnreadRune()
		case c == '\r' || c == '\n' && last != '\r':
			r.line++
		case c == '[' && r.arrayLine == 0:
			r.arrayLine = r.line
		case c == ']' && r.arrayLine > 0:
			r.arrayLine = 0
		case c == ',' || c == byteOrderMark || c == endOfFile || unicode.IsSpace(c):
		default:
			_ = r.in.UnreadRune() // cannot fail after ReadRune
			rest, _ := r.in.Peek(min(r.in.Buffered(), 24))
			rest, _, _ = bytes.Cut(rest, []byte("\n"))
			return fmt.Errorf(`line %d: found %q where a record such as {"story":"42","to":"qa"} should begin`,
				r.line, rest)
		}
		last = c
	}
}

// objectReader stops at each "}", so that a JSON decoder takes nothing beyond its object.
type objectReader struct {
	*Reader
	room int
}

func (o *objectReader) Read(p []byte) (int, error) {
	if o.room <= 0 {
		return 0, errTooLong
	}
	if _, err := o.in.Peek(1); err != nil {
		return 0, err
	}
	next, _ := o.in.Peek(min(o.in.Buffered(), len(p), o.room))
	if end := bytes.IndexByte(next, '}'); end >= 0 {
		next = next[:end+1]
	}
	o.line += bytes.Count(next, []byte("\n"))
	o.room -= len(next)
	return o.in.Discard(copy(p, next))
}
