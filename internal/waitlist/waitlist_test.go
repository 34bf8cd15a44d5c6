package waitlist

import (
	"slices"
	"testing"
)

func TestAWaiterThatIsAddedWhileOthersAreToldWaitsForTheNextEvent(t *testing.T) {
	var list List[string]
	list.Add("first")
	list.Add("second")

	var told []string
	for _, waiter := range list.Take() {
		told = append(told, waiter)
		list.Add(waiter + " again")
	}
	if want := []string{"first", "second"}; !slices.Equal(told, want) {
		t.Errorf("the first event told %q, want %q", told, want)
	}
	if got, want := list.Take(), []string{"first again", "second again"}; !slices.Equal(got, want) {
		t.Errorf("the second event told %q, want %q", got, want)
	}
	if !list.Empty() {
		t.Errorf("%d waiters are left", list.Len())
	}
}
