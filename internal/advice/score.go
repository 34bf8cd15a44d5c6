package advice

// score turns the misses of the sampled keys into hit ratios for all keys.
//
// A plain ratio within the sample swings with whether a few hot keys are in it.
// But the real cache's hits and misses are known for all keys, so the sample has
// only to tell how each model differs: the share of the real misses that it
// would miss too, and the number of real hits that it would lose.
type score struct {
	// From the random sample of reads.
	hits, misses float64
	tooLarge     float64
	scoredHits   float64 // those that came while the models were being scored

	// From the sampled keys, scaled up to all keys.
	sampledMisses        float64             // of the real cache
	alsoMissed, lost     [modelCount]float64 // misses where the real cache missed, and where it hit
	invalidated, expired float64             // entries of the yardstick
}

func (s *score) count(hit, tooLarge, scored bool, weight float64) {
	if tooLarge {
		s.tooLarge += weight
	}
	if !hit {
		s.misses += weight
		return
	}
	s.hits += weight
	if scored {
		s.scoredHits += weight
	}
}

func (s *score) simulated(hit bool, missed modelSet, weight float64) {
	counts := &s.lost
	if !hit {
		counts = &s.alsoMissed
		s.sampledMisses += weight
	}
	for i := range missed.each {
		counts[i] += weight
	}
}

func (s *score) reads() float64 { return s.hits + s.misses }

// observed is the real cache's hit ratio.
func (s *score) observed() float64 { return share(s.hits, s.reads()) }

func (s *score) hitRatio(model int) float64 {
	kept := 1 - share(s.lost[model], s.scoredHits)
	gained := share(s.sampledMisses-s.alsoMissed[model], s.sampledMisses)
	return share(s.hits*kept+s.misses*gained, s.reads())
}

// share is part/whole within 0 to 1, and 0 if there is no whole.
func share(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(part/whole, 0), 1)
}

func (s *score) scale(factor float64) {
	for _, n := range []*float64{&s.hits, &s.misses, &s.tooLarge, &s.scoredHits, &s.sampledMisses, &s.invalidated, &s.expired} {
		*n *= factor
	}
	for i := range modelCount {
		s.alsoMissed[i] *= factor
		s.lost[i] *= factor
	}
}
