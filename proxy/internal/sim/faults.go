package sim

import "time"

// longestFault is how long one fault can last. It is longer than the proxies' timeout for Redis.
const longestFault = 2 * time.Second

// faultCost is what a fault may cost clients. Each value includes those before it.
type faultCost uint8

const (
	harmless    faultCost = iota // nothing
	disconnects                  // their connections, but no job that Redis has popped
	anything                     // errors, connections and replies
)

// deployment is where a fault can happen.
type deployment uint8

const (
	anywhere deployment = iota
	outsideACluster
	underSentinel
	onACluster
)

// fault is something that can go wrong, or a change that clients should not notice.
type fault struct {
	cost  faultCost
	where deployment
	// inject causes it. It is given how long the fault is to last, which one that is over at once ignores.
	inject func(*injector, time.Duration)
}

// faults has them all, by the names that scenarios and traces use.
var faults = map[string]fault{
	// The network.
	"cut":           {anything, anywhere, (*injector).cut},
	"silent-cut":    {anything, anywhere, (*injector).cutSilently},
	"cut-all":       {anything, anywhere, (*injector).cutAll},
	"slow-requests": {anything, anywhere, (*injector).stallRequests},
	"slow-replies":  {anything, anywhere, (*injector).stallReplies},
	"partition":     {anything, anywhere, (*injector).partition},

	// A proxy.
	"frozen-proxy": {anything, anywhere, (*injector).freezeProxy},
	"stop":         {disconnects, anywhere, (*injector).restartProxy},
	"upgrade":      {harmless, anywhere, (*injector).upgradeProxy},

	// A server.
	"frozen-redis": {anything, anywhere, (*injector).freezeRedis},
	"kill":         {anything, anywhere, (*injector).killUser},
	"user-off":     {anything, outsideACluster, (*injector).switchUserOff},
	"busy":         {anything, anywhere, (*injector).makeBusy},
	"two-replies":  {anything, anywhere, (*injector).answerTwice},
	"restart":      {anything, anywhere, (*injector).restartRedis},
	"failover":     {anything, outsideACluster, (*injector).failOver},

	// Sentinel and Cluster.
	"lone-sentinel": {harmless, underSentinel, (*injector).isolateSentinel},
	"new-epochs":    {harmless, underSentinel, (*injector).resetEpochs},
	"slot-move":     {harmless, onACluster, (*injector).moveSlot},
	"cluster-down":  {anything, onACluster, (*injector).takeClusterDown},
}

func (f fault) isPossibleIn(s setup) bool {
	switch f.where {
	case outsideACluster:
		return !s.Cluster
	case underSentinel:
		return s.Sentinel
	case onACluster:
		return s.Cluster
	}
	return true
}
