package fifo

import "testing"

func TestAQueueThatIsNeverEmptyKeepsItsOrderAndStopsAllocating(t *testing.T) {
	var q Queue[int]
	pushed, popped := 0, 0
	push := func() {
		q.Push(pushed)
		pushed++
	}
	for range 10 {
		push()
	}
	cycle := func() {
		for range 1000 {
			push()
			item := q.Pop()
			if item != popped {
				t.Fatalf("got item %d, want %d", item, popped)
			}
			popped++
		}
	}
	allocations := testing.AllocsPerRun(1, cycle) // which runs it once beforehand
	if allocations != 0 || q.Len() != 10 {
		t.Errorf("%v allocations, and %d items left", allocations, q.Len())
	}
}
