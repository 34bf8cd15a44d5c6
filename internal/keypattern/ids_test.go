package keypattern

import (
	"math/rand/v2"
	"testing"
)

func starred(key string) string {
	parsed := Parse([]byte(key))
	text, done := "", 0
	for _, id := range parsed.IDs() {
		text += key[done:id.Start] + "*"
		done = id.End
	}
	return text + key[done:]
}

func TestIDsAreFoundInTheKeysOfRealApplications(t *testing.T) {
	for key, want := range map[string]string{
		"wp:post_meta:37": "wp:post_meta:*",
		"wp:posts:wp_query-21b313226e504da5-0.49707200 1798578652": "wp:posts:wp_query-*.* *",
		"WANCache:wiki:page-restrictions:v1:12:340|#|v":            "WANCache:wiki:page-restrictions:v*:*:*|#|*",
		":1:comment_count:9":      ":*:comment_count:*",
		"views/post-37/9f86d0":    "views/post-*/*",
		"{user:7}:cart":           "{user:*}:cart",
		"user:7:profile":          "user:*:profile",
		"user:alice":              "user:*",
		"visitor3":                "visitor*",
		"abc123":                  "*",
		"RS_1234567":              "RS_*",
		"counter":                 "counter",
		"1:2:3:4:5:6:7:8:nine:10": "*:*:*:*:*:*:*:*",
		"user:{37}:profile":       "user:{*}:profile",
		":1:user_37_profile":      ":*:user_*_profile",
		"app_v2_prefs_37":         "app_v*_prefs_*",
		"User#37#prefs":           "User#*#prefs",
		"prefs:bob@example.com":   "prefs:*.com",
		"":                        "",
	} {
		if got := starred(key); got != want {
			t.Errorf("%q has the pattern %q, want %q", key, got, want)
		}
	}
}

func TestKeysHaveOnePatternHashJustIfTheyHaveOnePattern(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	const alphabet = "az19:/-"
	byHash, byText := map[uint64]string{}, map[string]uint64{}
	for range 20_000 {
		key := make([]byte, random.IntN(9))
		for i := range key {
			key[i] = alphabet[random.IntN(len(alphabet))]
		}
		hash, text := Parse(key).Pattern, starred(string(key))
		if other, found := byHash[hash]; found && other != text {
			t.Fatalf("%q and %q have one hash", text, other)
		}
		if other, found := byText[text]; found && other != hash {
			t.Fatalf("%q has two hashes", text)
		}
		byHash[hash], byText[text] = text, hash
	}
}
