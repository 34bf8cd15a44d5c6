package capability_test

import (
	"strings"
	"testing"

	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/upstream/capability"
)

// Not every server lets a module declare these. Package integration tries the rest on real ones.
func TestAModuleCommandThatMayBlockOrVaryIsNoModuleRead(t *testing.T) {
	for _, c := range []struct{ flag, tip, whyNot string }{
		{"blocking", "none", "may block"},
		{"random", "none", "varies"},
		{"fast", "nondeterministic_output", "varies"},
		{"movablekeys", "none", "exactly one key"},
		{"may_replicate", "none", "read-only"},
	} {
		info := "*8 +m.get :2 *2 +readonly +" + c.flag + " :1 :1 :1 *0 *1 +" + c.tip + " "
		_, err := capability.ModuleRead(resp.Reply(strings.ReplaceAll(info, " ", "\r\n")))
		if err == nil || !strings.Contains(err.Error(), c.whyNot) {
			t.Errorf("%s gives %v, want %q", info, err, c.whyNot)
		}
	}
}
