package shared

import (
	"testing"

	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/proxy/internal/login"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/parttest"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

type roomyOutput struct{}

func (roomyOutput) Pace(*request.Request, int, int) request.Outcome { return request.Proceed() }
func (roomyOutput) IsBehind(*request.Request, int) bool             { return false }

type acceptAll struct{ parttest.AcceptAll }

func (acceptAll) NoteSpared(*request.Request, *upstream.Node) {}

// start returns a client all of whose commands go to the cache or the shared connection.
func start(t *testing.T, server *redistest.Server) (rig *parttest.Rig, hits func() uint64) {
	rig = parttest.Start(t, server)
	var who login.Client
	var client Client
	rig.Do(func() {
		who = login.New(rig.Backend, &rig.Queue, 1, true)
		common := NewCommon(rig.Backend, order.New(rig.Backend))
		client = NewClient(common, &rig.Queue, &who, roomyOutput{}, acceptAll{})
	})
	rig.Use(func(req *request.Request) request.Outcome {
		node := rig.Queue.DefaultNode()
		grant, outcome := who.Authorize(node)
		if outcome.Stops() {
			return outcome
		}
		conn, outcome := client.ConnFor(req, node, grant)
		if conn == nil {
			return outcome
		}
		if outcome = client.TryCache(req, conn); outcome.Stops() {
			return outcome
		}
		return client.Send(req, conn)
	})
	return rig, func() (count uint64) {
		rig.Do(func() { count = client.Hits.Count() })
		return count
	}
}

func TestAReadSeesTheCacheAsOfItsPlaceInItsPipeline(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pipeline, replies []string
		hits              uint64
	}{
		"alone":                     {[]string{"GET a"}, []string{"1"}, 1},
		"after another key's write": {[]string{"INCR b", "GET a"}, []string{"2", "1"}, 1},
		"after its key's write":     {[]string{"INCR a", "GET a"}, []string{"2", "2"}, 0},
		"after a miss":              {[]string{"GET c", "GET a"}, []string{"nil", "1"}, 1},
		"ahead of its key's write":  {[]string{"INCR b", "GET a", "INCR a"}, []string{"2", "1", "2"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			server.Do("MSET", "a", "1", "b", "1")
			rig, hits := start(t, server)
			redistest.Eventually(t, "a is cached", func() bool {
				rig.Want("GET a", "1")
				return hits() > 0
			})
			before := hits()
			rig.Send(c.pipeline...)
			rig.Expect(c.replies...)
			if got := hits() - before; got != c.hits {
				t.Errorf("%d hits, want %d", got, c.hits)
			}
		})
	}
}

func TestShadowModeCountsAWaitingReadOnlyIfNothingWouldHaveSentIt(t *testing.T) {
	t.Parallel()
	var o shadowObserver
	wait := func() *request.Request {
		read := new(request.Request)
		o.judge(read, afterBarrier, nil, nil)
		o.entered(read)
		return read
	}
	reply := func(read *request.Request, wasCached, want bool) {
		t.Helper()
		if got := o.wouldHaveHit(read, wasCached); got != want {
			t.Errorf("it would have hit: %v", got)
		}
		o.left(read)
	}

	aheadOfWrite := wait()
	o.sendWaiting()
	behindWrite := wait()
	missing := wait()
	behindMiss := wait()
	reply(aheadOfWrite, true, false)
	reply(behindWrite, true, true)
	reply(missing, false, false)
	reply(behindMiss, true, false)
	if o != (shadowObserver{}) {
		t.Errorf("with nothing in flight, it counts %+v", o)
	}
}
