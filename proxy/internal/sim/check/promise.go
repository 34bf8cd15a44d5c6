package check

// Promise names what a Violation breaks.
type Promise string

// The numbered promises are those of docs/consistency.md. The other two are checked as well.
const (
	SameBytes        Promise = "promise 1, same bytes"
	NeverPastExpiry  Promise = "promise 2, never past expiry"
	WritesAreSeen    Promise = "promise 3, writes are seen"
	NeverBehind      Promise = "promise 4, never behind"
	BoundedStaleness Promise = "promise 5, bounded staleness"
	NoWriteTwice     Promise = "promise 6, no write twice"
	NoNewAccess      Promise = "promise 7, no new access"
	NoJobLost        Promise = "promise 11, no job is lost"
	NoUpdateLost     Promise = "no update is lost"
	Service          Promise = "service without faults"
)

// Violation is a broken promise.
type Violation struct {
	Promise Promise
	Detail  string
}

func (v *Violation) Error() string { return string(v.Promise) + ": " + v.Detail }
