package localcache

import (
	"os"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	pageSize   = 16 << 10
	regionSize = 4 << 20 // mapped at a time; resident only where it has been written
	maxWarm    = 64      // free pages kept resident, which spares churn a system call
)

// pagePool hands out pages from outside the Go heap. All pages are alike, so
// memory that one size of record or one shard frees serves any other.
type pagePool struct {
	mu      sync.Mutex // guards all fields
	regions [][]byte
	warm    []unsafe.Pointer // free and resident
	cold    []unsafe.Pointer // free, and not backed by memory
}

// reserve makes sure that n pages are free, and reports false if the system
// refuses. They stay free for the holder of Cache.mu, as nobody else takes any.
func (p *pagePool) reserve(n int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.warm)+len(p.cold) < n {
		region, err := unix.Mmap(-1, 0, regionSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return false
		}
		p.regions = append(p.regions, region)
		for at := regionSize - pageSize; at >= 0; at -= pageSize {
			p.cold = append(p.cold, unsafe.Pointer(&region[at]))
		}
	}
	return true
}

// take returns a reserved page, which may hold anything.
func (p *pagePool) take() unsafe.Pointer {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.warm) > 0 {
		return pop(&p.warm)
	}
	return pop(&p.cold)
}

func (p *pagePool) give(page unsafe.Pointer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.warm) < maxWarm {
		p.warm = append(p.warm, page)
		return
	}
	p.cold = append(p.cold, page)
	if os.Getpagesize() > pageSize {
		return // the system would discard the page's neighbours too
	}
	advice := unix.MADV_DONTNEED
	if runtime.GOOS != "linux" {
		advice = unix.MADV_FREE
	}
	_ = unix.Madvise(unsafe.Slice((*byte)(page), pageSize), advice) // on failure the page merely stays resident
}

// close unmaps every page, in use or not.
func (p *pagePool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, region := range p.regions {
		_ = unix.Munmap(region) // fails only for what Mmap did not return
	}
	p.regions = nil
	p.warm = nil
	p.cold = nil
}

func pop[T any](stack *[]T) T {
	last := len(*stack) - 1
	top := (*stack)[last]
	*stack = (*stack)[:last]
	return top
}
