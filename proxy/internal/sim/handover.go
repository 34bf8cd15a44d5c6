package sim

import (
	"time"

	"github.com/nearside/nearside/internal/clientstate"
	"github.com/nearside/nearside/internal/wire"
	"github.com/nearside/nearside/proxy/internal/sim/world"
)

// exportEvery is how often the old process looks for clients that can move.
const exportEvery = time.Millisecond

// handover is an upgrade that is under way. Its methods are its steps, in their order. Each runs in a callback
// of the process that takes it.
type handover struct {
	instance *instance
	from, to *process

	nodeKeys []string      // name the servers that the new process uses
	deadline time.Duration // for the clients that cannot move yet
}

// exportedClient is a client on its way to the new process.
type exportedClient struct {
	state  clientstate.Client
	client *world.Conn
	redis  *world.Conn // nil unless its dedicated connection moves with it
}

// announce has the new process tell the old one that it is ready.
func (h *handover) announce() {
	h.to.real().Pause(true)
	h.nodeKeys = h.to.real().NodeKeys()
	h.from.machine.After(0, h.begin)
}

// begin has the old process give up its address.
func (h *handover) begin() {
	in := h.instance
	in.trace.note(h.from.machine.Name + " begins to hand its clients over")
	h.from.real().Pause(true)
	in.checker.BeginReplacement()
	in.serve(h.to)
	h.deadline = in.world.Now() + shutdownTimeout
	h.exportClients()
}

// exportClients sends the clients that can move, and comes again until none is left or the time is up.
func (h *handover) exportClients() {
	var exported []exportedClient
	old := h.from.real()
	old.ExportWithConnections(h.nodeKeys, func(client, redis wire.Conn, state clientstate.Client) bool {
		if !isMovable(client) || !isMovable(redis) {
			return false
		}
		exported = append(exported, exportedClient{state: state, client: detach(client), redis: detach(redis)})
		return true
	})
	left := old.Export(func(client wire.Conn, state clientstate.Client) bool {
		if !isMovable(client) {
			return false
		}
		exported = append(exported, exportedClient{state: state, client: detach(client)})
		return true
	})
	h.to.machine.Do(func() { h.importClients(exported) })

	if left > 0 && h.instance.world.Now() < h.deadline {
		h.from.machine.After(exportEvery, h.exportClients)
		return
	}
	old.Resume()
	h.instance.shutDown(h.from, func() { h.to.machine.After(0, h.finish) })
}

func isMovable(conn wire.Conn) bool     { return conn.(*world.Conn).Movable() }
func detach(conn wire.Conn) *world.Conn { return conn.(*world.Conn).Detach() }

// importClients has the new process take over clients and their sockets.
func (h *handover) importClients(exported []exportedClient) {
	old := h.from.real()
	next := h.to.real()
	next.SkipIDs(old.LastID())
	if old.InOutage() {
		next.InheritOutage()
	}
	for _, e := range exported {
		if e.redis == nil {
			h.to.machine.Adopt(e.client, next.Import(e.state))
			continue
		}
		imported := next.ImportWithConnection(e.state)
		h.to.machine.Adopt(e.client, imported.Client)
		h.to.machine.Adopt(e.redis, imported.Redis)
		imported.Finish()
	}
}

// finish lets the new process work as usual, once the old one has exited.
func (h *handover) finish() {
	h.to.real().Pause(false)
	h.instance.endReplacement()
}
