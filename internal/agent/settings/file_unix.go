//go:build unix

package settings

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

func checkWritable(path string) error { return unix.Access(path, unix.W_OK) }

// hasOtherNames reports whether a file has hard links.
func hasOtherNames(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink > 1 }

// giveToFolderOwner gives new paths, outermost first, to the owner of the folder that they were
// made in. Without it, a user could not read the settings that root made for them.
func giveToFolderOwner(made []string) error {
	if os.Geteuid() != 0 || len(made) == 0 {
		return nil
	}
	var folder unix.Stat_t
	if err := unix.Stat(filepath.Dir(made[0]), &folder); err != nil || folder.Uid == 0 {
		return err
	}
	for _, path := range made {
		if err := os.Lchown(path, int(folder.Uid), int(folder.Gid)); err != nil {
			return err
		}
	}
	return nil
}
