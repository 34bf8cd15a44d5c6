package advice

import (
	"math/rand/v2"
	"testing"
	"time"
)

// BenchmarkRead gives the mean cost for each read, at the rate of a core that
// serves nothing but pipelined hits. Run it with -benchtime 100000000x, so that
// it spans several rests.
func BenchmarkRead(b *testing.B) {
	const gap = 450 * time.Nanosecond
	rng := rand.New(rand.NewPCG(1, 1))
	zipf := rand.NewZipf(rng, 1.01, 1, 10_000_000)
	for _, load := range []struct {
		name   string
		off    bool
		memory int64
		key    func() uint64
	}{
		{"off", true, 256 << 20, zipf.Uint64},
		{"one-sampled-key", false, 256 << 20, func() uint64 { return 0 }},
		{"uniform-100k", false, 256 << 20, func() uint64 { return rng.Uint64N(100_000) }},
		{"skewed", false, 64 << 20, zipf.Uint64},
		{"skewed-tiny-cache", false, 256 << 10, zipf.Uint64},
		{"scan", false, 16 << 20, rng.Uint64},
	} {
		b.Run(load.name, func(b *testing.B) {
			hashes := make([]uint64, 1<<22)
			for i := range hashes {
				hashes[i] = hashOf(load.key())
			}
			cfg := settings(load.memory)
			cfg.Advice = !load.off
			tap, name := New(cfg).NewTap(), []byte("user:12345678")
			b.ReportAllocs()
			b.ResetTimer()
			for i := range b.N {
				if hash := hashes[i&(1<<22-1)]; tap.Wants(hash) {
					tap.Read(Read{Key: name, Hash: hash, Size: 100, Expiry: start + time.Hour, Now: start + time.Duration(i)*gap})
				}
			}
		})
	}
}

// BenchmarkNarrow gives the longest time for which a read holds the lock.
func BenchmarkNarrow(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		s := newSample(termsOf(settings(1 << 40)))
		for i := range uint64(maxKeys) {
			s.read(&Read{Hash: hashOf(i), Now: start})
		}
		b.StartTimer()
		s.narrow()
	}
}
