package netio

import "sync"

// loop is the owner of some endpoints. One goroutine at a time runs it, and only that goroutine
// touches the endpoints and their transports. All others mail it updates.
//
// A loop is not tied to one goroutine, because to wake one costs a system call and a switch of
// threads, twice for each forwarded request. Whoever has mailed an update calls runIfIdle:
//
//   - If nobody is running the loop, the caller runs it until the mailbox is empty.
//   - If somebody is, the caller moves on. No goroutine leaves a loop with mail in it, unless
//     another is waiting to enter and will read it.
//
// A goroutine with work of its own for the endpoints, such as sockets to read, calls enter and
// leave around it. It never waits long, since nothing that is done in a loop blocks.
type loop struct {
	mu      sync.Mutex
	vacated sync.Cond // is signalled when running becomes false
	running bool      // a goroutine is in the loop
	waiting int       // how many goroutines are waiting for their turn
	mailbox []update  // in the order of the callbacks that sent them

	spare []update // is empty, and takes turns with mailbox; belongs to whoever runs the loop
}

// update is what one callback, or one call of AnswerHits, has asked of one endpoint.
type update struct {
	to     *endpoint
	status status
	bytes  *chunk // a list, to be sent after those of earlier updates; may be nil
}

func newLoop() *loop {
	l := new(loop)
	l.vacated.L = &l.mu
	return l
}

// mail adds an update to the mailbox. The caller must call runIfIdle before it next blocks.
func (l *loop) mail(u update) {
	l.mu.Lock()
	l.mailbox = append(l.mailbox, u)
	l.mu.Unlock()
}

// runIfIdle carries out the mail, unless another goroutine is going to.
func (l *loop) runIfIdle(w *worker) {
	l.mu.Lock()
	if !l.running {
		l.running = true
		l.vacate(w)
	}
	l.mu.Unlock()
}

// enter waits until the caller is the one that runs the loop, and carries out the mail. So the
// caller finds the endpoints up to date with every callback that had ended by then.
func (l *loop) enter(w *worker) {
	l.mu.Lock()
	l.occupy(w)
	l.mu.Unlock()
}

// leave ends what enter began.
func (l *loop) leave(w *worker) {
	l.mu.Lock()
	l.vacate(w)
	l.mu.Unlock()
}

// settle returns once all that has been mailed so far has been carried out.
func (l *loop) settle(w *worker) {
	l.mu.Lock()
	l.occupy(w)
	l.vacate(w)
	l.mu.Unlock()
}

// occupy waits for its turn to run the loop, and carries out the mail. The caller holds mu.
func (l *loop) occupy(w *worker) {
	for l.running {
		l.waiting++
		l.vacated.Wait()
		l.waiting--
	}
	l.running = true
	if len(l.mailbox) > 0 {
		l.readMail(w)
	}
}

// vacate stops running the loop, once the mailbox is empty or there is another goroutine to
// read it. The caller holds mu.
func (l *loop) vacate(w *worker) {
	for len(l.mailbox) > 0 && l.waiting == 0 {
		l.readMail(w)
	}
	l.running = false
	if l.waiting > 0 {
		l.vacated.Signal()
	}
}

// readMail carries out the updates that are in the mailbox. The caller runs the loop and holds
// mu, which is released meanwhile.
func (l *loop) readMail(w *worker) {
	updates := l.mailbox
	l.mailbox = l.spare
	l.mu.Unlock()

	// All are applied before any is sent, so that several for one endpoint share a system call.
	for _, u := range updates {
		u.to.apply(w, u)
	}
	for i := range updates {
		updates[i].to.advance(w)
		updates[i] = update{}
	}
	l.spare = updates[:0]
	l.mu.Lock()
}
