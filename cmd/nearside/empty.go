package main

// This file keeps an empty config file from being taken for a request for the defaults, which would
// send the clients to another Redis. A pipe is empty once it has been read, and any file is while
// it is rewritten. So an empty file is accepted only if it has been empty from the first start.

import (
	"fmt"
	"os"
)

// emptyVariable is set while the settings in force come from an empty file. It is in the
// environment so that an upgrade's new process knows too.
const emptyVariable = "NEARSIDE_CONFIG_WAS_EMPTY"

// recordEmptiness remembers whether the file whose settings are put in force is empty.
func recordEmptiness(fileIsEmpty bool) error {
	if fileIsEmpty {
		return os.Setenv(emptyVariable, "yes")
	}
	return os.Unsetenv(emptyVariable)
}

// acceptReread is recordEmptiness for a reload or an upgrade. It refuses a file that has become empty.
func acceptReread(path string, fileIsEmpty bool) error {
	wasEmpty := os.Getenv(emptyVariable) != ""
	if fileIsEmpty && !wasEmpty {
		return fmt.Errorf("%s has become empty: a pipe can be read only once, "+
			"and a file that means the defaults should say {}", path)
	}
	return recordEmptiness(fileIsEmpty)
}
