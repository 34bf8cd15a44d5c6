package topology

import (
	"testing"

	"github.com/nearside/nearside/internal/resp"
)

func TestOnlyAWellFormedRedirectForTheCommandsSlotIsOne(t *testing.T) {
	const slot = 5
	for reply, want := range map[string]bool{
		"-MOVED 5 a:1\r\n":                    true,
		"-ASK 5 a:1\r\n":                      true,
		"-TRYAGAIN Multiple keys request\r\n": true,
		"-TRYAGAIN later\r\n":                 false,
		"-MOVED 6 a:1\r\n":                    false,
		"-MOVED 16384 a:1\r\n":                false,
		"-MOVED five a:1\r\n":                 false,
		"-MOVED 5\r\n":                        false,
		"+MOVED 5 a:1\r\n":                    false,
		"":                                    false,
	} {
		_, got := ParseRedirect(resp.Reply(reply), slot)
		if got != want {
			t.Errorf("%q: got %v, want %v", reply, got, want)
		}
	}
}
