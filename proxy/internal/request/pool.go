package request

import "github.com/nearside/nearside/proxy/internal/freelist"

// Pool keeps requests for their next use, by any client. The zero Pool is ready.
type Pool struct {
	free       freelist.List[Request]
	lastSerial uint64
}

func (p *Pool) get() *Request {
	req := p.free.Get()
	p.lastSerial++
	req.serial = p.lastSerial
	return req
}

func (p *Pool) put(req *Request) {
	raw := req.Raw
	args := req.Args
	reply := req.Reply
	*req = Request{} // whatever still points to it must not keep its successors from the collector
	if cap(raw)+cap(reply) > freelist.MaxBytes {
		return
	}
	req.Raw = raw[:0]
	req.Args = args[:0]
	req.Reply = reply[:0]
	p.free.Put(req)
}

// Ref names a request for as long as that is in its queue. The zero Ref names none.
type Ref struct {
	req    *Request
	serial uint64
}

// Ref returns a name for the request that is safe to keep after its reply has gone out.
func (r *Request) Ref() Ref { return Ref{req: r, serial: r.serial} }

// Later returns whichever of two requests of one queue stands further back in it.
func Later(a, b Ref) Ref {
	if b.request() == nil {
		return a
	}
	for req := b.req; req != nil; req = req.next {
		if req == a.request() {
			return a
		}
	}
	return b
}

// request returns nil once the request has left its queue.
func (r Ref) request() *Request {
	if r.req == nil || r.req.serial != r.serial {
		return nil
	}
	return r.req
}
