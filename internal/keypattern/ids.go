package keypattern

import (
	"bytes"
	"slices"
)

// MaxIDs is how many ids of a key are told apart. Any further ones count as a part of the last.
const MaxIDs = 8

// Parsed is a key taken apart into its pattern and its ids, so that a key of another pattern can be
// made from the same ids. People never see such a pattern, so it need hide no secret. It takes more
// parts for ids than [Shape] does:
//
//	wp:post_meta:37        wp:post_meta:*
//	views/post-37/9f86d0   views/post-*/*
//	visitor3               visitor*
//	user:alice             user:*
//	{user:7}:profile       {user:*}:profile
//	user_7_profile         user_*_profile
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
		hasID := parsed.addIDsOf(key, Range{Start: start, End: end})
		// A name, such as a user's, reads as a word. It usually comes last, and after what it names.
		isLastOfSeveral := start > 0 && end == len(key)
		isEmpty := start == end
		if isLastOfSeveral && !isEmpty && !hasID && !followsID {
			parsed.add(Range{Start: start, End: end})
		}
		if !isEmpty {
			followsID = hasID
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

// addIDsOf adds the ids in one field of a key, and reports whether it has any. A number ends with its word.
// Any other id takes the rest of the field, since a token may have punctuation of its own.
func (p *Parsed) addIDsOf(key []byte, field Range) (hasID bool) {
	if bytes.IndexByte(key[field.Start:field.End], '@') > 0 {
		p.add(field) // an e-mail address
		return true
	}
	for start := field.Start; start < field.End; {
		end := start
		for end < field.End && !punctuation[key[end]] {
			end++
		}
		switch kind, letters := kindOfWord(key[start:end]); kind {
		case numbered:
			p.add(Range{Start: start + letters, End: end})
			hasID = true
		case token:
			p.add(Range{Start: start, End: field.End})
			return true
		case plain:
		}
		start = end + 1
	}
	return hasID
}

// punctuation is isPunctuation as a table, since each write and each miss has its key parsed.
var punctuation = func() (table [256]bool) {
	for c := range table {
		table[c] = isPunctuation(byte(c))
	}
	return table
}()

type wordKind uint8

const (
	plain    wordKind = iota
	numbered          // digits, perhaps after letters as in visitor3
	token             // a hash, a random id, or binary
)

// kindOfWord also returns how many letters a word starts with.
func kindOfWord(word []byte) (kind wordKind, letters int) {
	for letters < len(word) && !isDigit(word[letters]) && word[letters] >= ' ' {
		letters++
	}
	switch {
	case letters > maxWordBytes:
		return token, letters
	case letters == len(word):
		return plain, letters
	case !consistsOf(word[letters:], isDigit):
		return token, letters
	case letters > 0 && consistsOf(word[:letters], isHexLetter):
		return token, letters // as abc123 may be
	}
	return numbered, letters
}

func consistsOf(text []byte, is func(byte) bool) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return !is(c) })
}

func isHexLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'f' }
