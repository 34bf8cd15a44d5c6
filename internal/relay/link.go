package relay

import "bytes"

// Link is one connection through the relay.
type Link struct {
	Target            string
	Requests, Replies *Pipe
}

// Hold holds both directions.
func (l *Link) Hold() {
	l.Requests.Hold()
	l.Replies.Hold()
}

// Release lets both directions go on.
func (l *Link) Release() {
	l.Requests.Release()
	l.Replies.Release()
}

// Cut closes both ends, and loses what is held.
func (l *Link) Cut() {
	l.Requests.cut()
	l.Replies.cut()
}

// beganWith reports whether the first requests that were read contain all the texts.
func (l *Link) beganWith(texts []string) bool {
	first := l.Requests.firstBytes()
	for _, text := range texts {
		if !bytes.Contains(first, []byte(text)) {
			return false
		}
	}
	return true
}
