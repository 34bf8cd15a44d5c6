package main

import (
	"bytes"
	"os"
	"time"
)

// pollInterval is how often the config file is read under reload-on-change.
const pollInterval = 500 * time.Millisecond

// watchedFile finds changes in a file by comparing its content. Nothing else tells of a change
// that arrives as a ConfigMap's does: by a swap of a symbolic link further up the path.
type watchedFile struct {
	path     string
	applied  []byte // the content that was last loaded; nil if the file cannot be watched
	lastSeen []byte // the content at the last poll
}

// watchFile must come before the file is loaded, or a change between the two would be missed.
func watchFile(path string) *watchedFile {
	f := &watchedFile{path: path}
	info, err := os.Stat(path)
	if err == nil && info.Mode().IsRegular() { // a pipe can be read only once
		f.applied, _ = os.ReadFile(path) // loading reports the error
	}
	return f
}

// poll reads the file, and returns true once for each new content.
func (f *watchedFile) poll() (changed bool) {
	if f.applied == nil {
		return false
	}
	previous := f.lastSeen
	f.lastSeen, _ = os.ReadFile(f.path)
	switch {
	case len(f.lastSeen) == 0:
		return false // it is missing, or is about to be written
	case !bytes.Equal(f.lastSeen, previous):
		return false // it may be half written, so it has to be seen twice in a row
	case bytes.Equal(f.lastSeen, f.applied):
		return false
	}
	f.applied = f.lastSeen
	return true
}
