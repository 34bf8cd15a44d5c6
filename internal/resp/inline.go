package resp

import (
	"bytes"
	"strconv"
	"strings"
)

const errQuotes = ProtocolError("unbalanced quotes in request")

// inline parses a command as a person types it: words on one line.
func (p *Parser) inline(buf []byte) (int, error) {
	i := bytes.IndexByte(buf[p.searched:], '\n')
	if i < 0 {
		if p.searched = len(buf); len(buf) > maxLine {
			return 0, ProtocolError("too big inline request")
		}
		return 0, nil
	}
	end := p.searched + i
	p.searched, p.Args = 0, p.Args[:0]
	line := bytes.TrimSuffix(buf[:end], []byte{'\r'})
	for {
		if line = bytes.TrimLeft(line, spaces); len(line) == 0 {
			break
		}
		word, rest, err := cutWord(line)
		if err != nil {
			return 0, err
		}
		p.Args, line = append(p.Args, word), rest
	}
	p.Raw = AppendCommand(nil, p.Args...)
	return end + 1, nil
}

const spaces = " \t\n\v\f\r"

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
				break
			}
			return word, rest[1:], nil
		}
		c, width := unescape(rest, quote)
		word, rest = append(word, c), rest[width:]
	}
	return nil, nil, errQuotes
}

// unescape returns the first character of quoted text, and its width there.
func unescape(text []byte, quote byte) (c byte, width int) {
	if text[0] != '\\' || len(text) == 1 || (quote == '\'' && text[1] != '\'') {
		return text[0], 1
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
