package advice

import "time"

// The simulation takes its work from a credit, which passing time refills. Work is counted,
// not measured, so a read never asks the clock and the machine's speed plays no part. These
// costs agree with what BenchmarkRead measures.
const (
	readWork   = 90 * time.Nanosecond // to find a sampled key
	touchWork  = 12 * time.Nanosecond // to update one policy's record of a key
	missWork   = 15 * time.Nanosecond // in one model, with the later removal
	victimWork = 40 * time.Nanosecond // to evict at random
	sampleWork = 55 * time.Nanosecond // for each candidate that a pool looks at

	revisionWork = 25 * time.Microsecond // of the adaptive policy's forecast
)

const (
	timePerWork = 70                     // so the simulation gets 1.4% of one core
	maxCredit   = 150 * time.Millisecond // the longest burst of work
	warmUpWork  = maxCredit / 4          // what the models do after a rest before they count again
	reviewWork  = maxCredit / 32         // spending is compared with income this often
)

// phase is what the simulation does with the reads of the key sample:
//
//	scoring or warming -> resting   when the credit runs out
//	resting -> warming              when the credit is full again
//	warming -> scoring              after warmUpWork
type phase uint8

const (
	scoring phase = iota // the models see the reads, and their misses are counted
	resting              // the models see invalidations but no reads
	warming              // the models catch up, and their misses are not counted
)

// pace bounds the simulation's CPU. Its zero value is scoring, with the credit full.
type pace struct {
	phase       phase
	creditUsed  time.Duration // maxCredit less the credit that is left
	earnedUntil time.Duration // the moment up to which income has been added; 0 before the first read
	warmUpLeft  time.Duration // work still to do while warming

	spent    time.Duration // work since the last review
	reviewed time.Duration // the moment of that review
}

// earn adds the income for the time that has passed.
func (p *pace) earn(now time.Duration) {
	if p.earnedUntil == 0 {
		p.earnedUntil = now
		p.reviewed = now
	}
	income := (now - p.earnedUntil) / timePerWork
	p.earnedUntil += income * timePerWork // the remainder counts next time
	p.creditUsed = max(p.creditUsed-income, 0)
	if p.phase == resting && p.creditUsed == 0 {
		p.phase = warming
		p.warmUpLeft = warmUpWork
		p.beginReview(now)
	}
}

func (p *pace) runningOut() bool { return p.creditUsed > maxCredit*2/3 }

// spend takes work from the credit. After every reviewWork it returns the share of the
// income that work has been taking, which is above 1 if it cannot go on. Otherwise it returns 0.
func (p *pace) spend(work, now time.Duration) (incomeShare float64) {
	p.creditUsed += work
	if p.phase == warming {
		p.warmUpLeft -= work
		if p.warmUpLeft <= 0 {
			p.phase = scoring
		}
	}
	if p.creditUsed >= maxCredit {
		p.phase = resting
	}

	p.spent += work
	if p.spent < reviewWork {
		return 0
	}
	incomeShare = float64(p.spent*timePerWork) / float64(max(now-p.reviewed, 1))
	p.beginReview(now)
	return incomeShare
}

func (p *pace) beginReview(now time.Duration) {
	p.spent = 0
	p.reviewed = now
}
