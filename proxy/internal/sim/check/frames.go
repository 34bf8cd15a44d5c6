package check

import (
	"bytes"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

// IsMessage reports whether a frame is a pub/sub message, in either protocol.
func IsMessage(frame resp.Reply) bool {
	return bytes.HasPrefix(frame[1:], []byte("3\r\n$7\r\nmessage\r\n"))
}

// IsRedirect reports whether a Cluster has sent a command elsewhere, or put it off.
func IsRedirect(reply resp.Reply) bool {
	return reply.HasCode("MOVED") || reply.HasCode("ASK") || reply.HasCode("TRYAGAIN")
}

// isProxyError reports whether a reply is an error of the proxy's own.
func isProxyError(reply resp.Reply) bool { return bytes.HasPrefix(reply, []byte("-ERR nearside:")) }

// isBusyDiscovery reports whether an error says that a proxy has yet to find a primary, since Redis is BUSY.
func isBusyDiscovery(reply resp.Reply) bool {
	lacksPrimary := bytes.HasPrefix(reply, []byte("-ERR nearside: no primary is known"))
	return lacksPrimary && bytes.Contains(reply, []byte(": BUSY "))
}

// isFaultError reports whether a reply is an error that only a fault can cause.
func isFaultError(reply resp.Reply) bool {
	switch {
	case !reply.IsError():
		return false
	case isProxyError(reply):
		return true // Redis cannot be reached
	case bytes.HasPrefix(reply, []byte("-EXECABORT Transaction discarded because of:")):
		return true // EXEC itself was refused, and not a command that was queued
	case reply.HasCode("BUSY"):
		return true // a slow script is running
	case reply.HasCode("READONLY"), reply.HasCode("UNBLOCKED"):
		return true // the server has become a replica
	}
	return reply.HasCode("CLUSTERDOWN") || IsRedirect(reply)
}

// Describe puts requests or replies on one short line, for a person.
func Describe(frames []byte) string {
	const (
		longestText = 160
		longestWord = 40 // but an error is kept whole
	)
	var text strings.Builder
	for line := range strings.SplitSeq(string(frames), "\r\n") {
		if line == "" {
			continue
		}
		if line[0] == resp.Bulk && line != "$-1" {
			continue // it is only a string's length
		}
		if len(line) > longestWord && line[0] != resp.Error {
			line = line[:longestWord/2] + "…"
		}
		text.WriteString(" " + line)
		if text.Len() > longestText {
			text.WriteString(" …")
			break
		}
	}
	return strings.TrimPrefix(text.String(), " ")
}
