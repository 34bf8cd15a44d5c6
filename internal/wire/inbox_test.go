package wire

import "testing"

func TestWhatIsLeftOfALoanSurvivesTheDriversNextRead(t *testing.T) {
	var inbox Inbox
	lent := []byte("first second")
	inbox.Add(lent)
	inbox.Take(len("first "))
	inbox.Keep()
	clear(lent)
	if got := string(inbox.Bytes()); got != "second" {
		t.Errorf("the inbox holds %q", got)
	}
}

func TestAnInboxGrowsWithWhatArrivesAndNotWithWhatIsPromised(t *testing.T) {
	const promised = 512 << 20
	var inbox Inbox
	for range 2 {
		inbox.Add([]byte("a few bytes"))
		inbox.Expect(promised)
		inbox.Keep()
	}
	if inbox.Size() > 1<<20 {
		t.Errorf("the inbox holds %d bytes of memory", inbox.Size())
	}
}

// countingHost is a Collector that counts its calls.
type countingHost struct {
	Host
	calls int
}

func (h *countingHost) BeforeHugeBuffer() { h.calls++ }

func TestOnlyAHugeValueIsAnnouncedToTheCollector(t *testing.T) {
	piece := make([]byte, Large)
	for size, want := range map[int]int{huge / 2: 0, huge + Large: 1} {
		host := new(countingHost)
		inbox := NewInbox(host)
		for len(inbox.Bytes()) < size {
			inbox.Add(piece)
			inbox.Expect(size - len(inbox.Bytes()))
			inbox.Keep()
		}
		if host.calls != want {
			t.Errorf("a value of %d bytes was announced %d times", size, host.calls)
		}
	}
}
