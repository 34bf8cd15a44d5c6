package upstream

import "time"

// renewal keeps one of Redis's answers to a user fresh, by asking again in the background for as long as
// the answer is in use. It ends when the user's rules change, since all such answers are then dropped.
type renewal struct {
	usage   usage
	running bool // a question is out, or its timer is set
}

// isWanted reports whether the answer's last two uses were close enough for keeping it fresh to have paid.
func (r *renewal) isWanted(now time.Duration) bool {
	return r.usage.inUse(now) && r.usage.last-r.usage.previous < inUseFor
}

// renew has ask called after a delay, and from then on once in each period. ask calls done when Redis has
// answered, and says whether it is worth asking again. No more than one question is out at a time.
func (u *UserPool) renew(r *renewal, delay, period time.Duration, ask func(done func(again bool))) {
	if r.running {
		return
	}
	r.running = true
	host := u.node.env.Host
	rules := u.ruleChanges
	var round func()
	round = func() {
		if u.ruleChanges != rules || u.node.Closed() || u.node.Down() {
			r.running = false
			return
		}
		started := host.Now()
		ask(func(again bool) {
			now := host.Now()
			r.running = again && r.isWanted(now)
			if r.running {
				host.After(max(started+period-now, 0), round)
			}
		})
	}
	host.After(delay, round)
}
