package dedicated_test

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/proxy/internal/dedicated"
	"github.com/nearside/nearside/proxy/internal/login"
	"github.com/nearside/nearside/proxy/internal/order"
	"github.com/nearside/nearside/proxy/internal/parttest"
	"github.com/nearside/nearside/proxy/internal/request"
)

// start returns a client all of whose commands go on a dedicated connection.
func start(t *testing.T, server *redistest.Server) (*parttest.Rig, *dedicated.Set) {
	rig := parttest.Start(t, server)
	var who login.Client
	var set dedicated.Set
	rig.Do(func() {
		who = login.New(rig.Backend, &rig.Queue, 1, true)
		set = dedicated.NewSet(rig.Backend, order.New(rig.Backend), &rig.Queue, &who, parttest.AcceptAll{}, nil)
	})
	rig.Use(func(req *request.Request) request.Outcome {
		if req.Spec == request.Echo { // it stays in flight until the test completes it
			req.Move(request.OnDedicated)
			return request.Sent()
		}
		req.ForNotifications = req.Spec.Role == command.PSubscribe
		node := rig.Queue.DefaultNode()
		if _, outcome := who.Authorize(node); outcome.Stops() {
			return outcome
		}
		return set.Send(req, node)
	})
	return rig, &set
}

func TestAConnectionGoesBackExactlyWhenItsStateHasEnded(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	type event struct {
		command, reply string
		kept           bool
	}
	for _, events := range [][]event{
		{{"SET k v", "OK", false}},
		{{"MULTI", "OK", true}, {"SET k v", "QUEUED", true}, {"EXEC", "[OK]", false}},
		{{"MULTI", "OK", true}, {"DISCARD", "OK", false}},
		{{"WATCH k", "OK", true}, {"EXEC", "-ERR…", true}, {"UNWATCH", "OK", false}},
		{{"WATCH", "-ERR…", false}},
		{{"SUBSCRIBE c", "[subscribe c 1]", true}, {"UNSUBSCRIBE", "[unsubscribe c 0]", false}},
		{{"CLIENT TRACKING ON", "OK", true}, {"RESET", "RESET", false}},
		{{"NOSUCH", "-ERR…", true}, {"RESET", "RESET", true}},
	} {
		rig, set := start(t, server)
		for _, e := range events {
			rig.Want(e.command, e.reply)
			rig.Do(func() {
				set.ReleaseIdle()
				if kept := !set.IsEmpty(); kept != e.kept {
					t.Errorf("after %s in %v, it is kept: %v", e.command, events, kept)
				}
			})
		}
	}
}

func TestALostConnectionClosesItsClientOnlyIfItHadState(t *testing.T) {
	t.Parallel()
	for command, closes := range map[string]bool{"SET k v": false, "WATCH k": true} {
		server := redistest.Start(t)
		rig, set := start(t, server)
		rig.Want(command, "OK")
		server.Do("CLIENT", "KILL", "TYPE", "normal")
		rig.Await("the connection has gone", set.IsEmpty)
		rig.Do(func() {
			if closed := strings.Contains(rig.Queue.Cause(), "connection closed"); closed != closes {
				t.Errorf("after %s, the client is closed: %v", command, closed)
			}
		})
	}
}

// Here a pattern stands for the subscription's copy on another node of a Cluster.
func TestANotificationNeverOvertakesTheConfirmationOfItsSubscription(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rig, set := start(t, server)
	rig.Send("ECHO first", "PSUBSCRIBE __key*", "SUBSCRIBE c")
	rig.Await("both are confirmed", func() bool {
		return len(set.All()) == 2 && set.All()[0].HasChannels() && set.All()[1].HasChannels()
	})
	server.Do("PUBLISH", "__keyspace@0__:k", "set")
	rig.Await("the notification is queued", func() bool { return rig.Queue.Len() == 4 })
	rig.Do(func() {
		rig.Queue.Head().Answer([]byte("+first\r\n"))
		rig.Queue.Wake()
	})
	rig.Expect("first", "[psubscribe __key* 1]", "[subscribe c 1]", "[pmessage __key* __keyspace@0__:k set]")
}
