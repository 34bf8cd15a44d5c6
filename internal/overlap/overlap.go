// Package overlap lets the new process of an upgrade serve hits while the old one still serves clients.
//
// To its clients the two are one proxy, so no hit from the new process may be older than a reply that
// the old one has delivered. The old process therefore counts each reply in a page of shared memory,
// before it sends that. The new one looks at the count after a read has arrived, and if it has risen, has
// its cache catch up with Redis first:
//
//	old process   Redis has answered SET k 2; the count rises; the client gets OK
//	new process   the application's GET k arrives; the count has risen, so the read waits for a barrier
//
// A client that stays behind and is silent thus costs nothing. What to do on activity is left to the caller.
package overlap

import (
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// Counts is the shared page. Its layout is part of the hand-over's format.
type Counts struct {
	// Replies is how many replies and messages the old process has sent its clients.
	Replies atomic.Uint64
	// Changes is how often it has made a change that Redis does not announce, such as one of the ACL.
	Changes atomic.Uint64
}

// Create returns new counts, and the file through which another process can have them. It has no name.
func Create() (*Counts, *os.File, error) {
	file, err := os.CreateTemp("", "nearside")
	if err != nil {
		return nil, nil, err
	}
	_ = os.Remove(file.Name())
	counts, err := extendAndMap(file)
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return counts, file, nil
}

func extendAndMap(file *os.File) (*Counts, error) {
	// Writing takes the room now, where a full disk is an error and not a fault.
	_, err := file.Write(make([]byte, unsafe.Sizeof(Counts{})))
	if err != nil {
		return nil, err
	}
	return Map(file)
}

// Map returns the counts in a file from Create. They last until the process ends.
func Map(file *os.File) (*Counts, error) {
	const size = int(unsafe.Sizeof(Counts{}))
	page, err := syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return (*Counts)(unsafe.Pointer(unsafe.SliceData(page))), nil
}

// Activity is what the old process has done since the new one last looked.
type Activity uint8

// The kinds of activity. Each includes those above it.
const (
	Nothing Activity = iota
	Replied
	Changed
)

// Watch is the new process's view of the counts. A nil Watch sees none.
type Watch struct {
	counts  *Counts
	replies uint64
	changes uint64
}

// NewWatch returns a watch that has yet to look.
func NewWatch(counts *Counts) *Watch { return &Watch{counts: counts} }

// SeesActivity reports whether Take would return any. It changes nothing.
func (w *Watch) SeesActivity() bool { return w != nil && w.counts.Replies.Load() != w.replies }

// Take returns the activity since its last call.
func (w *Watch) Take() Activity {
	if !w.SeesActivity() {
		return Nothing
	}
	w.replies = w.counts.Replies.Load()
	changes := w.counts.Changes.Load() // which the old process raises first
	if changes == w.changes {
		return Replied
	}
	w.changes = changes
	return Changed
}
