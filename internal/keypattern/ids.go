package keypattern

import "bytes"

// MaxIDs is how many ids of a key are told apart. Any further ones count as a part of the last.
const MaxIDs = 4

// Parsed is a key taken apart into its pattern and its ids, so that a key of another pattern can be
// made from the same ids. People never see such a pattern, so it need hide no secret. It takes more
// parts for ids than [Shape] does:
//
//	wp:post_meta:37        wp:post_meta:*
//	views/post-37/9f86d0   views/post-*/*
//	visitor3               visitor*
//	user:alice             user:*
//	user:7:profile         user:*:profile
type Parsed struct {
	// Pattern is a hash of all but the ids.
	Pattern uint64

	ids   [MaxIDs]Range
	count int
}

// Range is the place of an id in its key.
type Range struct{ Start, End int }

// IDs returns the places of the ids, from left to right.
func (p *Parsed) IDs() []Range { return p.ids[:p.count] }

// Parse takes a key apart. It allocates nothing.
func Parse(key []byte) (parsed Parsed) {
	followsID := false
	for start := 0; start <= len(key); {
		end := fieldEnd(key, start)
		idStart := start + wordsLength(key[start:end])
		// A name, such as a user's, reads as a word. It usually comes last, and after what it names.
		isName := idStart == end && end == len(key) && start > 0 && !followsID
		if isName {
			idStart = start
		}
		followsID = idStart < end
		if followsID {
			parsed.add(Range{Start: idStart, End: end})
		}
		start = end + 1
	}

	textStart := 0
	for _, id := range parsed.IDs() {
		parsed.Pattern = hash(parsed.Pattern, key[textStart:id.Start])
		textStart = id.End
	}
	parsed.Pattern = hash(parsed.Pattern, key[textStart:])
	return parsed
}

func (p *Parsed) add(id Range) {
	if p.count == MaxIDs {
		p.ids[MaxIDs-1].End = id.End
		return
	}
	p.ids[p.count] = id
	p.count++
}

// fieldEnd returns where the field ends that has this start. Braces end one too, so that the id in a
// hash tag is the same as outside one.
func fieldEnd(key []byte, start int) int {
	for i := start; i < len(key); i++ {
		switch key[i] {
		case ':', '/', '.', '|', '{', '}':
			return i
		}
	}
	return len(key)
}

// wordsLength returns how much of a field is ahead of its id. That is all of it if it has none.
func wordsLength(field []byte) int {
	wordStart := 0
	for i, c := range field {
		switch {
		case isPunctuation(c):
			wordStart = i + 1
		case isDigit(c) && isNumberedWord(field[wordStart:i], field[i:]):
			return i
		case isDigit(c), c < ' ', i-wordStart >= maxWordBytes:
			return wordStart
		}
	}
	return len(field)
}

// isNumberedWord reports whether some letters and the rest of their field are like visitor3, and
// unlike the start of a hash or a token.
func isNumberedWord(letters, rest []byte) bool {
	const hexLetters = "abcdefABCDEF"
	isNumber := len(bytes.TrimLeft(rest, "0123456789")) == 0
	return isNumber && len(bytes.TrimLeft(letters, hexLetters)) > 0
}
