// Package handover replaces a running proxy with the binary now on disk, and keeps its listeners
// and its clients. tableflip starts the new process and passes the listeners. The clients follow
// over a socket pair.
//
//	old                                      new
//	Upgrade: sends its version, starts it →  Open: checks the version
//	                                         Listen: inherits or binds
//	                                      ←  TakeOver: says that it is ready
//	HandOver: stops hits and accepting
//	sends the settings and the hot keys   →  accepts, and serves hits
//	sends each client when it can move    →  adopts it
//	                                      ←  confirms that it has them all
//	exits
//
// Until the new process is ready the old one has changed nothing, so it can carry on. If the new
// one dies before it confirms, the old one can listen again, for the clients that it still has. The old
// process serves no hit once the new one serves at all. The new one does only if it can follow the old
// one's replies (package overlap), and otherwise waits until that has gone.
//
// The package leaves it to the proxy to say when a client can move and what its state is, and to
// the command to handle signals and to exit.
package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"github.com/cloudflare/tableflip"
	"go.uber.org/zap"

	"github.com/nearside/nearside/internal/bridge"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/internal/overlap"
)

// countsName is the name under which tableflip passes the file of package overlap.
const countsName = "overlap"

// startTimeout is how long a new process may take to be ready.
const startTimeout = 30 * time.Second

var (
	errFirstProcess = errors.New(
		"this is a container's first process, and the container would end with it: replace the container instead")
	errFailedBefore = errors.New(
		"a hand-over has failed, after which this process cannot hand over again: restart it instead")
)

// Process is this process's part in upgrades: as the new one when it starts, and as the old one
// later. A program has one.
type Process struct {
	log         *zap.Logger
	pid         int
	upgrader    *tableflip.Upgrader
	predecessor *channel        // to the old process; nil unless an upgrade has started this one
	counts      *overlap.Counts // of the old process's replies, or nil
	// confirm tells the old process, once, not to carry on if this one ends. It does nothing
	// until TakeOver has said that this one is ready.
	confirm func()
}

// Open returns the program's Process. It fails if an upgrade has started this process, and the old
// one's hand-over cannot be read.
func Open(log *zap.Logger) (*Process, error) {
	upgrader, err := tableflip.New(tableflip.Options{UpgradeTimeout: startTimeout})
	if err != nil {
		return nil, err
	}
	p := &Process{log: log, pid: os.Getpid(), upgrader: upgrader, confirm: func() {}}
	if !upgrader.HasParent() {
		return p, nil
	}
	p.predecessor, err = inheritChannel(upgrader)
	if err != nil {
		return nil, fmt.Errorf("cannot read the hand-over: %w", err)
	}
	p.counts, err = inheritCounts(upgrader)
	if err != nil {
		return nil, fmt.Errorf("cannot read the hand-over: %w", err)
	}
	return p, nil
}

// inheritCounts returns the counts of the old process's replies, or nil if it has offered none.
func inheritCounts(upgrader *tableflip.Upgrader) (*overlap.Counts, error) {
	file, err := upgrader.File(countsName)
	if file == nil {
		return nil, err
	}
	defer closeAll([]*os.File{file})
	return overlap.Map(file)
}

// offerCounts returns counts that the new process will inherit, or nil if it has to do without.
func (p *Process) offerCounts() *overlap.Counts {
	counts, file, err := overlap.Create()
	if err == nil {
		err = p.upgrader.AddFile(countsName, file)
		_ = file.Close()
	}
	if err != nil {
		p.log.Warn("the new process will serve no hit until this one has gone, for want of a temporary file",
			zap.Error(err))
		return nil
	}
	return counts
}

// inheritChannel returns the channel to the old process, whose version it has checked.
func inheritChannel(upgrader *tableflip.Upgrader) (*channel, error) {
	file, err := upgrader.File(channelName)
	if err != nil {
		return nil, err
	}
	if file == nil {
		return nil, errors.New("the running process has offered none")
	}
	c, err := newChannel(file)
	if err != nil {
		return nil, err
	}
	return c, c.readVersion()
}

