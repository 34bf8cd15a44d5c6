// Package redistest starts real Redis servers for tests, and talks to them byte for byte.
//
// [Start] runs one server, and topology.go has replicas, sentinels and Clusters. All listen on free loopback
// ports, and whatever is started ends with the test. The program is $NEARSIDE_TEST_SERVER, or else
// redis-server; a test fails if it is missing.
//
// A [Conn] is a client that sends only what the test tells it to, and gives each [Reply] as it stood on the
// wire. [Spawn] runs any other program in the same way as a server.
package redistest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// T is the part of testing.TB that this package needs, so that a benchmark program
// can use it too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// Patience is how long anything is waited for. It is long because only a failing
// test pays it.
const Patience = 20 * time.Second

// Eventually waits until a condition holds, and fails the test if that takes longer than Patience.
func Eventually(t T, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for !condition() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// handedOut has the ports that FreePort has tried, so that it gives none to two tests of this process.
var handedOut sync.Map

// busPortOffset is how far a Cluster node's bus port lies above its own.
const busPortOffset = 10000

// FreePort returns a port that is free, as is its Cluster bus port. Both lie below the range of outgoing
// connections, so a server can be restarted on them.
func FreePort() int {
	for {
		port := 10000 + rand.IntN(10000)
		_, taken := handedOut.LoadOrStore(port, true)
		if !taken && isFree(port) && isFree(port+busPortOffset) {
			return port
		}
	}
}

// Loopback returns the address of a port.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func isFree(port int) bool {
	listener, err := net.Listen("tcp", Loopback(port))
	return err == nil && listener.Close() == nil
}

// Process is a child process. Its methods are safe for concurrent use.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{} // closed when it has ended

	mu     sync.Mutex   // guards output
	output bytes.Buffer // its standard output and error together
}

// Spawn starts a program, which is killed when the test ends.
func Spawn(t T, program string, args ...string) *Process {
	t.Helper()
	p := &Process{cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Stdout = p
	p.cmd.Stderr = p
	p.cmd.SysProcAttr = dieWithParent()
	p.cmd.WaitDelay = time.Second // a child of its own may keep the output open after it has ended
	if err := p.cmd.Start(); err != nil {
		t.Fatalf("cannot start %s: %v", program, err)
	}
	go func() {
		_ = p.cmd.Wait() // Process.Wait gives the outcome
		close(p.exited)
	}()
	t.Cleanup(p.Kill)
	return p
}

// Write collects the process's output.
func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns what the process has printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Prints waits for the process to print a text, and returns false if it exits first.
func (p *Process) Prints(t T, text string) (printed bool) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s prints %q", p.cmd.Path, text), func() bool {
		exited := p.Exited() // asked first, so that its last words are not missed
		printed = strings.Contains(p.Output(), text)
		return printed || exited
	})
	return printed
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end, and returns its exit code.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process at once.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Memory returns the resident memory and its peak, in bytes. Where there is no
// /proc, the peak is unknown and the present figure stands for it.
func (p *Process) Memory() (resident, peak int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	for line := range strings.Lines(string(status)) {
		_, _ = fmt.Sscanf(line, "VmRSS: %d", &resident)
		_, _ = fmt.Sscanf(line, "VmHWM: %d", &peak)
	}
	if resident == 0 {
		out, _ := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(p.PID())).Output()
		_, _ = fmt.Sscan(string(out), &resident)
	}
	return resident << 10, max(resident, peak) << 10
}
