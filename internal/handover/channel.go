package handover

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/nearside/nearside/internal/clientstate"
)

// greeting is the line with which the old process begins. Its number is the version of
// all that follows. A field whose zero value means what its absence did can be added
// within a version; any other change to a message needs a new one.
const greeting = "nearside hand-over 1\n"

// maxSockets bounds the sockets of one message, below what the kernel allows.
const maxSockets = 128

// message is what follows the greeting, in gob, which unlike JSON keeps a password's
// bytes. The new process sends one with its PID, and an empty one when it has taken in all
// the clients or is asked to stop. The old one sends the rest.
type message struct {
	PID       int
	NodeKeys  []string // the servers to which the new process can adopt connections
	LastID    int64    // of the old process's clients
	Overrides []override
	Outage    bool // the old process has lost Redis
	Confirms  bool // the new process will send its second message
	Clients   []clientstate.Client
	Sockets   int // how many came with it: in order, each client's and then its tether's
}

// override is a setting that NEARSIDE CONFIG SET has changed.
type override struct{ Name, InFile, InForce string }

// channel is one end of a socket pair. It has no name, so nothing else can reach it.
type channel struct {
	conn    *net.UnixConn
	in      *bufio.Reader
	decoder *gob.Decoder
	arrived []*os.File // ahead of the messages that they belong to
	out     bytes.Buffer
	encoder *gob.Encoder
}

// newPair returns a channel that has been greeted, and its other end.
func newPair() (*channel, *os.File, error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	near, far := os.NewFile(uintptr(fds[0]), channelName), os.NewFile(uintptr(fds[1]), channelName)
	_, unsent := near.WriteString(greeting)
	c, err := newChannel(near)
	if err = errors.Join(unsent, err); err != nil {
		_ = far.Close()
		return nil, nil, err
	}
	return c, far, nil
}

// newChannel closes f.
func newChannel(f *os.File) (*channel, error) {
	conn, err := net.FileConn(f)
	if _ = f.Close(); err != nil {
		return nil, err
	}
	c := &channel{conn: conn.(*net.UnixConn)}
	c.in = bufio.NewReader(c)
	c.encoder, c.decoder = gob.NewEncoder(&c.out), gob.NewDecoder(c.in)
	return c, nil
}

func (c *channel) checkGreeting() error {
	line, err := c.in.ReadSlice('\n')
	if err == nil && string(line) != greeting {
		err = fmt.Errorf("the running process offers %.40q, and this release reads only %q: restart instead",
			line[:len(line)-1], greeting[:len(greeting)-1])
	}
	return err
}

// Read implements io.Reader, and sets aside the sockets that come with the bytes.
func (c *channel) Read(p []byte) (int, error) {
	control := make([]byte, syscall.CmsgSpace(4*maxSockets))
	n, size, flags, _, err := c.conn.ReadMsgUnix(p, control)
	if err != nil {
		return 0, err
	}
	parts, err := syscall.ParseSocketControlMessage(control[:size])
	for _, part := range parts {
		fds, _ := syscall.ParseUnixRights(&part) // nothing else is sent
		for _, fd := range fds {
			c.arrived = append(c.arrived, os.NewFile(uintptr(fd), "socket"))
		}
	}
	if flags&syscall.MSG_CTRUNC != 0 { // to go on would give one client another's login
		return 0, errors.New("sockets were lost on the way: the process is out of file descriptors")
	}
	return n, err
}

// send closes the sockets.
func (c *channel) send(m message, sockets []*os.File) error {
	defer closeAll(sockets)
	defer c.out.Reset()
	m.Sockets = len(sockets)
	if err := c.encoder.Encode(m); err != nil {
		return err
	}
	var fds []int
	for _, socket := range sockets {
		fds = append(fds, int(socket.Fd()))
	}
	var control []byte
	if fds != nil {
		control = syscall.UnixRights(fds...)
	}
	n, _, err := c.conn.WriteMsgUnix(c.out.Bytes(), control, nil)
	if err == nil && n < c.out.Len() {
		_, err = c.conn.Write(c.out.Bytes()[n:])
	}
	return err
}

func (c *channel) receive() (m message, sockets []*os.File, err error) {
	if err := c.decoder.Decode(&m); err != nil {
		return m, nil, err
	}
	needed := len(m.Clients)
	for _, client := range m.Clients {
		if client.Tether != nil {
			needed++
		}
	}
	if m.Sockets != needed || m.Sockets > len(c.arrived) {
		return m, nil, errors.New("a client came without its socket")
	}
	sockets, c.arrived = c.arrived[:m.Sockets], c.arrived[m.Sockets:]
	return m, sockets, nil
}

// abandon is close for an end of which tableflip keeps a copy. The sockets that are still
// on their way would stay open with that, and a read with no room for them closes them.
func (c *channel) abandon() {
	if c.conn.CloseRead() == nil { // so that nothing more comes, and no read waits
		_, _ = io.Copy(io.Discard, c.conn)
	}
	c.close()
}

func (c *channel) close() {
	_ = c.conn.Close()
	closeAll(c.arrived)
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
