package setup

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sledmesh/sledmesh/internal/agent/hook"
	"github.com/sledmesh/sledmesh/internal/agent/settings"
)

// folderList names the folders that setup made, one on each line. Without it, Tidy could not
// tell them from the person's own empty folders.
const folderList = "setup-folders"

// saveAndRecordFolders saves a file. A failure to record its folders is dropped, since that only leaves them behind.
func saveAndRecordFolders(file *settings.File) error {
	made := settings.MissingPaths(filepath.Dir(file.Path))
	if err := file.Save(); err != nil || len(made) == 0 {
		return err
	}
	if list, err := readFolderList(); err == nil {
		made = append(made, settings.MissingPaths(filepath.Dir(list.Path))...)
		list.SetText(list.Text() + strings.Join(made, "\n") + "\n")
		_ = list.Save()
	}
	return nil
}

func readFolderList() (*settings.File, error) {
	path, err := ownFile(folderList)
	if err != nil {
		return nil, err
	}
	return settings.ReadFile(path)
}

// Tidy removes what hooks have kept in the user's cache, and the folders that setup made if they are empty.
func Tidy() {
	if dir := hook.StateDir(); dir != "" {
		_ = os.RemoveAll(dir)
		_ = os.Remove(filepath.Dir(dir))
	}
	list, err := readFolderList()
	if err != nil {
		return
	}
	folders := strings.Split(list.Text(), "\n")
	list.SetText("")
	_ = list.Save()
	slices.Sort(folders)
	for _, folder := range slices.Backward(folders) {
		if info, err := os.Lstat(folder); err == nil && info.IsDir() {
			_ = os.Remove(folder) // This fails, as it should, if the folder holds anything.
		}
	}
}
