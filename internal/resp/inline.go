package resp

import (
	"bytes"
	"strconv"
	"strings"
)

// An inline request is words on one line, as a person types them into telnet. Redis splits it by the
// rules of this file, with quotes and escapes much as in C.

const errQuotes = ProtocolError("unbalanced quotes in request")

const spaces = " \t\n\v\f\r"

// appendWords appends the words of an inline request.
func appendWords(words [][]byte, line []byte) ([][]byte, error) {
	for {
		line = bytes.TrimLeft(line, spaces)
		if len(line) == 0 {
			return words, nil
		}
		word, rest, err := cutWord(line)
		if err != nil {
			return words, err
		}
		words = append(words, word)
		line = rest
	}
}

// cutWord takes the first word off a line. A quote may open in mid-word, but it
// has to close at the word's end.
func cutWord(line []byte) (word, rest []byte, err error) {
	open := bytes.IndexAny(line, " \t\n\r\"'")
	if open < 0 {
		return line, nil, nil
	}
	quote := line[open]
	if quote != '"' && quote != '\'' {
		return line[:open], line[open:], nil
	}
	word = bytes.Clone(line[:open])
	for rest = line[open+1:]; len(rest) > 0; {
		if rest[0] == quote {
			if len(rest) > 1 && strings.IndexByte(spaces, rest[1]) < 0 {
				return nil, nil, errQuotes
			}
			return word, rest[1:], nil
		}
		c, width := unescape(rest, quote)
		word = append(word, c)
		rest = rest[width:]
	}
	return nil, nil, errQuotes
}

// unescape returns the first character of quoted text, and its width there.
func unescape(text []byte, quote byte) (c byte, width int) {
	if text[0] != '\\' || len(text) == 1 {
		return text[0], 1
	}
	if quote == '\'' && text[1] != '\'' {
		return text[0], 1 // between single quotes, only the quote itself can be escaped
	}
	if text[1] == 'x' && len(text) >= 4 {
		if n, err := strconv.ParseUint(string(text[2:4]), 16, 8); err == nil {
			return byte(n), 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
