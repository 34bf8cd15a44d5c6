package identity

// Process names the server at an address, in a way that another proxy process can check.
// The fields' names are part of the format in which an upgrade hands clients over.
type Process struct {
	Address string
	RunID   string // empty without INFO
	Peer    string // what the address resolved to; empty if it has not been dialled
}

// MayBe reports whether nothing that is known of two processes tells them apart.
func (p Process) MayBe(other Process) bool {
	switch {
	case p.RunID != "" && other.RunID != "":
		return p.RunID == other.RunID
	case p.Address != other.Address:
		return false
	}
	return p.Peer == other.Peer || p.Peer == "" || other.Peer == ""
}
