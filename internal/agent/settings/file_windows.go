package settings

import "io/fs"

// On Windows a new file inherits its folder's permissions, and Save finds out whether it may write by writing.

func checkWritable(string) error { return nil }

func hasOtherNames(fs.FileInfo) bool { return false }

func giveToFolderOwner([]string) error { return nil }
