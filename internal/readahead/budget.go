package readahead

import "time"

const (
	// readsPerSecond is how many reads may be sent ahead, beside one for each write and each miss.
	readsPerSecond = 2000
	// maxBurst is how many may be saved up.
	maxBurst = 256
)

// budget is a token bucket that all reads ahead share. It fills with time, and also with the commands
// that clients send to Redis, so that a busy application is not held to the rate of a quiet one. The
// zero budget is full.
type budget struct {
	spent  float64 // as of filled; at most maxBurst
	filled time.Duration
}

// earn adds the token for one of a client's commands.
func (b *budget) earn() { b.spent = max(b.spent-1, 0) }

// take takes a token, and reports whether there was one.
func (b *budget) take(now time.Duration) bool {
	if now > b.filled {
		b.spent = max(b.spent-(now-b.filled).Seconds()*readsPerSecond, 0)
		b.filled = now
	}
	if b.spent+1 > maxBurst {
		return false
	}
	b.spent++
	return true
}

// These are in commands that Redis runs.
const (
	commandsOfFill = 2 // a PTTL and the read
	// commandsOfWaste is what a spoiled guess costs at most, with the PING that ends its batch.
	commandsOfWaste = commandsOfFill + 1
	// wasteShare is how much waste each of the clients' commands allows.
	wasteShare = 0.03
	// maxSavedWaste is how much may be saved up.
	maxSavedWaste = 24
)

// wasteBudget bounds what spoiled guesses cost Redis, as a share of the clients' own commands. Where reads
// and writes come at random, most writes are followed by a read, so scores prove themselves. The others would
// still add a fifth to Redis's load. The zero wasteBudget is full.
type wasteBudget struct{ spent float64 }

func (w *wasteBudget) earn(commands float64) { w.spent = max(w.spent-commands*wasteShare, 0) }

func (w *wasteBudget) spend() { w.spent += commandsOfWaste }

func (w *wasteBudget) hasRoom() bool { return w.spent < maxSavedWaste }
