package discovery

// Opinion is what one sentinel says at present.
type Opinion struct {
	Primary  string
	Epoch    int64
	Down     bool     // the sentinel itself finds that primary dead or demoted
	Replicas []string // the servers to which it could fail over
}

// Follower ranks sentinels' opinions as FollowSentinels does, with no clock and no
// connection, for the simulator. It believes them as if it could not ask a server's role.
type Follower struct{ followed candidate }

// Choose returns the primary to follow, given the opinions of those of the configured
// sentinels that answer.
func (f *Follower) Choose(answers []Opinion, configured int) string {
	var opinions []opinion
	for _, o := range answers {
		opinions = append(opinions, opinion{primary: o.Primary, epoch: o.Epoch, down: o.Down, replicas: replicaList{addresses: o.Replicas}})
	}
	candidates := rank(opinions, configured, f.followed)
	if len(candidates) > 0 {
		f.followed = candidates[0]
	}
	return f.followed.address
}
