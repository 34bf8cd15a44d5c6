package readahead

import "time"

const (
	// spoiledAllowance is by how many the spoiled guesses may outnumber those that were used.
	spoiledAllowance = 4
	// A score is precise with one spoiled guess in preciseOneIn.
	preciseOneIn = 32
	// maxUnfollowed is how many guesses in a row may be fetched with none coming true.
	maxUnfollowed = 512

	// A score of at least fadeFrom guesses is halved once in each halfLife. A smaller one stays, so
	// that a quiet application does not have to prove itself again and again.
	halfLife = 30 * time.Second
	fadeFrom = 32

	// A score that has come to nothing after hopelessFrom guesses is tried at only one event in hopelessStride.
	hopelessFrom   = 64
	hopelessStride = 16
)

// score is what has come of the guesses that one read would follow one kind of event, for all the keys
// of a pattern.
//
// A guess counts against its score from the moment that it is made, until it comes true. So a score
// errs on the side of fetching too little, and no guess has to be waited for to be found wrong.
type score struct {
	guesses  int
	followed int // the guesses whose read a client then asked for; never more than guesses

	// A watched guess cannot show that its reply would not have lasted, as when another host keeps
	// writing the key. So these two count the guesses that were fetched.
	used    int
	spoiled int // its key changed first, or its read missed all the same

	sentSinceFollowed int

	faded   time.Duration // when it was last halved, or made
	skipped int           // the events since its last guess, while it is hopeless
}

// isProven reports whether its guesses are to be fetched: two in three have come true, and about half
// of those that were fetched have been used. One true guess is put down to chance, so it takes three.
func (s *score) isProven() bool {
	if s.sentSinceFollowed >= maxUnfollowed {
		return false // whatever it has earned in the past
	}
	return 3*(s.followed-1) >= 2*s.guesses && s.spoiled <= s.used+spoiledAllowance
}

// isPrecise reports whether so few of its fetched guesses are spoiled that they need not come out of the budget for waste.
func (s *score) isPrecise() bool { return s.spoiled*preciseOneIn <= s.used }

// isHopeless reports whether so few guesses have come true that most events can be spared the work.
func (s *score) isHopeless() bool { return s.guesses >= hopelessFrom && 4*s.followed < s.guesses }

// noteEvent takes note of an event, and returns whether it is worth a guess.
func (s *score) noteEvent(now time.Duration) (worthGuess bool) {
	if s.guesses >= fadeFrom && now-s.faded >= halfLife {
		s.guesses /= 2
		s.followed /= 2
		s.used /= 2
		s.spoiled /= 2
		s.faded = now
	}
	if !s.isHopeless() {
		return true
	}
	s.skipped = (s.skipped + 1) % hopelessStride
	return s.skipped == 0
}

func (s *score) noteFollowed() {
	s.followed = min(s.followed+1, s.guesses)
	s.sentSinceFollowed = 0
}

func (s *score) forgetGuess() { s.guesses = max(s.guesses-1, s.followed) }
