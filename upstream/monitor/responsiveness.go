package monitor

import (
	"time"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
)

// Responsiveness is how a server answers, over all of its connections. The zero value is a server that serves.
type Responsiveness struct {
	silentSince time.Duration // since when it has sent nothing at all, although it was asked; or 0
	state       status.State  // by its latest answer to a request of the proxy's own
}

// Asked notes that the server has been sent something that it should answer promptly.
func (r *Responsiveness) Asked(now time.Duration) {
	if r.silentSince == 0 {
		r.silentSince = now
	}
}

// Heard notes that the server has sent something.
func (r *Responsiveness) Heard() { r.silentSince = 0 }

// NoteOwnReply takes in an answer to a request of the proxy's own.
func (r *Responsiveness) NoteOwnReply(reply resp.Reply) {
	switch {
	case reply.HasCode("BUSY"):
		r.state = status.StateBusy
	case reply.HasCode("LOADING"):
		r.state = status.StateLoading
	default:
		r.state = status.StateServing
	}
}

// Silent returns for how long the server has sent nothing at all, although it was asked.
func (r *Responsiveness) Silent(now time.Duration) time.Duration {
	if r.silentSince == 0 {
		return 0
	}
	return now - r.silentSince
}

// State returns whether the server is silent, busy, loading or serving.
func (r *Responsiveness) State(now time.Duration) status.State {
	if r.Silent(now) > time.Second {
		return status.StateSilent
	}
	return r.state
}
