package discovery

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/netio"
	"github.com/nearside/nearside/internal/redistest"
	"github.com/nearside/nearside/internal/resp"
)

// blockingClient is a client of one server, for a test's goroutine.
type blockingClient struct {
	*client
	driver *netio.Driver
	server *redistest.Server
}

func newBlockingClient(t *testing.T, server *redistest.Server) blockingClient {
	driver := startDriver(t)
	return blockingClient{client: newClient(driver), driver: driver, server: server}
}

func (c blockingClient) askAs(login Login, args ...string) (reply string, err error) {
	settings := config.Default().Upstream
	finished := make(chan struct{})
	done := func(raw resp.Reply, failure error) {
		reply = string(raw)
		err = failure
		close(finished)
	}
	c.driver.Do(func() { c.ask(settings.Target(config.TCP(c.server.Addr)), []Login{login}, done, args...) })
	<-finished
	return reply, err
}

func TestAnOpenConnectionOutlivesAPasswordThatChangesHereFirst(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user house on >old +@all")
	c := newBlockingClient(t, server)
	id := func(password string) (string, error) { return c.askAs(Login{"house", password}, "CLIENT", "ID") }
	first, _ := id("old")
	again, err := id("new")
	if again != first || err != nil {
		t.Fatalf("the connection was %q and is %q (%v)", first, again, err)
	}

	server.Do("ACL", "SETUSER", "house", "resetpass", ">new")
	redistest.Eventually(t, "it logs in again", func() bool {
		again, _ = id("new")
		return again == first && c.conn.login.Password == "new"
	})

	server.Do("CLIENT", "KILL", "USER", "house")
	again, err = id("new")
	if again == first || err != nil {
		t.Fatalf("a closed connection gives %q (%v)", again, err)
	}
}

func TestACommandThatTheACLHasDeniedIsNotSentAgain(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user house on >pw +ping")
	c := newBlockingClient(t, server)
	c.denials = newDenials()
	for range 2 {
		_, err := c.askAs(Login{"house", "pw"}, "ROLE")
		if RefusalCode(err) != "NOPERM" {
			t.Fatalf("the error is %v", err)
		}
		server.Do("ACL", "SETUSER", "house", "+role") // so the second would succeed if it were sent
	}
}

func TestARefusalQuotesNoSecret(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{`rename-command AUTH ""`, "user hunter2 on >hunter2"} {
		c := newBlockingClient(t, redistest.Start(t, setting, "requirepass other"))
		_, err := c.askAs(Login{"hunter2", "hunter2"}, "ROLE")
		if !isLasting(err) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error is %v", err)
		}
	}
}

func TestAFrozenServerThatAcceptsConnectionsCostsOneTimeout(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Signal(syscall.SIGSTOP)
	driver := startDriver(t)
	host := &timerLog{Host: driver}
	settings := config.Default().Upstream
	settings.Timeout = time.Second
	failed := make(chan error, 1)
	driver.Do(func() {
		conn := lazyConn{host: host}
		req := request{target: settings.Target(config.TCP(server.Addr)), args: []string{"ROLE"}}
		conn.do(req, func(_ resp.Reply, err error) { failed <- err })
	})
	err := <-failed
	if !errors.Is(err, os.ErrDeadlineExceeded) || !slices.Equal(host.delays, []time.Duration{settings.Timeout}) {
		t.Errorf("the error is %v, after timers of %v", err, host.delays)
	}
}
