//go:build linux

package main

import (
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/template"

	"github.com/nearside/nearside/internal/redistest"
)

// A workdir is a temporary directory in which an application's programs run. They get none of the user's
// environment but PATH. If the benchmark is run by root they run as nobody, as Gitea and rspamd require.
type workdir struct {
	scope *scope
	path  string
	user  *user.User
	env   []string // NAME=VALUE
}

func (s *scope) workdir(env ...string) *workdir {
	w := &workdir{scope: s, path: s.TempDir()}
	w.env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.path, "TMPDIR=" + w.path}, env...)

	var err error
	if os.Geteuid() == 0 {
		w.user, err = user.Lookup("nobody")
	} else {
		w.user, err = user.Current()
	}
	s.check(err)
	w.handOver(w.path)
	return w
}

// handOver gives a file to the user that the programs run as.
func (w *workdir) handOver(path string) {
	uid, err := strconv.Atoi(w.user.Uid)
	w.scope.check(err)
	w.scope.check(os.Chown(path, uid, -1))
}

// configure fills in a template from the apps directory, and returns the path of the result.
func (w *workdir) configure(name string, values map[string]string) string {
	source, err := template.ParseFiles(filepath.Join(*appDir, name))
	w.scope.check(err)
	var text strings.Builder
	w.scope.check(source.Option("missingkey=error").Execute(&text, values))
	return w.write(name, text.String())
}

// write creates a file, and returns its path.
func (w *workdir) write(name, text string) string {
	path := filepath.Join(w.path, name)
	w.scope.check(os.WriteFile(path, []byte(text), 0o600))
	w.handOver(path)
	return path
}

// wrap returns a command line that runs a command here, in a process group of its own. If the benchmark dies,
// the command gets SIGTERM, on which a server also stops its workers.
func (w *workdir) wrap(command []string) []string {
	setpriv := []string{"setsid", "setpriv", "--pdeathsig", "TERM"}
	if os.Geteuid() == 0 {
		setpriv = append(setpriv, "--reuid", w.user.Uid, "--regid", w.user.Gid, "--clear-groups")
	}
	return slices.Concat(setpriv, []string{"env", "--ignore-environment", "--chdir", w.path}, w.env, command)
}

// run runs a command to its end, with the given standard input.
func (w *workdir) run(input string, command ...string) {
	args := w.wrap(command)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		w.scope.Fatalf("%s failed: %v: %s", strings.Join(command, " "), err, out)
	}
}

// serve starts a web server, and waits until it listens on addr. It ends with the scope.
func (w *workdir) serve(addr string, command ...string) *webServer {
	args := w.wrap(command)
	process := redistest.Spawn(w.scope, args[0], args[1:]...)
	w.scope.Cleanup(func() {
		// The whole group is killed, since rspamd takes many seconds to stop its workers itself.
		_ = syscall.Kill(-process.PID(), syscall.SIGKILL)
	})
	redistest.Eventually(w.scope, command[0]+" listens", func() bool {
		if process.Exited() {
			w.scope.Fatalf("%s did not start: %s", command[0], process.Output())
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return newWebServer(w.scope, addr, process)
}
