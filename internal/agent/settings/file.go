// Package settings adds sledmesh's hooks and MCP server to coding agents' settings, and takes them out.
//
// The files belong to the person. An edit keeps everything else in them, with its layout and
// comments, and removing what was added gives back the same bytes. A file that cannot be edited
// safely is refused with the reason, and is left as it was.
package settings

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// File is a text file that need not exist. Changes reach the disk with Save.
type File struct {
	Path string
	// stored is what the file held when it was read.
	stored string
	// blank is what a missing file is taken to hold. Save removes a file that comes back to it.
	blank          string
	original, text string
}

// ReadFile reads a file whose whole text the caller sets.
func ReadFile(path string) (*File, error) {
	stored, err := readIfPresent(path)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path, stored: stored}
	if !isEmpty(stored) {
		f.original, f.text = stored, stored
	}
	return f, nil
}

// A person's file with no settings in it would look like one that was made here, and be removed with
// the last entry. So while it holds entries it ends with a line of space, which says what it was.
const (
	wasEmpty = " \n"
	wasBlank = "\t\n"
)

// readSettings reads a file to which entries are added. blank is the text of one that has none.
func readSettings(path, blank string) (*File, error) {
	f, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	switch {
	case len(MissingPaths(path)) > 0:
		f.text = blank
	case isEmpty(f.stored):
		f.text = f.stored + blank + wasEmpty
	case f.stored == blank:
		f.text = blank + wasBlank
	}
	f.blank, f.original = blank, f.text
	return f, nil
}

func isEmpty(text string) bool { return strings.Trim(text, space+byteOrderMark) == "" }

func readIfPresent(path string) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file", path) // Reading a pipe would never end.
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// Text returns the file as Save would write it.
func (f *File) Text() string {
	if before, ok := strings.CutSuffix(f.text, f.blank+wasEmpty); ok && isEmpty(before) {
		return before
	}
	if f.text == f.blank+wasBlank {
		return f.blank
	}
	return f.text
}

// SetText replaces the whole text. With "", Save removes the file.
func (f *File) SetText(text string) { f.text = text }

// Changed reports whether there is anything to save.
func (f *File) Changed() bool { return f.text != f.original }

// Check returns the reason why Save would refuse, if there is one. It changes nothing.
func (f *File) Check() error {
	if !f.Changed() {
		return nil
	}
	missing := MissingPaths(f.Path)
	existing := f.Path
	if len(missing) > 0 {
		existing = filepath.Dir(missing[0])
	}
	info, err := os.Stat(existing)
	if target, linkErr := os.Readlink(existing); err != nil && linkErr == nil {
		return fmt.Errorf("%s is a link to %s, which is not there", existing, target)
	} else if err != nil {
		return err
	}
	// Root could write it anyway, but the mode says that the owner does not want it changed.
	if info.Mode().Perm()&0o222 == 0 {
		return fmt.Errorf("%s is read-only", existing)
	}
	if err := checkWritable(existing); err != nil {
		return fmt.Errorf("cannot write to %s: %w", existing, err)
	}
	return nil
}

// MissingPaths returns those of path and the folders above it that do not exist, outermost first.
func MissingPaths(path string) []string {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
		return nil
	}
	return append(MissingPaths(filepath.Dir(path)), path)
}

// Save writes the changes. It writes into the file that is there, and does not replace it, so the
// file keeps its links, owner, mode and attributes.
func (f *File) Save() error {
	if err := f.Check(); err != nil || !f.Changed() {
		return err
	}
	if now, err := readIfPresent(f.Path); err != nil {
		return err
	} else if now != f.stored {
		return fmt.Errorf("another program has just changed %s; try again", f.Path)
	}
	info, err := os.Lstat(f.Path)
	switch {
	case err != nil:
		return create(f.Path, f.text)
	case f.text == f.blank && info.Mode().IsRegular() && !hasOtherNames(info):
		return os.Remove(f.Path)
	}
	return overwrite(f.Path, len(f.stored), f.Text())
}

// create makes a file that only its owner can read, and the folders above it.
func create(path, text string) error {
	missing := MissingPaths(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Sync(), file.Close(), giveToFolderOwner(missing)); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// overwrite replaces the text of a file of oldSize bytes. It adds the bytes past the old end first,
// so that a full disk is found while the old text is still whole.
func overwrite(path string, oldSize int, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	overlap := min(oldSize, len(text))
	if _, err := file.WriteAt([]byte(text[overlap:]), int64(overlap)); err != nil {
		return errors.Join(err, file.Truncate(int64(oldSize)))
	}
	if _, err := file.WriteAt([]byte(text[:overlap]), 0); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(text))), file.Sync())
}
