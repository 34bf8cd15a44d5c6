package netio

import "runtime"

// worker is one goroutine's means to run callbacks. It remembers the work that they leave
// undone, which no other goroutine is bound to do. So a goroutine must call finish before it
// blocks or ends.
type worker struct {
	driver *Driver
	stripe int // the one of Driver.mu that its hits prefer

	mailed      []*loop    // the loops that it has mailed and has yet to run
	reports     []callback // from the endpoints of the loops that it has run
	mustRunSoon bool       // it was the first to add to Driver.soon

	// These are empty between uses, and kept to save allocations.
	spareSoon []callback
	readable  []*priorityReader
}

// callback is a call that waits to be made.
type callback struct {
	conn *conn // is aborted if run panics; may be nil
	run  func()
}

// call runs f as a callback, and then has the loops do what it asked for. If f panics, c is
// aborted, unless it is nil. The caller must not be running a loop.
func (w *worker) call(c *conn, f func()) {
	d := w.driver
	d.mu.Lock()
	soonWasEmpty := len(d.soon) == 0
	d.guard(c, f)
	if soonWasEmpty && len(d.soon) > 0 {
		w.mustRunSoon = true
	}
	anyChanged := len(d.changed) > 0
	w.mailChanges()
	alarmMoved := d.timers.bringAlarmForward()
	d.mu.Unlock()

	if anyChanged {
		w.runMailedLoops()
	}
	if alarmMoved {
		d.timers.setAlarm()
	}
}

// mailChanges sends an update for each conn that the callback has changed. The caller holds
// Driver.mu, which keeps the updates in the order of the callbacks.
func (w *worker) mailChanges() {
	d := w.driver
	for _, c := range d.changed {
		c.changed = false
		if c.endpoint != nil { // or else it is being dialled, and attach will mark it again
			w.mail(c.takeUpdate())
		}
	}
	clear(d.changed)
	d.changed = d.changed[:0]
}

// mail sends an update to its endpoint's loop.
func (w *worker) mail(u update) {
	owner := u.to.loop
	owner.mail(u)
	if len(w.mailed) == 0 || w.mailed[len(w.mailed)-1] != owner {
		w.mailed = append(w.mailed, owner)
	}
}

// runMailedLoops sees to it that the updates which the worker has mailed are carried out.
func (w *worker) runMailedLoops() {
	for i, l := range w.mailed {
		l.runIfIdle(w)
		w.mailed[i] = nil
	}
	w.mailed = w.mailed[:0]
}

// report is how an endpoint has a callback run, which it cannot do from inside its loop. The
// callback runs with the calls of Soon. So the bytes of a round are delivered before a failed
// send ends their connection, and a handler that writes whenever it has drained takes turns
// with the others.
func (w *worker) report(c *conn, f func()) {
	w.reports = append(w.reports, callback{c, f})
}

// deliverRead takes the outcome of a read that has just been made: bytes, an error, both or neither.
func (w *worker) deliverRead(c *conn, p []byte, err error) {
	if c.peer == clientPeer && len(p) > 0 {
		w.readPriorityFirst()
	}
	w.deliver(c, p, err)
}

// readPriorityFirst delivers what has arrived on all priority connections. If nothing has, and
// nothing is being sent, it costs one system call and does not take Driver.mu.
func (w *worker) readPriorityFirst() {
	w.readable = w.driver.priority.appendReadable(w.readable[:0])
	if len(w.readable) == 0 {
		return
	}
	w.call(nil, func() {
		for _, reader := range w.readable {
			w.driver.guard(reader.conn, reader.readArrived)
		}
	})
	clear(w.readable)
}

// deliver is deliverRead for a caller that has called readPriorityFirst since the read.
//
// The replies of AnswerHits stay in the mailbox until the worker next runs its loops, unless they are
// large. An epoll loop so sends a round's hits together. The kernel's code and the proxy's then
// each run for longer, and push less of the other out of the processor's caches.
func (w *worker) deliver(c *conn, p []byte, err error) {
	for len(p) > 0 {
		taken, panicErr := w.answer(c, p)
		if panicErr != nil {
			w.call(c, func() { c.abortAndTell(panicErr) })
			return
		}
		if taken == 0 {
			break
		}
		p = p[taken:]
		if c.backlog.Load() >= worthOwnSend {
			w.runMailedLoops()
		}
	}
	if len(p) > 0 || err != nil {
		w.call(c, func() { c.receive(p, err) })
	}
}

// answer offers p to the handler's AnswerHits, if it has one, under the shared side of Driver.mu. It
// mails the replies before it unlocks, so that no callback's write overtakes them.
func (w *worker) answer(c *conn, p []byte) (taken int, panicErr error) {
	d := w.driver
	held := d.mu.share(&w.stripe)
	defer d.mu.release(held)
	if c.quick == nil {
		return 0, nil
	}
	replies := newChunk()
	panicErr = d.catchPanic(func() { taken, replies.bytes = c.quick.AnswerHits(p, replies.bytes) })
	if len(replies.bytes) == 0 || c.state != open {
		replies.recycle()
		return taken, panicErr
	}
	c.backlog.Add(int64(len(replies.bytes)))
	w.mail(update{to: c.endpoint, status: c.status, bytes: replies})
	return taken, nil
}

// hasCallbacksDue reports whether the worker has to call runDueCallbacks.
func (w *worker) hasCallbacksDue() bool {
	return w.mustRunSoon || len(w.reports) > 0
}

// runDueCallbacks runs the reports and the calls of Soon. The calls that those add are due afresh.
func (w *worker) runDueCallbacks() {
	d := w.driver
	w.call(nil, func() {
		due := append(d.soon, w.reports...) //nolint:gocritic // d.soon is replaced on the next line
		d.soon = w.spareSoon
		clear(w.reports)
		w.reports = w.reports[:0]
		for _, next := range due {
			d.guard(next.conn, next.run)
		}
		clear(due)
		w.spareSoon = due[:0]
		w.mustRunSoon = len(d.soon) > 0
	})
}

// finish does all the work that is left. Before the calls of Soon it lets other goroutines run,
// so that their requests can join the same batch.
func (w *worker) finish() {
	w.runMailedLoops()
	for w.hasCallbacksDue() {
		runtime.Gosched()
		w.runDueCallbacks()
	}
}