// Listen returns the old process's listener for an address, or else binds it.
func (p *Process) Listen(network, addr string, mode fs.FileMode) (net.Listener, error) {
	return p.upgrader.ListenWithCallback(network, addr, func(network, addr string) (net.Listener, error) {
		return netio.Listen(network, addr, mode)
	})
}

// HasPredecessor reports whether an upgrade has started this process.
func (p *Process) HasPredecessor() bool { return p.predecessor != nil }

// TakeOver returns when the proxy may accept clients. After an upgrade, it goes on to adopt the old
// process's in the background. Whatever can fail must come
// before it, since the old process cannot carry on afterwards.
func (p *Process) TakeOver(proxy bridge.Parts) error {
	if !p.HasPredecessor() {
		return p.upgrader.Ready()
	}
	ready := message{PID: p.pid, Confirms: true}
	proxy.Driver.Do(func() {
		proxy.Frontend.Pause(true)
		ready.NodeKeys = proxy.Frontend.NodeKeys()
	})
	err := p.predecessor.send(ready, nil)
	if err != nil {
		return err
	}
	err = p.upgrader.Ready()
	if err != nil {
		return err
	}
	p.confirm = sync.OnceFunc(func() {
		_ = p.predecessor.send(message{}, nil) // the old process may have gone
	})
	// The first message has the old process's settings and its last id, which a new client needs.
	imports := &importer{log: p.log, proxy: proxy, channel: p.predecessor, counts: p.counts}
	firstErr := imports.importNext()
	go p.finishTakeOver(proxy, imports, firstErr)
	return nil
}

// finishTakeOver takes in the rest of the old process's messages, given the outcome of the first.
// It then waits for that process to exit, and allows hits if it has not yet.
func (p *Process) finishTakeOver(proxy bridge.Parts, imports *importer, err error) {
	for err == nil {
		err = imports.importNext()
	}
	if errors.Is(err, io.EOF) {
		p.confirm()
	} else {
		p.log.Error("the hand-over broke off, and the clients that had yet to move will be closed", zap.Error(err))
	}
	p.predecessor.abandon()
	_ = p.upgrader.WaitForParent(context.Background()) // an error also means that it has gone
	proxy.Driver.Do(func() { proxy.Frontend.Pause(false) })
	p.log.Info("the old process has gone, and hits are served again", zap.Int("clients", imports.adopted))
}

// Upgrade starts the binary now on disk, once the process before this one has gone, and
// returns when it is ready. After an error nothing has changed.
func (p *Process) Upgrade(ctx context.Context) (*Successor, error) {
	if p.pid == 1 {
		return nil, errFirstProcess
	}
	select {
	case <-p.upgrader.Exit(): // tableflip allows one successor that becomes ready
		return nil, errFailedBefore
	default:
	}
	err := p.upgrader.WaitForParent(ctx)
	if err != nil {
		return nil, err
	}
	near, far, err := newPair()
	if err != nil {
		return nil, err
	}
	successor, err := p.startSuccessor(near, far)
	if err != nil {
		near.close()
		return nil, err
	}
	return successor, nil
}

// startSuccessor starts the new process with the far end of a channel, which it closes here, and
// waits until that process is ready.
func (p *Process) startSuccessor(near *channel, far *os.File) (*Successor, error) {
	err := p.upgrader.AddFile(channelName, far)
	_ = far.Close()
	if err != nil {
		return nil, err
	}
	counts := p.offerCounts()
	err = p.upgrader.Upgrade()
	if err != nil {
		return nil, err
	}
	ready, _, err := near.receive()
	if err != nil {
		return nil, err
	}
	process, err := os.FindProcess(ready.PID)
	if err != nil {
		return nil, err
	}
	return &Successor{
		PID:         ready.PID,
		process:     process,
		channel:     near,
		nodeKeys:    ready.NodeKeys,
		willConfirm: ready.Confirms,
		counts:      counts,
	}, nil
}

// Close ends an upgrade that is not yet ready, and closes the copies of the listeners
// that were kept for one. Unless a new process has them, it removes the Unix sockets.
func (p *Process) Close() {
	p.confirm()
	p.upgrader.Stop()
	<-p.upgrader.Exit()
}
